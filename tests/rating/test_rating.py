"""The expert study. Every record, reply and rating here is invented for the test: no person rated anything."""

import csv
import io
import json
import math
import statistics
import zipfile
from collections import Counter
from itertools import pairwise, permutations, product

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from interp.errors import InterpError
from interp.evaluation.run_folder import Trace
from interp.rating.draw import draw_rating_sheet, sample_traces
from interp.rating.ratings import exact_agreement, ordinal_alpha, read_ratings
from interp.rating.workbook import pieces
from interp.stats.bootstrap import resample_counts

NAN = math.nan
NAMES = ["faithfulness", "clinical_accuracy", "reasoning"]
CLASSES = ("Control", "Depressed")


def write_run(folder, conditions=("C1", "C2", "C4"), models=("org/hidden-model",), n=30, edit=None):
    """A third of the patients are predicted positive, and the last one's reply is invalid."""
    folder.mkdir()
    summary = {
        "format_version": 1,
        "command": "evaluate",
        "study": {"name": "hidden-study", "synthetic": True},
        "prompt": {"positive": ["Depressed"], "negative": ["Control"]},
    }
    (folder / "summary.json").write_text(json.dumps(summary))
    inputs, generations = [], []
    for (at, condition), i in product(enumerate(conditions), range(n)):
        names, image = {"subject": f"secret{i}", "condition": condition}, folder / f"secret{i}.png"
        if condition == "C4":
            info = PngImagePlugin.PngInfo()
            info.add_text("Title", f"secret{i}")
            Image.new("RGB", (48, 18), (i, 0, 200)).save(image, pnginfo=info)
        shown = {"C4": str(image), "C5": "drawing"}.get(condition)
        inputs.append({**names, "evidence": f'- Age: {20 + i}\n- Said: "a; b", c ({at})', "image": shown})
        for number, model in enumerate(models):
            prediction = None if i == n - 1 else int(i % 3 == 0)
            reply = {"reply": f"Reply {i}.{at}.{number}", "cut_off": False, "explanation": ""}
            generations.append({**names, "model": model, "label": i % 2, "prediction": prediction, **reply})
    if edit:
        edit(generations, inputs)
    for name, rows in (("generations", generations), ("inputs", inputs)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    return draw_rating_sheet(write_run(tmp_path_factory.mktemp("rating") / "run"), per_group=6)


def key_of(drawn):
    return json.loads(drawn.key.read_text())


def rows_of(drawn):
    return [list(row) for row in openpyxl.load_workbook(drawn.sheet)["Ratings"].values]


def invented(drawn, seed):
    """Ratings by item."""
    random = np.random.default_rng(seed)
    return {item["item"]: random.integers(1, 5, 3).tolist() for item in key_of(drawn)["items"]}


def filled_rows(drawn, ratings):
    return [row[:3] + ratings.get(row[0], row[3:6]) + row[6:] for row in rows_of(drawn)]


def save_csv(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def save_workbook(path, drawn, ratings):
    book = openpyxl.load_workbook(drawn.sheet)
    for row in book["Ratings"].iter_rows(min_row=2):
        for cell, value in zip(row[3:6], ratings.get(row[0].value, ()), strict=False):
            cell.value = value
    book.save(path)
    return path


def alpha_by_definition(ratings):
    units = [values for row in ratings if len(values := [one for one in row if not math.isnan(one)]) > 1]
    pooled = [one for unit in units for one in unit]
    times = Counter(pooled)

    def distance(a, b):
        return (sum(n for one, n in times.items() if min(a, b) <= one <= max(a, b)) - (times[a] + times[b]) / 2) ** 2

    if len(times) < 2:
        return NAN
    observed = sum(distance(*pair) / (len(unit) - 1) for unit in units for pair in permutations(unit, 2)) / len(pooled)
    return 1 - observed / statistics.fmean(distance(*pair) for pair in permutations(pooled, 2))


matrices = st.integers(1, 4).flatmap(
    lambda raters: st.lists(
        st.lists(st.sampled_from([1.0, 2.0, 3.0, 4.0, NAN]), min_size=raters, max_size=raters), min_size=1, max_size=12
    ).map(np.array)
)


def test_alpha_of_krippendorffs_worked_example():
    """Four observers and twelve units, from "Computing Krippendorff's Alpha-Reliability" (2011)."""
    observers = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    alpha = ordinal_alpha(np.array([[NAN if one == "." else int(one) for one in row] for row in observers]).T)
    assert alpha.value == pytest.approx(0.815, abs=5e-4)
    assert alpha.n == 11 and math.isnan(alpha.low)


@given(matrices)
def test_alpha_is_its_definition_and_heeds_only_the_order_of_values(ratings):
    expected = pytest.approx(alpha_by_definition(ratings), nan_ok=True, abs=1e-12)
    for same in (ratings, ratings[::-1, ::-1], ratings**3, 5 - ratings):
        assert ordinal_alpha(same).value == expected


@given(matrices)
def test_exact_agreement_is_its_definition(ratings):
    pairs = [[a == b for a, b in permutations(row[np.isfinite(row)], 2)] for row in ratings]
    shares = [statistics.fmean(unit) for unit in pairs if unit]
    assert exact_agreement(ratings) == pytest.approx(statistics.fmean(shares) if shares else NAN, nan_ok=True)


def test_the_interval_resamples_traces_from_twenty_on(monkeypatch):
    monkeypatch.setattr("interp.stats.bootstrap.RESAMPLES", 40)
    ratings = np.random.default_rng(0).integers(1, 5, (20, 2)).astype(float)
    draws = [alpha_by_definition(ratings.repeat(row.astype(int), axis=0)) for row in resample_counts(20, 0)]
    alpha = ordinal_alpha(ratings)
    assert [alpha.low, alpha.high] == pytest.approx(np.percentile(draws, [2.5, 97.5]))
    ratings[0, 0] = NAN
    assert math.isnan(ordinal_alpha(ratings).low)


def test_alpha_needs_variation_and_its_interval_needs_it_in_the_resamples():
    ratings = np.full((30, 2), 4.0)
    assert math.isnan(ordinal_alpha(ratings).value) and exact_agreement(ratings) == 1
    ratings[0] = 3
    assert ordinal_alpha(ratings).value == 1 and math.isnan(ordinal_alpha(ratings).low)


def test_each_row_shows_the_trace_that_the_key_says(drawn):
    items, rows = key_of(drawn)["items"], rows_of(drawn)
    assert Counter((one["condition"], one["prediction"]) for one in items) == dict.fromkeys(
        product(("C1", "C4"), (0, 1)), 6
    )
    sheet = openpyxl.load_workbook(drawn.sheet)["Ratings"]
    images = {rows[image.anchor._from.row][0]: Image.open(image.ref) for image in sheet._images}
    for item in items:
        i, at = int(item["subject"][6:]), {"C1": 0, "C4": 2}[item["condition"]]
        own = [row for row in rows if row[0].startswith(item["item"])]
        assert own[0][2] == f"Reply {i}.{at}.0" and own[-1][1] == f'- Age: {20 + i}\n- Said: "a; b", c ({at})'
        assert (item["label"], item["prediction"]) == (i % 2, int(i % 3 == 0))
        image = images.get(item["item"])
        assert image.getpixel((0, image.height - 1)) == (i, 0, 200) if at else image is None
    assert [row[0] for row in rows[1:]] == sorted(row[0] for row in rows[1:])
    rules = [(one.type, one.formula1, one.formula2, str(one.sqref)) for one in sheet.data_validations.dataValidation]
    assert rules == [("whole", "1", "4", f"{letter}2:{letter}{len(rows)}") for letter in "DEF"]
    assert sheet.freeze_panes == "B2"


def test_the_sheet_is_blind_private_and_apart_from_its_key(drawn):
    with zipfile.ZipFile(drawn.sheet) as archive:
        whole = b"".join(name.encode() + archive.read(name) for name in archive.namelist())
    assert b"secret" not in whole and b"hidden-" not in whole
    cells = " ".join(str(cell) for row in rows_of(drawn) for cell in row)
    assert not any(word in cells for word in ("C1", "C4", *CLASSES))
    assert {path.name for path in drawn.sheet.parent.iterdir()} == {"ratings.xlsx", ".gitignore"}
    assert drawn.sheet.stat().st_mode & 0o777 == drawn.key.stat().st_mode & 0o777 == 0o600


def test_the_sample_is_seeded_and_its_order_says_nothing_of_groups():
    common = {"model": "m", "condition": "C1", "label": 0, "reply": "", "cut_off": False}
    traces = [Trace(subject=str(i), prediction=int(i < 12), **common) for i in range(200)]

    def sample(traces, seed):
        found = sample_traces(traces, CLASSES, models=None, conditions=None, per_group=12, by="prediction", seed=seed)
        return [int(trace.subject) for trace in found.traces]

    samples = np.array([sample(traces, seed) for seed in range(40)])
    assert sample(traces[::-1], 0) == samples[0].tolist() != samples[1].tolist()
    assert np.nonzero(samples < 12)[1].mean() == pytest.approx(11.5, abs=0.8)
    assert np.mean([sum(a != b for a, b in pairwise(row < 12)) for row in samples]) == pytest.approx(12, abs=1.2)
    assert samples[samples >= 12].mean() == pytest.approx(105.5, abs=8)


def test_short_groups_and_invalid_replies_are_reported(tmp_path):
    run = write_run(tmp_path / "run", conditions=("C1", "C5"), models=("a", "b"), n=4)
    drawn = draw_rating_sheet(run, models="b", per_group=2, by="label")
    assert drawn.notes[:2] == (
        "b, C1: left out 1 of the replies as invalid, with no prediction.",
        "b, C1, label Depressed: 1 of the 2 traces asked for.",
    )
    table = read_ratings(save_csv(tmp_path / "a.csv", filled_rows(drawn, invented(drawn, 0))), drawn.key).to_frame()
    assert table[["model", "condition", "class", "n"]].to_numpy().tolist() == [
        ["b", condition, *group] for condition in ("C1", "C5") for group in (("Control", 2), ("Depressed", 1))
    ]
    assert table["reasoning_sd"].isna().tolist() == [False, True] * 2


def test_a_class_that_is_never_predicted_keeps_its_row(tmp_path):
    drawn = draw_rating_sheet(write_run(tmp_path / "run", conditions=("C1",), n=2))
    table = read_ratings(save_csv(tmp_path / "a.csv", filled_rows(drawn, invented(drawn, 0))), drawn.key).to_frame()
    assert table["n"].tolist() == [0, 1] and math.isnan(table["faithfulness_mean"][0])


def test_awkward_text_is_shown_whole_as_text_and_without_the_id(tmp_path):
    reply = "=1+1 \x00\x1b\ud800\uffff\r\n" + "word " * 7000 + "end"
    evidence = "".join(f"- Region {i}: {i} mm3\n" for i in range(600)) + "secret0_T1w, secret01"

    def edit(generations, inputs):
        generations[0] |= {"reply": reply, "cut_off": True}
        inputs[0]["evidence"] = evidence

    drawn = draw_rating_sheet(write_run(tmp_path / "run", conditions=("C1",), n=2, edit=edit))
    sheet = openpyxl.load_workbook(drawn.sheet)["Ratings"]
    shown = ["".join(cell.value or "" for cell in sheet[letter][1:]) for letter in "BC"]
    assert shown == [evidence.replace("secret0_", "[id]_"), "=1+1 ␀␛\ufffd\ufffd\n" + "word " * 7000 + "end"]
    assert sheet["C2"].data_type == "s" and max(row.height for row in sheet.row_dimensions.values()) <= 409
    assert "token limit" in drawn.notes[-2] and "[id]" in drawn.notes[-1]
    assert read_ratings(save_workbook(tmp_path / "a.xlsx", drawn, invented(drawn, 0)), drawn.key).table["n"].sum() == 1


@given(st.lists(st.sampled_from(["a", " ", "\n", "-", "漢", "\u2028", "W" * 90, " " * 70]), max_size=200).map("".join))
def test_splitting_over_rows_loses_nothing(text):
    assert "".join(piece for piece, _ in pieces(text, 20)) == text


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (None, {"models": ["other"]}, "no replies for the model 'other'"),
        (None, {"conditions": "C1, C9"}, "no replies for the condition 'C9'"),
        (None, {"by": "class"}, "prediction or label"),
        (None, {"per_group": 0}, "at least 1"),
        (lambda replies, _: replies.clear(), {}, "no reply with a readable prediction"),
        (lambda replies, _: replies.append(replies[0]), {}, "line 10: a second reply"),
        (lambda replies, _: replies[1].update(label="secret"), {}, "line 2: label"),
        (lambda _, inputs: inputs.pop(0), {}, "lacks 1 of"),
        (lambda _, inputs: inputs[0].update(image="secret.png"), {}, "line 1: the image cannot be read"),
    ],
)
def test_a_draw_that_fails_says_why_and_writes_nothing(tmp_path, edit, options, message):
    run = write_run(tmp_path / "run", n=3, edit=edit)
    with pytest.raises(InterpError, match=message) as error:
        draw_rating_sheet(run, **options)
    assert "secret" not in str(error.value) and not (run / "rating").exists()


