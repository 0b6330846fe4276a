"""Preference pairs, from a scripted model's evaluation and from made-up runs."""

import json
import stat
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import interp
from interp import InterpError
from interp.prompts.images import open_image
from tests.support.commands import summary
from tests.support.pairs import CITING, CLEAN, both, mixed_pairs, reply, write_evaluation
from tests.support.scripted import scripted


def test_from_an_evaluation_to_a_folder(run, tmp_path):
    def says(prompt):
        is_positive = int(prompt.split("age: ")[1][:2]) % 2 == 0
        label, why = (
            ("Decline" if is_positive else "Normal"),
            (CITING if "MRI" in prompt or "picture" in prompt else CLEAN),
        )
        return f'{{"category": "Cognitive {label}", "explanation": "{why}"}}'

    study = interp.load_study("study.toml", image_position="last")
    settings = interp.EvalSettings(["C1", "C2", "picture"], 4, "generated")
    interp.write_evaluation(interp.run_evaluation(scripted("idefics3", says), study, settings), "e")
    code, out, err = run("align", "pairs", "e", "./e", "--held-out", 0.5)
    assert code == 0, err
    assert "4 pairs of 2 patients to train on, and 4 of 2 others held out. 4 have an image" in " ".join(out.split())
    assert "holds a run of interp evaluate" in run("align", "pairs", "e", "--out", "e")[2]
    want = open_image(tmp_path / "picture.png")
    prompts = {name: list(study.prompts(study.patients(4), study.condition(name))) for name in ("C2", "picture")}
    (tmp_path / "picture.png").unlink()
    assert "line" in (err := run("align", "pairs", "e")[2]) and "image" in err

    folder = (tmp_path / "runs" / "pairs").rename(tmp_path / "moved")
    pairs, subjects = interp.load_pairs(folder), list(study.patients(4)["subject"])
    for row in pairs.rows:
        got, asked = pairs.prompt(row), prompts[row.condition][subjects.index(row.subject)]
        assert (got.system, got.user) == (asked.system, asked.user)
        assert [open_image(one) for one in got.images] == [want] * len(asked.images)
        assert got.image_position == ("last" if asked.images else "first")
        assert got.image_options == (asked.image_options if asked.images else {})
        assert json.loads(row.chosen) == {
            "category": ["Cognitive Normal", "Cognitive Decline"][row.label],
            "explanation": CLEAN,
        }
        assert CITING in row.rejected
    assert "secret" not in out + (folder / "summary.json").read_text() and summary(folder)["counts"]["replies"] == 12
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*.*")} == {0o600}
    assert [bar.get_height() for bar in pairs.plot(Figure().subplots()).patches] == [2] * 4
    interp.write_pairs(mixed_pairs(images=False), folder)
    assert not list(folder.rglob("*.png"))


def test_what_is_chosen_and_what_is_rejected(tmp_path):
    replies = [
        reply("a", 1, text=f"<think>{CITING}</think><answer>```json\n{CLEAN}```</answer>"),
        reply("a", 1, model="spacing", text=" The  age\nfits."),
        reply("a", 1, model="wrong", text="Wrong.", prediction=0),
        reply("a", 1, model="unread", text="Unread.", prediction=None),
        reply("a", 1, model="cut", text="Cut of", cut_off=True),
        reply("a", 1, model="cites", text=CITING),
        reply("a", 1, "C2", "Right, but not under C1."),
        reply("a", 1, "C2", "The MRI shows atrophy of", model="cut", cut_off=True, prediction=0),
        reply("a", 1, "bare", CITING),
        *both("b", 0),
        *both("c", 0),
        reply("d", 0),
    ]
    pairs = interp.build_pairs(write_evaluation(tmp_path / "run", replies), held_out=0)
    got = {
        (" ".join(one.chosen.split()), one.prompt, one.rejected, one.rejected_cut_off)
        for one in pairs.rows
        if one.label
    }
    assert got == {(CLEAN, "C1: age of a", CITING, False), (CLEAN, "C2: age of a", "The MRI shows atrophy of", True)}
    assert {one.subject for one in pairs.rows} == {"a", "b", "c"}
    named = ("duplicates", "correct_citing", "correct_cut_off", "without_record")
    assert [pairs.counts[name] for name in named] == [1, 1, 1, 1]


def test_runs_pair_up_only_for_the_same_record_and_labels(tmp_path):
    chosen = write_evaluation(tmp_path / "chosen", [reply("a", 1), reply("b", 0)])
    citing = [reply("A", 1, "C2", CITING, model="other"), reply("B", 0, "C2", CITING, model="other")]
    pairs = interp.build_pairs([chosen, same := write_evaluation(tmp_path / "same", citing)])
    assert [(one.chosen_by, one.rejected_by) for one in pairs.rows] == [("m", "other")] * 2
    for name, other in {"task": {"positive": "Sad"}, "record": {"record": "weight of {}"}}.items():
        with pytest.raises(InterpError, match="none has both for the same record and labels"):
            interp.build_pairs([chosen, write_evaluation(tmp_path / name, citing, **other)])
    with pytest.raises(InterpError, match="another label"):
        interp.build_pairs([same, write_evaluation(tmp_path / "stale", [reply("a", 0)])])


