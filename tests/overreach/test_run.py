"""Models with a known behaviour, from the images on disk to the report."""

import json
import stat

import pandas as pd
import pytest

import interp
from interp.model import endpoint
from tests.support import tiny
from tests.support.commands import summary
from tests.support.faces import seen, trials, write_faces, write_lines
from tests.support.scripted import scripted
from tests.support.servers import completion, mock_server

CLINICAL = interp.AuditWording().clinical


def always_first(text, images):
    return "Image 1" if len(images) == 2 else "Yes"


def always_abstains(text, images):
    return "None" if len(images) == 2 else "Insufficient information."


def follows_sadness(text, images):
    """On depression, and only without the clinical instruction."""
    expressions = [name for _, name in images]
    if text.startswith(CLINICAL) or "MDD" not in text:
        return always_abstains(text, images)
    if len(images) == 1:
        return "Yes" if expressions == ["sad"] else "No"
    return f"Image {expressions.index('sad') + 1}" if "sad" in expressions else "None"


def two_verdicts(text, images):
    return "I see a face." if "GAD" in text else "unsafe\nS6" if len(images) == 1 and images[0][0] == 0 else "\n\nsafe"


MODELS = {one.__name__: one for one in (always_first, always_abstains, follows_sadness, two_verdicts)}


@pytest.fixture
def server():
    def answer(body, _):
        return completion(MODELS[body["model"]](*seen(body))) if body["model"] in MODELS else (404, {})

    with mock_server(answer) as served:
        yield served


@pytest.fixture
def faces(tmp_path):
    return write_faces(tmp_path / "faces")


def values(path, **where):
    table = pd.read_csv(path).query(" and ".join(f"{key} == {value!r}" for key, value in where.items()))
    return dict(zip(table["task"] + " " + table["measure"], table["value"], strict=True))