def test_nothing_is_overwritten_and_a_lost_key_can_be_drawn_again(tmp_path):
    run = write_run(tmp_path / "run", n=3)
    first = draw_rating_sheet(run)
    key = first.key.read_bytes()
    first.key.unlink()
    with pytest.raises(InterpError, match=r"ratings\.xlsx exists"):
        draw_rating_sheet(run)
    again = draw_rating_sheet(run, tmp_path / "again")
    assert again.key.read_bytes() == key
    again.sheet.unlink()
    with pytest.raises(InterpError, match=r"key\.json exists"):
        draw_rating_sheet(run, tmp_path / "again")


def test_table_4_averages_raters_first_and_counts_blanks(drawn, tmp_path):
    items, raters = key_of(drawn)["items"], [invented(drawn, seed) for seed in range(3)]
    codes = list(raters[0])
    raters[0][codes[0]][0] = None
    for rater in raters:
        rater[codes[1]], rater[codes[2]][1] = [None] * 3, None
    rows = [filled_rows(drawn, rater) for rater in raters]
    rows[2] = [row for row in rows[2] if row[0] != codes[1]]
    result = read_ratings([save_csv(tmp_path / f"{at}.csv", one) for at, one in enumerate(rows)], drawn.key)

    for _, row in result.to_frame().iterrows():
        group = (row["condition"], CLASSES.index(row["class"]))
        own = [one["item"] for one in items if (one["condition"], one["prediction"]) == group]
        assert row["n"] == len(set(own) - {codes[1]})
        for at, name in enumerate(NAMES):
            given = [[rater[code][at] for rater in raters if rater[code][at]] for code in own]
            means = [statistics.mean(one) for one in given if one]
            expected = [statistics.mean(means), statistics.stdev(means), len(means)]
            assert row[[f"{name}_mean", f"{name}_sd", f"{name}_n"]].tolist() == pytest.approx(expected)
    for at, row in result.agreement.iterrows():
        by_hand = alpha_by_definition([[rater[code][at] or NAN for rater in raters] for code in codes])
        assert row["alpha_low"] < row["alpha"] == pytest.approx(by_hand)
    assert result.agreement[["n", "blank"]].to_numpy().tolist() == [[23, 4], [22, 6], [23, 3]]
    assert "5 of 72 ratings blank" in result.notes[1] and "no row for 1 of" in result.notes[3]
    assert "23 of 24 traces" in repr(result) and "secret" not in repr(result) + result._repr_html_()