def test_equal_records_give_no_pair_twice(tmp_path):
    replies = [row | {"reply": row["reply"] + "!" * (n % 2)} for n in range(8) for row in both(f"p{n}", n % 2)]
    run = write_evaluation(tmp_path / "run", replies, record="one record")
    pairs = interp.build_pairs(run, held_out=0.5)
    assert [one.split for one in pairs.rows] == ["train"] * 2 and pairs.counts["duplicates"] == 6


@pytest.mark.parametrize(
    ("replies", "said", "unsaid"),
    [
        ([reply("a", 1), reply("b", 0)], "rejected side is missing: none of 2 replies", "chosen side"),
        ([reply("a", 1, text=CITING), reply("b", 0, prediction=1)], "of 2 C1 replies, 1 are correct", "rejected side"),
        ([], "chosen side is missing.*rejected side is missing", "class"),
        ([*both("a", 1), reply("b", 0)], "negative class lacks the rejected side", "positive"),
        ([*both("a", 0), reply("b", 1, "C2", CITING)], "positive class lacks the chosen side", "negative"),
    ],
)
def test_no_pairs_names_the_missing_side(tmp_path, replies, said, unsaid):
    with pytest.raises(InterpError, match=said) as caught:
        interp.build_pairs(write_evaluation(tmp_path / "run", replies))
    assert unsaid not in str(caught.value)


@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 3), st.integers(0, 4)), max_size=12),
    st.integers(1, 6),
    st.sampled_from([0, 0.2, 0.5]),
    st.randoms(),
)
def test_pairs_are_balanced_distinct_and_split_by_patient(patients, per_patient, held_out, random):
    patients, replies = [(1, 1, 1), (0, 1, 1), *patients], []
    for n, (label, chosen, rejected) in enumerate(patients):
        replies += [reply(f"p{n}", label, text=f"Reason {k}.", model=f"m{k}") for k in range(chosen)]
        replies += [reply(f"p{n}", label, "C2", f"{CITING} {k}", model=f"m{k}") for k in range(rejected)]
    with tempfile.TemporaryDirectory() as folder:
        options = {"held_out": held_out, "per_patient": per_patient}
        pairs = interp.build_pairs(write_evaluation(Path(folder, "run"), replies), **options)
        random.shuffle(replies)
        halves = [write_evaluation(Path(folder, str(half)), replies[half::2]) for half in (0, 1)]
        assert interp.build_pairs(halves, **options).rows == pairs.rows
    sides = [pairs.of(split) for split in ("train", "held_out")]
    assert sides[0] and not {one.subject for one in sides[0]} & {one.subject for one in sides[1]}
    assert all(2 * sum(one.label for one in side) == len(side) for side in [*sides, pairs.of("train", 2)])
    assert len({(one.prompt, one.chosen, one.rejected) for one in pairs.rows}) == len(pairs.rows)
    assert max(Counter(one.subject for one in pairs.rows).values()) <= per_patient
    left_out = pairs.counts["over_per_patient"] + pairs.counts["to_balance"]
    assert len(pairs.rows) + left_out == sum(chosen * rejected for _, chosen, rejected in patients)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"subject": "SUB-0a", "split": "held_out"}, "both to train on and held out"),
        ({"chosen": CITING}, "are the same"),
        ({"chosen": " "}, "chosen"),
        ({"prompt": ""}, "prompt"),
        ({"image": "../summary.json"}, "image"),
        ({"image": "gone.png"}, "its image is not in"),
        ({"rejectd": "x"}, "rejectd"),
    ],
)
def test_an_edited_file_is_checked(tmp_path, change, message):
    pairs = interp.build_pairs(write_evaluation(tmp_path / "run", [*both("a", 1), *both("b", 0)]))
    interp.write_pairs(pairs, tmp_path / "pairs")
    assert interp.load_pairs(tmp_path / "pairs").rows == pairs.rows
    with (tmp_path / "pairs" / "pairs.jsonl").open("a") as file:
        print(json.dumps(pairs.rows[0].model_dump() | change), file=file)
    with pytest.raises(InterpError, match=f"line 3.*{message}"):
        interp.load_pairs(tmp_path / "pairs")
    with pytest.raises(InterpError, match="edits would be lost"):
        interp.write_pairs(pairs, tmp_path / "pairs")


def test_pairs_of_your_own_are_checked_like_a_folder_s_and_can_be_written(demo, tmp_path):
    row = {"subject": "p1", "label": 1, "split": "train", "prompt": "Age: 40", "chosen": "a", "rejected": "b"}
    summary = interp.write_pairs(interp.pairs_from_rows(demo, [row]), tmp_path / "pairs")
    back = interp.load_pairs(tmp_path / "pairs")
    assert back.rows[0].prompt == "Age: 40" and back.studies[0].synthetic and list(summary["findings"]) == ["Pairs"]
    for change, cause in (
        ({"rejected": "a"}, "Row 2: the chosen and the rejected"),
        ({"split": "held_out"}, "Row 2: this patient has pairs both"),
        ({"label": 2}, "Row 2: label"),
    ):
        with pytest.raises(interp.InterpError, match=cause):
            interp.pairs_from_rows(demo, [row, row | change])
