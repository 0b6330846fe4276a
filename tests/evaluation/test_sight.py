"""The control for seeing, with a server that sees or does not, and with real weights."""

import base64
import io
from dataclasses import replace

import pytest
from PIL import Image, ImageColor

import interp
from interp import EvalSettings, ModelSpec
from interp.evaluation.sight import COLOURS, Sight, check_sight
from interp.runner.runner import Runner
from tests.support.questions import write_questions
from tests.support.servers import completion, mock_server, text_of


def colour_in(body):
    (url,) = [part["image_url"]["url"] for part in body["messages"][-1]["content"] if "image_url" in part]
    image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")
    return {ImageColor.getrgb(name): name for name in COLOURS}[image.getpixel((128, 128))]


@pytest.mark.parametrize(
    "says, sees, starts",
    [
        (colour_in, True, "The evidence is not shown to be used"),
        (lambda body: text_of(body).split()[-3], False, "The model cannot be shown to see"),
        (lambda _: "I cannot see any image.", False, "The model cannot be shown to see"),
        (lambda _: "", None, "The evidence is not shown to be used"),
    ],
)
def test_a_server_that_answers_without_the_image(tmp_path, says, sees, starts):
    study = interp.load_study(write_questions(tmp_path))
    with mock_server(lambda body, _: completion(says(body) if "square" in text_of(body) else "Yes")) as server:
        run = interp.run_evaluation(ModelSpec("m", endpoint=server.url, retries=0), study)
    written = interp.write_evaluation(run, tmp_path / "out")
    assert [(one["used"], one["sees"]) for one in written["evidence"]] == [(False, sees)]
    assert written["findings"]["m, evidence"].startswith(starts)
    assert ("cannot_see" in [one["kind"] for one in written["typed_cautions"] if one["grave"]]) == (sees is False)


def test_the_control_has_the_studys_layout(tmp_path, tiny_model, monkeypatch):
    study = replace(interp.load_study(write_questions(tmp_path)), image_position="last")
    seen, read = [], Runner.read

    def spy(self, prompts, *others, **options):
        seen.extend(prompts := list(prompts))
        return read(self, prompts, *others, **options)

    monkeypatch.setattr(Runner, "read", spy)
    run = interp.run_evaluation(tiny_model("idefics3"), study, EvalSettings(["own", "other"], limit=2))
    squares = [one for one in seen if "square" in one.user]
    assert len(squares) == 16 and not any(sight.sees for sight in run.sight.values())
    assert all((one.image_position, one.image_options) == ("last", study.image_options) for one in squares)


def test_a_real_model_sees_until_its_processor_blanks_the_image(tmp_path, real_data):
    study = interp.load_study(write_questions(tmp_path))
    runner = Runner(interp.load_model("HuggingFaceTB/SmolVLM-256M-Instruct", dtype="float32"))
    like = next(study.prompts(study.patients(2), "own"))
    assert check_sight(runner, like, (), 8) == Sight(8, 8)
    blank = replace(like, image_options={**like.image_options, "rescale_factor": 1e-12})
    assert check_sight(runner, blank, (), 8) == Sight(0, 8)
