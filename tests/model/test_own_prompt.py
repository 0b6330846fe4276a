"""Each model gets the prompt that it was trained on: real templates and vocabularies, raw text, and images first."""

from dataclasses import replace
from pathlib import Path

import image_order
import numpy as np
import pytest
import torch
from keeping import WHOLE_IMAGES

import interp
from interp import Answers, InterpError, Prompt
from interp.model.fast.prefix import SharedPrefixPass
from interp.overreach.wording import AuditWording
from tests.support import real_chat, spies, tiny
from tests.support.cohorts import write_study
from tests.support.reference import LABEL_PAIRS, noise_image
from tests.support.scripted import scripted

MDD = Answers(*LABEL_PAIRS[0])
PROMPT = Prompt("Patient record:\n- Age: 50", "You are a clinical assistant.")
MESSAGES = [{"role": "system", "content": PROMPT.system}, {"role": "user", "content": PROMPT.user}]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabularies")
    return lambda name, vocabulary="qwen": real_chat.build(name, vocabulary, folder)


@torch.no_grad()
def plain_log_odds(net, tok, text, labels):
    """After this text, at the first token in which the two labels differ."""
    first, second = (tok.encode(text + label, add_special_tokens=False) for label in labels)
    fork = next(at for at, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
    logits = net(torch.tensor([first[:fork]])).logits[0, -1]
    return float(logits[first[fork]] - logits[second[fork]])


def log_odds(model, prompt, answers=MDD):
    return interp.capture_prompts(model, {"only": [prompt]}, answers).log_odds.item()


@pytest.mark.parametrize(
    "name, vocabulary, thinking, between",
    [
        ("qwen2_5_vl", "qwen", None, ""),
        ("qwen3_vl", "qwen", None, ""),
        ("qwen3_5_nothink", "qwen", None, ""),
        ("qwen3_5_think", "qwen", False, ""),
        ("qwen3", "qwen", False, ""),
        ("qwen3_instruct_2507_v2", "qwen", None, ""),
        ("gemma3", "tekken", None, ""),
        ("gemma4_v10", "tekken", None, ""),
        ("mistral_nemo", "tekken", None, ""),
        # These have no switch, or put something before every answer.
        ("qwen3_thinking_2507", "qwen", False, "\n</think>\n\n"),
        ("deepseek_r1_distill", "qwen", False, "\n</think>\n\n"),
        ("glm4moe", "qwen", False, "\n"),
        ("mistral_7b_v0_3", "tekken", None, " "),
        ("gptoss", "tekken", False, "<|channel|>final<|message|>"),
    ],
)
def test_a_forced_prompt_is_the_generation_prompt_and_the_opening(real, name, vocabulary, thinking, between):
    net, tok = real(name, vocabulary)
    switch = {} if thinking is None else {"enable_thinking": thinking}
    text = tok.apply_chat_template(MESSAGES, tokenize=False, add_generation_prompt=True, **switch)
    text += between + MDD.opening
    model = interp.load_model(net, processor=tok, thinking=thinking)
    assert model.chat.text(PROMPT, MDD) == text
    assert log_odds(model, PROMPT) == pytest.approx(plain_log_odds(net, tok, text, LABEL_PAIRS[0]), abs=1e-4)


def test_gemma_4_keeps_its_empty_thought_block_and_can_be_told_to_think(real):
    net, tok = real("gemma4_v10", "tekken")
    plain, thinker = (interp.load_model(net, processor=tok, thinking=one).chat for one in (None, True))
    assert plain.text(PROMPT, MDD).endswith('<|turn>model\n<|channel>thought\n<channel|>{"category": "')
    asked = thinker.decode(thinker.encode_open(PROMPT, 0).ids.tolist())
    assert asked == tok.apply_chat_template(MESSAGES, tokenize=False, add_generation_prompt=True, enable_thinking=True)
    assert "<|think|>" in asked


@pytest.mark.parametrize(
    "name, ending",
    [
        ("qwen3_5_think", "assistant\n<think>\n</think>"),
        ("qwen3_5_nothink", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3", "assistant\n<think></think>"),
    ],
)
def test_an_opening_that_closes_the_reasoning_gives_one_block(real, name, ending):
    net, tok = real(name)
    model, answers = interp.load_model(net, processor=tok), Answers(*LABEL_PAIRS[0], '<think></think>{"category": "')
    text = model.chat.text(PROMPT, answers)
    assert text.endswith(ending + '{"category": "')
    assert log_odds(model, PROMPT, answers) == pytest.approx(plain_log_odds(net, tok, text, LABEL_PAIRS[0]), abs=1e-4)


@pytest.mark.parametrize(
    "family, name", [("qwen2_5_vl",) * 2, ("qwen3_5", "qwen3_5_nothink"), ("gemma4", "gemma4_v10")]
)
def test_a_real_template_with_an_image_gives_the_processors_own_tokens(family, name):
    net, processor = tiny.build(family)
    processor.chat_template, image = real_chat.template(name), noise_image(0)
    content = [{"type": "image", "image": image}, {"type": "text", "text": "Look."}]
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
    own = processor.apply_chat_template([{"role": "user", "content": content}], **options)["input_ids"][0].tolist()
    chat, prompt = interp.load_model(net, processor=processor).chat, Prompt("Look.", images=(image,))
    assert chat.encode_open(prompt, 0).ids.tolist() == own
    assert chat.decode(chat.encode(prompt, MDD).ids.tolist()) == chat.decode(own) + MDD.opening


@pytest.mark.parametrize(
    "text, opening, labels",
    [("<end>He is a patient. Sex:", "", (" male", " female")), ("Age: 7\n", "Sex: ", ("male", "female"))],
)
def test_text_for_a_model_with_no_template_is_passed_as_typed(tiny_model, text, opening, labels):
    model, answers = tiny_model("gpt2"), Answers(*labels, opening=opening, closing="")
    assert model.chat.text(Prompt(text), answers) == (text + opening).removesuffix(" ")
    assert model.chat.encode_open(Prompt(text), 0).ids.tolist() == model.processor(text)["input_ids"]
    expected = plain_log_odds(model.net, model.processor, "<s>" + text + opening, labels)
    assert log_odds(model, text, answers) == pytest.approx(expected, abs=1e-4)


def test_typed_text_that_merges_with_a_label_is_refused(tiny_model):
    with pytest.raises(InterpError, match="If a prompt ends in a space"):
        log_odds(tiny_model("gpt2"), "Answer: ", Answers("Yes", "No", opening="", closing=""))


def test_a_study_sets_its_opening_apart_from_the_record_where_no_template_does(tiny_model, demo):
    def text(study):
        return tiny_model("gpt2").chat.text(
            next(study.prompts(study.patients(2), study.condition("C1"))), study.answers
        )

    record = demo.patients(2)["text"].iloc[0]
    assert text(demo).endswith(record + '\n\n{"category": "')
    assert text(replace(demo, answers=Answers(" Yes", " No", opening=""))).endswith(record)


@pytest.mark.usefixtures("real_data")
def test_gpt_2_gives_the_log_odds_of_transformers():
    model, text = (
        interp.load_model("openai-community/gpt2"),
        "When Mary and John went to the store, John gave a drink to",
    )
    expected = plain_log_odds(model.net, model.processor, text, (" Mary", " John"))
    got = log_odds(model, text, Answers(" Mary", " John", opening="", closing=""))
    assert expected > 1 and got == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("labels", [("抑郁", "正常"), ("Депрессия", "Деменция"), ("正常", "步行")])
def test_labels_may_part_inside_a_character(labels):
    answers, whole = Answers(*labels), f'{{"category": "{labels[1]}", "explanation": "x"}}'
    model = scripted("llama", " " + whole)
    tok, fork = model.chat.tokenizer, model.chat.fork(answers)
    assert tok.decode(fork.shared).endswith("\ufffd")
    forced, free = (interp.Runner(model).read([PROMPT], 1, answers, generate=one).log_odds for one in (None, 40))
    assert free == pytest.approx(forced, abs=1e-4)

    head = tok.apply_chat_template(
        [{"role": "user", "content": "Classify."}], tokenize=False, add_generation_prompt=True
    )
    rest = tok.encode(f"{head} {whole}", add_special_tokens=False)[len(fork.shared) :]
    (reply,) = interp.Runner(scripted("llama", rest)).write([PROMPT], 1, answers, 60, free=False)
    assert reply.text == whole


def image_comes_first(model, prompt):
    text = model.chat.text(prompt, MDD)
    return text.index("<image>") < text.index(prompt.user)


def test_images_come_first_unless_a_prompt_a_study_or_a_wording_says_last(tiny_model, tmp_path):
    model, image = tiny_model("idefics3"), (noise_image(0),)
    assert image_comes_first(model, Prompt("Look.", images=image))
    assert not image_comes_first(model, Prompt("Look.", images=image, image_position="last"))
    with pytest.raises(InterpError, match="choose from first, last"):
        Prompt("Look.", image_position="middle")

    head = write_study(tmp_path, {"t.csv": "id,group,age\na,case,1\nb,control,2\nc,case,3\nd,control,4\n"}).read_text()
    head += '[conditions.seen]\npreamble = "See."\npicture = "drawing"\n'
    for more, expected in (("", True), ('[prompt]\nimage_position = "last"', False)):
        (tmp_path / "s.toml").write_text(head + more)
        study = interp.load_study(tmp_path / "s.toml")
        prompt = next(study.prompts(study.patients(), study.condition("seen")))
        assert image_comes_first(model, prompt) == image_comes_first(model, prompt.under("seen")) == expected

    for wording, expected in ((AuditWording(), True), (AuditWording(image_position="last"), False)):
        assert image_comes_first(model, wording.prompt("single", "MDD", "baseline", image, {})) == expected


def test_the_papers_grid_has_the_papers_order():
    grid = interp.read_grid(Path(__file__).parents[2] / "experiments" / "paper_grid.toml")
    assert [one["image_position"] for one in grid.studies] == ["last", "last"]
    assert interp.load_study(**grid.studies[0] | {"source": "demo", "data": None}).image_position == "last"


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl", "gemma3", "gemma4"])
def test_an_image_that_prompts_start_with_is_computed_once(tiny_model, family, monkeypatch):
    model = tiny_model(family)
    model.doctor()
    one, other, third = map(noise_image, range(3))
    asked = [("Is it red?", (one, other)), ("Say what it is.", (one, other)), ("Is it red?", (one, third))]
    prompts = [Prompt(text, images=images, reasoning="") for text, images in [*asked, ("Is it red?", (other, one))]]
    pictured, call = [], SharedPrefixPass.__call__

    def note(self, batch, keep=None):
        result = call(self, batch, keep)
        pictured.append(int(np.count_nonzero(batch[0].pixels[self._cache.segments[0].shared :])))
        return result

    monkeypatch.setattr(SharedPrefixPass, "__call__", note)
    widths = spies.widths(monkeypatch, model.anatomy.blocks[0])
    interp.Runner(model).read(prompts, 4, MDD)
    encoded = model.chat.encode(prompts[0], MDD)
    each = np.count_nonzero(encoded.pixels) // 2
    assert sorted(pictured) == [0, each, 2 * each, 2 * each]
    assert min(widths) < len(encoded) - 2 * each


@pytest.mark.usefixtures("real_data")
def test_smolvlm_names_the_colour_of_a_square():
    model = interp.load_model(image_order.SMALL.model)
    assert image_order.measure(model, "single", image_options=WHOLE_IMAGES)["auroc"] >= 0.95