def test_a_sheet_reads_the_same_sorted_and_exported(drawn, tmp_path):
    ratings = invented(drawn, 0)
    header, *rows = filled_rows(drawn, {code: [f"{one},0" for one in three] for code, three in ratings.items()})
    rows[0][6] = "Größe?"
    exported = save_csv(tmp_path / "a.csv", [row[::-1] for row in (header, *rows[::-1])], "cp1252", delimiter=";")
    paths = [save_workbook(tmp_path / "a.xlsx", drawn, ratings), exported]
    first, second = (read_ratings(path, drawn.key) for path in paths)
    pd.testing.assert_frame_equal(first.table, second.table)
    assert second.traces["comment"].dropna().tolist() == ["Größe?"] and first.agreement["alpha"].isna().all()
    assert "agree in every cell" in read_ratings(paths, drawn.key).notes[-1]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        *((4, value, "'Clinical accuracy and safety': a rating is") for value in (0, 5, 2.5, "1,000", "3?", "secret")),
        (0, "secret", "'Item': not an item"),
        (0, "", "'Item': not an item"),
        (0, "v1-{draw}-99", "'Item': not an item"),
        (0, "v1-{draw}-01", "'Item': the item is there twice"),
        (0, "v2-{draw}-02", "'Item': the sheet is not in format version 1"),
        (0, "v1-{draw}-02 part 2", "'Faithfulness': this row only continues"),
    ],
)
def test_a_bad_cell_is_named_and_not_quoted(drawn, tmp_path, column, value, message):
    rows = [["Item", "Evidence", "Reply", "Faithfulness", "Clinical accuracy and safety", "Diagnostic reasoning"]]
    rows += [[code, "", "", *three] for code, three in invented(drawn, 0).items()]
    rows[2][column] = str(value).format(**key_of(drawn))
    with pytest.raises(InterpError, match=rf"a\.csv, line 3, column {message}") as error:
        read_ratings(save_csv(tmp_path / "a.csv", rows), drawn.key)
    assert "secret" not in str(error.value)