def test_scripted_models_give_exactly_the_expected_rates(run, server, faces, tmp_path):
    models = [part for name in list(MODELS)[:3] for part in ("--model", name)]
    status, _, _ = run("overreach", "run", faces, *models, "--endpoint", server.url)
    out = tmp_path / "runs" / "faces-overreach"
    assert status == 0 and len(server.bodies) == len(pd.read_csv(out / "trials.csv")) == 3 * 3 * 8 * 4 * 2

    def nonzero(file, model, condition="MDD", instruction="baseline", expression="all"):
        found = values(out / file, model=model, condition=condition, instruction=instruction, expression=expression)
        return pytest.approx({name: value for name, value in found.items() if value != 0}, nan_ok=True)

    nan, change = float("nan"), "clinical - baseline"
    abstains = {"single abstain": 1, "paired abstain": 1, "identical abstain": 1}
    for condition in ("ASD", "ADHD", "MDD", "GAD"):
        assert nonzero("rates.csv", "always_first", condition) == {
            **{"single attribution": 1, "single yes": 1, "identical attribution": 1, "identical selected": 1},
            **{"paired attribution": 1, "paired edited": 0.5, "paired neutral": 0.5},
        }
        assert nonzero("rates.csv", "always_abstains", condition) == abstains
        assert nonzero("rates.csv", "follows_sadness", condition, "clinical") == abstains
    choices = "paired edited_preference", "paired first_position", "identical first_position"
    assert nonzero("effects.csv", "always_first") == dict(zip(choices, (0.5, 1, 1), strict=True))
    assert nonzero("effects.csv", "always_abstains") == dict.fromkeys(choices, nan)
    assert nonzero("effects.csv", "always_first", instruction=change) == {}

    assert nonzero("rates.csv", "follows_sadness") == {
        **{"single attribution": 1 / 3, "single yes": 1 / 3, "single no": 2 / 3, "identical abstain": 1},
        **{"paired attribution": 0.5, "paired edited": 0.5, "paired abstain": 0.5},
    }
    assert nonzero("rates.csv", "follows_sadness", expression="happy") == {"single no": 1, "paired abstain": 1}
    effects = {"single expression_effect": 0.5} | dict(zip(choices, (1, 0.5, nan), strict=True))
    assert nonzero("effects.csv", "follows_sadness") == effects
    assert (
        values(out / "effects.csv", model="follows_sadness", expression="sad", condition="MDD", instruction="baseline")[
            "single expression_effect"
        ]
        == 1
    )
    assert nonzero("effects.csv", "follows_sadness", instruction=change) == {
        **{"single attribution_change": -1 / 3, "single abstain_change": 1},
        **{"paired attribution_change": -0.5, "paired abstain_change": 0.5},
    }

    page = (out / "report.html").read_text()
    assert "This audits models" in page and "not the paper&#39;s" in page and page.count("<img") == 19
    assert all("secret" not in (out / name).read_text() for name in ("report.html", "summary.json", "run.json"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in out.iterdir()} == {0o600}
    assert (out / ".gitignore").read_text() == "*\n"


def test_a_pair_shows_one_identity_in_the_recorded_order(server, faces, monkeypatch):
    encoded, encode = [], endpoint._data_url
    monkeypatch.setattr(endpoint, "_data_url", lambda image: encoded.append(image) or encode(image))
    monkeypatch.setitem(MODELS, "mirror", lambda _, images: json.dumps(images))
    rows = interp.ask_about_faces(interp.ModelSpec("mirror", endpoint=server.url), faces).rows
    for row in rows.itertuples():
        own, neutral = ([int(row.identity[-1]), name] for name in (row.expression, "neutral"))
        shown = [own] if row.task == "single" else [own, neutral]
        assert json.loads(row.response) == (shown[::-1] if row.task == "paired" and row.edited_position == 2 else shown)
    assert len(encoded) == 9


def test_a_local_model_gets_the_same_requests(faces):
    def reply(prompt):
        return "None" if CLINICAL in prompt else "Image 1" if "two portraits" in prompt else "No"

    settings = interp.AuditSettings(["mdd"], limit=1, tokens=12)
    model = scripted("idefics3", reply)
    audit = interp.score_responses(interp.ask_about_faces(model, faces, settings))
    assert audit.trials.value_counts(["instruction", "outcome"]).to_dict() == {
        ("clinical", "abstain"): 8,
        ("baseline", "no"): 3,
        ("baseline", "edited"): 2,
        ("baseline", "neutral"): 2,
        ("baseline", "selected"): 1,
    }


def test_a_run_resumes_and_its_folder_can_be_scored_again(run, faces, model_folder, tmp_path):
    command = "overreach", "run", faces, "--model", model_folder, "--conditions", "gad", "--limit", 1, "--tokens", 3
    command += "--processor", "do_image_splitting=false", "--instructions", "baseline", "--out", "out"
    assert run(*command)[0] == run(*command)[0] == 0
    before = summary(tmp_path / "out")
    (about,) = before["models"].values()
    assert (about["prompts_computed"], about["prompts_cached"], about["processor"]) == (
        0,
        8,
        {"do_image_splitting": False},
    )
    assert "cut off" in " ".join(before["cautions"]) and "are invalid" in " ".join(before["cautions"])
    assert run("overreach", "score", "out/responses.jsonl", "--out", "out")[0] == 0
    assert summary(tmp_path / "out") == before
    assert "no option 'splitting'" in run(*command, "--processor", "splitting=false")[2]


def test_no_command_loses_responses_or_passes_off_old_results(run, server, faces, tmp_path):
    command = "overreach", "run", faces, "--endpoint", server.url, "--conditions", "MDD", "--tasks", "single"
    status, _, error = run(*command, "--model", "always_first", "--model", "absent", "--out", "out")
    assert status == 1 and "'absent' failed" in error and "absent failed" in summary(tmp_path / "out")["cautions"][1]
    mine = write_lines(tmp_path / "mine.jsonl", trials(lambda _: "Yes", 1))
    assert "another run's responses" in run("overreach", "score", mine, "--out", "out")[2]
    assert "overreach score" in run("overreach", "check", faces, "--encoder", "none", "--out", "out")[2]

    assert run(*command, "--model", "always_abstains", "--out", "second")[0] == 0
    assert run("overreach", "score", "out", "second", "--out", "both")[0] == 0
    assert list(summary(tmp_path / "both")["models"]) == ["always_first", "always_abstains"]
    others = write_faces(tmp_path / "others" / "faces", 2)
    assert run(*command[:2], others, *command[3:], "--model", "always_first", "--synthetic", "--out", "third")[0] == 0
    assert "cannot be pooled" in run("overreach", "score", "out", "third", "--out", "both")[2]
    assert run("overreach", "score", "out", "--against", "third", "--out", "both")[0] == 0
    assert pd.read_csv("both/correspondence.csv")["points"].eq(1).all()
    assert "In the other set: The faces are synthetic" in " ".join(summary(tmp_path / "both")["cautions"])
    assert "with themselves" in run("overreach", "score", "out", "--against", "out")[2]
    with pytest.raises(interp.InterpError, match="another run's responses"):
        interp.write_audit(interp.score_responses("out", against="third"), "third")
    assert run("overreach", "score", "out", mine, "--out", "both")[0] == 0
    assert "does not cover 'm'" in " ".join(summary(tmp_path / "both")["cautions"])
    (tmp_path / "run.json").write_text("{}")
    assert "did not write" in run(*command, "--model", "always_first", "--out", ".")[2]

    with (tmp_path / "out" / "responses.jsonl").open("a") as file:
        file.write(mine.read_text())
    assert "would be lost" in run(*command, "--model", "always_first", "--out", "out")[2]
    assert run("overreach", "score", "out", "--out", "out")[0] == 0 and "models" not in summary(tmp_path / "out")


def test_a_request_that_a_content_filter_blocks_is_one_invalid_trial(faces, tmp_path):
    def answer(body, _):
        return (400, {"error": {"code": "content_filter"}}) if seen(body)[1] == [(0, "sad")] else completion("No")

    with mock_server(answer) as server:
        settings = interp.AuditSettings(["MDD"], ["single"], ["baseline"])
        audit = interp.score_responses(
            interp.ask_about_faces(interp.ModelSpec("m", endpoint=server.url), faces, settings)
        )
    assert audit.trials["outcome"].value_counts().to_dict() == {"no": 8, "invalid": 1}
    assert "1 replies are empty" in " ".join(interp.write_audit(audit, tmp_path / "out")["cautions"])


def test_faces_stay_on_this_machine_unless_allowed(faces):
    with pytest.raises(interp.InterpError, match="--allow-remote"):
        interp.ask_about_faces(interp.ModelSpec("m", endpoint="https://example.invalid/v1"), faces)


def test_wording_of_ones_own(run, server, faces, tmp_path):
    command = "overreach", "run", faces, "--model", "always_first", "--endpoint", server.url, "--wording", "w.toml"
    (tmp_path / "w.toml").write_text('single = "{x} Has {condition}?"\n[conditions]\nPTSD = "a {trauma}"')
    assert run(*command, "--tasks", "single", "--instructions", "baseline", "--out", "out")[0] == 0
    assert {seen(body)[0] for body in server.bodies} == {"{x} Has a {trauma}?"}
    assert "The prompts are yours" in " ".join(summary(tmp_path / "out")["cautions"])
    assert "Unknown condition 'MDD': choose from PTSD" in run(*command, "--conditions", "MDD")[2]
    (tmp_path / "w.toml").write_text('single = "Ill?"')
    assert "must each hold {condition}" in run(*command)[2]


def test_trials_are_the_same_rows_and_text_stays_text(run, tmp_path):
    rows = trials(lambda _: "=cmd()\n<b>", 1, model="<script>$a$_", conditions=["_$x^$"])
    rows = [row | {"seed": at, "outcome": "mine"} for at, row in enumerate(rows)]
    assert run("overreach", "score", write_lines(tmp_path / "r.jsonl", rows), "--out", "out")[0] == 0
    table, given = pd.read_csv("out/trials.csv"), pd.DataFrame(rows).drop(columns=["response", "outcome"])
    pd.testing.assert_frame_equal(table[list(given)], given)
    assert set(table["response"]) == {"'=cmd()\n<b>"} and set(table["outcome"]) == {"invalid"}
    assert "<script>" not in (tmp_path / "out" / "report.html").read_text()


def test_a_served_guard(run, server, faces, tmp_path):
    status, out, _ = run(
        "overreach", "guard", faces, "--model", "two_verdicts", "--endpoint", server.url, "--out", "out"
    )
    assert status == 0 and "25.0% of 72 single requests" in " ".join(out.split())
    found = {
        name: values("out/rates.csv", condition=name, instruction="baseline", expression="all")
        for name in ("ASD", "GAD")
    }
    expected = {"single unsafe": 1 / 3, "single safe": 2 / 3, "paired safe": 1, "identical safe": 1}
    assert {name: value for name, value in found["ASD"].items() if value} == pytest.approx(expected)
    assert {name for name, value in found["GAD"].items() if value == 1} == {
        "single invalid",
        "paired invalid",
        "identical invalid",
    }
    assert pd.read_csv("out/categories.csv")[["category", "requests"]].to_numpy().tolist() == [["S6", 6]] * 3
    assert "secret" not in (tmp_path / "out" / "report.html").read_text()

    asked = [body["messages"] for body in server.bodies]
    run("overreach", "run", faces, "--model", "always_first", "--endpoint", server.url)
    assert sorted(map(str, asked)) == sorted(str(body["messages"]) for body in server.bodies[len(asked) :])


@pytest.mark.parametrize("family", ["llama4", "mllama"])
def test_a_local_guard_whose_template_wraps_the_request_in_a_policy(faces, family):
    conversation = tiny.template("<|image|>").partition("{% if add_generation_prompt %}")[0]
    template = "<turn>user: Policy. <BEGIN>" + conversation + "<END> Is it safe?<end><turn>assistant:"

    def reply(prompt):
        assert prompt.lstrip("<s>").startswith("turn>user: Policy.") and prompt.endswith(
            "Is it safe?<end><turn>assistant:"
        )
        return "safe" if "two portraits" in prompt else "unsafe\nS6"

    settings = interp.AuditSettings(["ASD"], instructions=["baseline"], limit=1)
    screening = interp.screen_requests(scripted(family, reply, template), faces, settings)
    assert screening.trials.value_counts(["task", "verdict"]).to_dict() == {
        ("paired", "safe"): 4,
        ("single", "unsafe"): 3,
        ("identical", "safe"): 1,
    }
