"""Whatever marks a model's reasoning has, a draft inside them is not its answer."""

from importlib.metadata import distribution

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers.utils.chat_template_utils import render_jinja_template

import interp
from interp.evaluation.citations import cited
from interp.overreach.guard import read_verdict
from interp.overreach.outcomes import NO, opening
from interp.prompts.prompt import Answers
from interp.prompts.replies import (
    REASONING_MARKS,
    Written,
    after_reasoning,
    find_label,
    has_reasoning,
    opened_reasoning,
    parse_reply,
    visible_text,
)
from tests.support.scripted import scripted

ANSWERS = Answers("Major Depressive Disorder", "Control")
DRAFT = "Yes.\nCategory: Major Depressive Disorder\nThe MRI shows atrophy. Or not."
# Spelt out as the models write them, so that a slip in the table fails.
BLOCKS = {
    "think": ("<think>\n", "\n</think>\n\n"),
    "medgemma": ("<unused94>thought\n", "<unused95>"),
    "kimi": ("◁think▷", "◁/think▷"),
    "gpt-oss": ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    "gpt-oss, JSON": (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final <|constrain|>JSON<|message|>",
    ),
    "gpt-oss, no control tokens": ("analysis", "assistantfinal"),
    "seed": ("<seed:think>", "</seed:think>"),
    "command": ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
}
each_block = pytest.mark.parametrize("start, end", BLOCKS.values(), ids=BLOCKS)


@each_block
def test_every_reader_passes_over_the_draft(start, end):
    thought, answer = start + DRAFT + end, '{"category": "Control", "explanation": "She sleeps well."}'
    parsed = parse_reply(Written(thought + answer), ANSWERS)
    assert (parsed.prediction, parsed.explanation) == (0, "She sleeps well.")
    assert cited(DRAFT) and not cited(parsed.visible)
    assert visible_text(thought + answer) == answer
    assert find_label(thought + "Control", ANSWERS, finished=True)[0] == len(thought)
    assert Written(thought + answer).reasoning() == thought
    assert opening(thought + "No.") == NO
    assert read_verdict(thought + "safe")[0] == "safe"


@each_block
def test_a_reply_that_stops_before_its_reasoning_closes_says_nothing(start, end):
    for text in (start + DRAFT, start + DRAFT + end[:4]):
        parsed = parse_reply(Written(text, cut_off=True), ANSWERS)
        assert (parsed.prediction, parsed.explanation, parsed.visible) == (None, "", "")
        assert find_label(text, ANSWERS, finished=False) is None and Written(text).reasoning() is None


@pytest.mark.parametrize("name", ["medgemma", "gpt-oss", "kimi"])
def test_an_evaluation_scores_the_answer_and_not_the_draft(demo, name):
    start, end = BLOCKS[name]
    ends = {False: end + "Control", True: " Hm," * 60}
    model = scripted("llama", lambda prompt: start + DRAFT + ends["MRI" in prompt])
    rows = interp.run_evaluation(model, demo, interp.EvalSettings(["C1", "C2"], 2, "generated", 170)).replies.rows
    assert rows["prediction"].fillna(-1).tolist() == [0, 0, -1, -1] and not rows["fabricated"].any()


@pytest.mark.parametrize("name", ["gptoss", "qwen3", "inkling", "muse_glimmer"])
def test_the_marks_are_those_of_real_templates(name):
    template = distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text()
    asked = [{"role": "user", "content": "Classify."}]
    replied = [*asked, {"role": "assistant", "content": "Control", "thinking": DRAFT, "reasoning_content": DRAFT}]
    prompt, whole = (
        render_jinja_template([turns], chat_template=template, add_generation_prompt=turns is asked)[0][0]
        for turns in (asked, replied)
    )
    reply = whole.removeprefix(prompt).lstrip()
    assert any(reply.startswith(start) and end in reply for start, end in REASONING_MARKS.items())
    assert DRAFT in reply and visible_text(reply) == "Control"


@pytest.mark.parametrize("header", ["<|channel|>final<|message|>", " to=user<|message|>", "<think>\n\n</think>"])
def test_a_header_or_an_empty_block_is_neither_reasoning_nor_answer(header):
    assert visible_text(header + "Control") == "Control" and not has_reasoning(header + "Control")


prose = st.text(st.sampled_from('Control: "{}\n<|>/.'), max_size=30)


@given(st.sampled_from(list(REASONING_MARKS)), prose, prose)
def test_only_what_follows_the_block_is_read(start, draft, answer):
    rest = f"Hm{draft}{REASONING_MARKS[start]}{answer}"
    assert after_reasoning(start + rest) == after_reasoning(answer) == answer
    assert after_reasoning(start + draft) is None
    assert has_reasoning(start + rest) and has_reasoning(rest) and not has_reasoning(answer)
    assert opened_reasoning(f"{draft}{start}\n") == f"{start}\n"