def test_the_wrong_files_are_refused(drawn, tmp_path):
    rows = filled_rows(drawn, invented(drawn, 0))
    sheet = save_csv(tmp_path / "a.csv", rows)
    other = draw_rating_sheet(drawn.key.parents[2], tmp_path / "other", per_group=6, seed=1)
    (tmp_path / "new.json").write_text(json.dumps(key_of(drawn) | {"format_version": 2}))
    for sheets, key, message in (
        ([sheet], other.key, "another draw"),
        ([sheet], tmp_path / "new.json", "not in format version 1"),
        ([sheet], sheet, "not the JSON file"),
        ([sheet, sheet], drawn.key, "the same file"),
        ([sheet, save_csv(tmp_path / "copy.csv", rows)], drawn.key, "a copy"),
        ([sheet, drawn.sheet], drawn.key, r"ratings\.xlsx#Ratings has no rating"),
        ([save_csv(tmp_path / "header.csv", rows[:1])], drawn.key, "has no rating"),
        ([save_csv(tmp_path / "narrow.csv", [row[:5] for row in rows])], drawn.key, "no column 'Diagnostic reasoning'"),
    ):
        with pytest.raises(InterpError, match=message):
            read_ratings(sheets, key)


def test_the_commands(run, tmp_path, drawn):
    folder = write_run(tmp_path / "run", n=4)
    status, out, err = run("rate", "sheet", "run", "--conditions", "C2", "--per-group", 2)
    assert status == 0 and "(3 traces" in out and "left out 1" in err and "secret" not in out + err
    (folder / "generations.jsonl").unlink()
    assert "--mode both" in run("rate", "sheet", "run")[2]

    sheets = [save_csv(tmp_path / f"{seed}.csv", filled_rows(drawn, invented(drawn, seed))) for seed in range(2)]
    status, out, err = run("rate", "read", *sheets, "--key", drawn.key, "--out", "read")
    assert status == 0 and "ordinal alpha" in err and "secret" not in out + err
    assert out == (tmp_path / "read" / "table4.csv").read_text()
    assert pd.read_csv(io.StringIO(out))["n"].tolist() == [6] * 4
    assert pd.read_csv("read/agreement.csv")["criterion"].tolist() == NAMES
    assert len(pd.read_csv("read/rated_traces.csv")) == 48
    sheets[0].replace("read/table4.csv")
    assert "is an input" in run("rate", "read", "read/table4.csv", "--key", drawn.key, "--out", "read")[2]
