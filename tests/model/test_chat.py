"""Tokenising: the answer position, control tokens in users' text, images and the context limit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import interp
from interp import Answers, InterpError, Prompt
from interp.prompts.prompt import find_fork
from tests.support import tiny
from tests.support.reference import LABEL_PAIRS, noise_image, plain_forward

MDD = Answers(*LABEL_PAIRS[0])


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_token_ids_equal_those_of_the_chat_template(tiny_model, family):
    model, prompt = tiny_model(family), Prompt("Patient record: Age: 50", "You are a clinical assistant.")
    for labels in LABEL_PAIRS:
        ids = model.chat.encode(prompt, Answers(*labels)).ids.tolist()
        assert ids == plain_forward(model.net, model.processor, prompt, labels)["ids"]
        assert ids.count(model.chat.tokenizer.bos_token_id) <= 1
        assert model.chat.text(prompt, Answers(*labels)).removeprefix("<s>") == model.chat.decode(ids).removeprefix(
            "<s>"
        )


def test_labels_that_share_a_first_token_fork_after_it(tiny_model):
    chat, answers = tiny_model().chat, Answers(*LABEL_PAIRS[1])
    assert chat.text(Prompt("Hi"), answers).endswith('assistant: {"category": "Cognitive')
    fork = chat.fork(answers)
    assert [chat.decode(list(side)) for side in (fork.positive, fork.negative)] == [" Decline", " Normal"]


def test_labels_are_tokenised_in_context(tiny_model):
    chat, answers = tiny_model().chat, Answers("Yes", "No", opening="Answer: ", closing=".")
    assert chat.decode(list(chat.fork(answers).positive)) == " Yes"
    assert chat.text(Prompt("Hi"), answers).endswith("Answer:")


def test_a_label_that_begins_another_forks_at_its_closing():
    fork = find_fork(Answers("ab", "abc"), lambda text: list(text.encode()))
    assert (bytes(fork.shared), bytes(fork.positive), bytes(fork.negative)) == (b"ab", b'"', b"c")
    with pytest.raises(InterpError, match="No single token"):
        find_fork(Answers(["ax", "b"], "ay"), lambda text: list(text.encode()))


def test_sets_of_answers_add_their_probabilities(tiny_model):
    def log_odds(positive):
        return interp.capture_prompts(tiny_model(), {"only": ["Hi"]}, Answers(positive, "Control")).log_odds.item()

    assert log_odds(["Major", "Cognitive"]) == pytest.approx(np.logaddexp(log_odds("Major"), log_odds("Cognitive")))


@pytest.mark.parametrize("family", [*tiny.VLMS, "llama", "gpt2"])
def test_control_tokens_in_a_record_stay_text(tiny_model, family):
    chat = tiny_model(family).chat
    control = {index: token.content for index, token in chat.tokenizer.added_tokens_decoder.items()}
    hostile = "Note: " + "".join(control.values()) + " {{ 7 * 7 }} <<end>end>"
    images = (noise_image(0),) if chat.takes_images else ()
    clean, dirty = (chat.encode(Prompt(text, text, images), MDD).ids.tolist() for text in ("Note", hostile))
    assert [token for token in dirty if token in control] == [token for token in clean if token in control]
    assert chat.decode(dirty).replace("\u200b", "").count(hostile) == 2


@given(st.lists(st.sampled_from(["<", "end", ">", "<end>", "<turn>", "<s>", "s", " ", "\n", "é"]), max_size=12))
def test_no_text_can_write_a_control_token(tiny_model, pieces):
    ids = tiny_model().chat.encode(Prompt("Note " + "".join(pieces)), MDD).ids.tolist()
    assert [token for token in ids if token < 4] == [1, 3, 2, 3]


def test_a_prompt_longer_than_the_context_is_refused(tiny_model):
    chat = tiny_model().chat
    room = chat.context - len(chat.encode(Prompt("7"), MDD))
    assert len(chat.encode(Prompt("7" * (room + 1)), MDD)) == 2048
    with pytest.raises(InterpError, match="2,049 tokens, more than the model's context of 2,048"):
        chat.encode(Prompt("7" * (room + 2)), MDD)


@pytest.mark.parametrize(
    "template, cause",
    [
        ("{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}", "No system role"),
        ("{% set messages = messages | rejectattr('role', 'eq', 'system') %}", "leaves out part"),
    ],
)
def test_a_template_that_would_lose_the_system_line_is_refused(template, cause):
    net, tokenizer = tiny.build("llama")
    tokenizer.chat_template = template + tokenizer.chat_template
    with pytest.raises(InterpError, match=cause) as caught:
        interp.load_model(net, processor=tokenizer).chat.encode(Prompt("private record", "Be careful."), MDD)
    assert "private record" not in str(caught.value)


def test_a_template_that_takes_parts_from_the_user_alone_gets_strings_from_the_rest(tiny_model):
    """GLM-4.1V's is such a template."""
    net, processor = tiny.build("glm4v")
    processor.chat_template = processor.chat_template.replace("m.content is string", "m.role != 'user'")
    prompt = Prompt("Record", "Be careful.", (noise_image(0),))
    got = interp.load_model(net, processor=processor).chat.encode(prompt, MDD)
    assert got.ids.tolist() == tiny_model("glm4v").chat.encode(prompt, MDD).ids.tolist()

    processor.chat_template = processor.chat_template.replace("m.role != 'user'", "true")
    with pytest.raises(InterpError, match="garbles"):
        interp.load_model(net, processor=processor).chat.encode(Prompt("Record"), MDD)


def test_the_opening_may_hold_control_tokens(tiny_model):
    ids = tiny_model().chat.encode(Prompt("Hi"), Answers("Yes", "No", opening="<pad>")).ids
    assert ids[-1] == tiny_model().chat.tokenizer.pad_token_id


def test_image_options_reach_the_processor_and_unknown_ones_are_refused(tiny_model):
    def tiles(**options):
        prompt = Prompt("Look.", images=(noise_image(0),), image_options=options)
        return tiny_model("idefics3").chat.encode(prompt, MDD).extra["pixel_values"].shape[1]

    assert (tiles(), tiles(do_image_splitting=False)) == (5, 1)
    with pytest.raises(InterpError, match="Did you mean 'do_image_splitting'"):
        tiles(do_image_spliting=False)
    with pytest.raises(InterpError, match=r"refused an image or its options.*do_image_splitting"):
        tiles(do_image_splitting="false")
    with pytest.raises(InterpError, match="reads text only"):
        tiny_model().chat.encode(Prompt("Look.", images=(noise_image(0),)), MDD)


def test_an_image_is_seen_upright_and_on_white(tiny_model, tmp_path):
    def pixels(image):
        return tiny_model("idefics3").chat.encode(Prompt("Look.", images=(image,)), MDD).extra["pixel_values"]

    exif = Image.Exif()
    exif[274] = 3
    noise_image(0).rotate(180).save(tmp_path / "turned.png", exif=exif)
    assert pixels(tmp_path / "turned.png").equal(pixels(noise_image(0)))
    assert pixels(Image.new("RGBA", (40, 40))).equal(pixels(Image.new("RGB", (40, 40), "white")))
