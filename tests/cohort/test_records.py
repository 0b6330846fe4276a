"""Codebooks, the formats of a record, and ready-made records. All data are invented."""

import json
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp import InterpError
from interp.io.values import tidy, tidy_all
from tests.support.cohorts import records, texts, write_study


def column(cells, entry=None, delimiter=","):
    rows = (delimiter.join([f"p{at:02d}", ("case", "control")[at % 2], str(cell)]) for at, cell in enumerate(cells))
    return {"t.csv": "\n".join([delimiter.join(["id", "group", "x"]), *rows]), "t.json": {"x": entry or {}}}


def values(study):
    return [text.removeprefix("- x: ") for text in texts(study).values()]


@pytest.mark.parametrize(
    "cells", [[150, 182, 999], [150, 182, -99], [150, 182, -4], [0, 1, 3, -9], [61.5, 70, 999.9], [0, 1, 88]]
)
def test_a_missing_code_that_the_codebook_lacks_is_no_measurement(study_of, cells):
    with pytest.raises(InterpError, match=f"line {len(cells) + 1}, column 'x': .* looks like a code"):
        study_of(column(cells, {"Units": "lb", "Missing": [7777]}))
    assert values(study_of(column(cells, {"Missing": [cells[-1]]}))) == list(map(str, cells[:-1]))
    assert values(study_of(column(cells, {"Minimum": -100}))) == list(map(str, cells))


@pytest.mark.parametrize(
    "cells", [[60, 72, 88, 99], [-5, -4, -1, 0, 3], [0, 1, 2, 9], [-38, -9, 20, 100], [96, 97, 99, 100]]
)
def test_a_measurement_is_not_taken_for_a_code(study_of, cells):
    assert values(study_of(column(cells))) == list(map(str, cells))


def test_a_value_outside_the_bounds_is_refused_unless_it_is_a_level(study_of):
    with pytest.raises(InterpError, match="line 4, column 'x': the value 31 is outside"):
        study_of(column([3, 30, 31], {"Maximum": 30}))
    study = study_of(column([3, 30, 95], {"Maximum": 30, "Units": "points", "Levels": {"95": "too ill"}}))
    assert values(study) == ["3 points", "30 points", "too ill"]
    assert pd.isna(study.cohort.variables[0].measured).tolist() == [False, False, True]


@pytest.mark.parametrize("half", ["0.5", "0,5", ".5", ",50", "0.50"])
def test_a_code_with_decimals_in_any_spelling(study_of, half):
    files = {
        "t.csv": f"id;cdr;x\na;{half};{half}\nb;0;0\n",
        "t.json": {"x": {"Levels": {"0": "none", "0.5": "slight"}}},
    }
    study = study_of(files, label="cdr", positive=[0.5], negative=[0])
    assert records(study)[0] == {"subject": "a", "label": 1, "text": "- x: slight"}


def test_numbers_among_words_lose_their_decimal_commas(study_of):
    assert values(study_of(column(["2,5", "<1", "3"], delimiter=";"))) == ["2.5", "<1", "3"]
    measured = {"Units": "mg", "Missing": ["k.A.", 88.8]}
    assert values(study_of(column(["2,50", "<1", "K.A", "88,80"], measured, ";"))) == ["2.5 mg", "<1"]


def test_letter_case_is_evened_out_but_not_in_genotypes(study_of):
    assert values(study_of(column(["male", "MALE", "male", "Female"]))) == ["male", "male", "male", "Female"]
    assert values(study_of(column(["AA", "Aa", "aa", "aa"]))) == ["AA", "Aa", "aa", "aa"]


@given(
    st.lists(st.from_regex(r"[+-]?([0-9]{1,22}\.?[0-9]{0,22}|\.[0-9]{1,4})(e-?[0-9]0?)?", fullmatch=True), min_size=1)
)
def test_the_quick_spelling_of_numbers_is_the_plain_one(numbers):
    quick = tidy_all(pd.Series(numbers, dtype="str")).tolist()
    assert list(map(float, quick)) == pytest.approx(list(map(float, numbers)), rel=1e-15)
    assert quick == [tidy(number) for number in numbers]


FILES = {
    "t.csv": 'id,group,a,b,c,d\np,case,54,1,"said ""hi"" \\ 100%s.",7\nq,control,,0,,8\n',
    "t.json": {
        "a": {"LongName": "Age", "Units": "years"},
        "b": {"LongName": "Ever\nsmoked", "Levels": {"0": "no", "1": "yes"}},
        "c": {"LongName": 'Any "notes"?'},
        "d": {"LongName": "Age"},
    },
}


def test_the_three_formats_hold_the_same_values(study_of, monkeypatch):
    monkeypatch.setattr("interp.cohort.variables._CELLS_AT_ONCE", 1)
    assert texts(study_of(FILES)) == {
        "p": '- Age (a): 54 years\n- Ever smoked: yes\n- Any "notes"?: said "hi" \\ 100%s.\n- Age (d): 7',
        "q": "- Ever smoked: no\n- Age (d): 8",
    }
    assert texts(study_of(FILES, format="sentences")) == {
        "p": 'Age (a) is 54 years. The answer to "Ever smoked" is yes. The answer to "Any "notes"?" is said "hi" '
        "\\ 100%s. Age (d) is 7.",
        "q": 'The answer to "Ever smoked" is no. Age (d) is 8.',
    }
    for listed, text in zip(
        texts(study_of(FILES)).values(), texts(study_of(FILES, format="JSON")).values(), strict=True
    ):
        assert list(json.loads(text).items()) == re.findall(r"- (.*): (.*)", listed)


def test_the_format_can_be_chosen_for_one_command(run):
    _, out, _ = run("records", "study.toml", "--format", "json", "--limit", 2)
    assert [list(json.loads(json.loads(line)["text"])) for line in out.splitlines()] == [["age"], ["age"]]
    assert "choose from list, sentences, json" in run("records", "study.toml", "--format", "xml")[2]


@pytest.fixture
def folders(tmp_path_factory):
    def load(files, **keys):
        keys = {"tables": None, "id": None, "label": None, "records": "r"} | keys
        files = {f"r/{name}": text for name, text in files.items()}
        return interp.load_study(write_study(tmp_path_factory.mktemp("study"), files, **keys))

    return load


def test_ready_made_records_stay_as_they_were_written(folders):
    study = folders(
        {
            "Case/0042.txt": "Größe: 181 \r\n\r\nNo complaints.\r\n".encode("cp1252"),
            "Case/._0042.txt": b"\0",
            "Case/0044.txt": " \n",
            "control/0043.TXT": "Größe: 170".encode("utf-16"),
            "control/scan.png": b"\0",
            "bipolar/0045.txt": "Größe: 160",
        }
    )
    assert records(study) == [
        {"subject": "0042", "label": 1, "text": "Größe: 181\n\nNo complaints."},
        {"subject": "0043", "label": 0, "text": "Größe: 170"},
    ]
    assert study.cohort.dropped == {"another label": 1, "empty record": 1}


@pytest.mark.parametrize(
    "files, message",
    [
        ({"control/0042.txt": "b"}, "a record with the same id"),
        ({"controls/0043.txt": "b"}, "no folder 'control'. Did you mean 'controls'"),
        ({"control/0043.md": "b"}, "negative class is empty"),
        ({"control/0043.txt": b"\0\0\0"}, "file 1, in order of name, of .*control is not text"),
    ],
)
def test_a_fault_in_ready_made_records_names_no_id(folders, files, message):
    with pytest.raises(InterpError, match=message) as caught:
        folders({"case/0042.txt": "a"} | files)
    assert "004" not in str(caught.value)


@pytest.mark.parametrize("between", ["\n", " "])
def test_ready_made_records_are_checked_for_leaks(folders, between):
    files = {
        f"{group}/S{n:03d}.txt": between.join([f"Subject: S{n:03d}.", f"Age: {30 + n // 2}.", f"Group: {group}."])
        + f"\nIll for {n % 7} years." * (n % 2)
        for n, group in enumerate(("control", "case") * 15)
    }
    with pytest.raises(
        InterpError, match=r"'Subject' holds the id; 'Group' separates.*'Ill for # years.' is filled in"
    ):
        folders(files)
    study = folders(files, exclude=["subject", "Group", "Ill for # years."])
    assert texts(study) == {f"S{n:03d}": f"Age: {30 + n // 2}." for n in range(30)}
    files["case/S001.txt"] += "\nS001 came late."
    with pytest.raises(InterpError, match=r"id: 'other text' holds the id\."):
        folders(files, exclude=["Subject", "Group"], keep=["Ill for # years."])
    assert texts(folders(files, exclude=["Subject", "Group", "other text"], keep=["Ill for # years."]))["S001"] == (
        "Age: 30.\nIll for 1 years."
    )


@pytest.mark.parametrize(
    "template, leak, left",
    [
        ('{{"Age": "{age} years", "Group": "{group}", "BMI": 27}}', "Group", '{{"Age": "{age} years", "BMI": 27}}'),
        ("Age: {age}, Group: {group}, BMI: 27", "Group", "Age: {age}, BMI: 27"),
        ("Age: {age}\nNo. of group: {group}", "No. of group", "Age: {age}"),
        ("Age: {age}\n2. Group: see ref. Then {group}.\n\nBMI: 27", "2. Group", "Age: {age}\n\nBMI: 27"),
        ("- Age: {age}\n- Group: ICD: {group}", "Group: ICD", "- Age: {age}"),
        ("Aged {age} with a CDR of {ill}. Lives alone.", "Aged # with a CDR of #. [2]", "Lives alone."),
    ],
)
def test_a_leak_is_found_and_removed_in_any_layout(folders, template, leak, left):
    facts = {f"S{n:03d}": {"age": 30 + n // 2, "ill": n % 2, "group": ("control", "case")[n % 2]} for n in range(40)}
    files = {f"{own['group']}/{subject}.txt": template.format(**own) for subject, own in facts.items()}
    with pytest.raises(InterpError, match=re.escape(f"id: {leak!r} separates")):
        folders(files)
    study = folders(files, exclude=[leak.partition(":")[0]])
    assert texts(study) == {subject: left.format(**own) for subject, own in facts.items()}


def test_a_stock_sentence_predicts_by_being_there(folders):
    smokes = {n: n % 2 if n < 32 else 1 - n % 2 for n in range(40)}
    files = {f"{('control', 'case')[n % 2]}/S{n:03d}.txt": f"Smoker is {('no', 'yes')[smokes[n]]}." for n in smokes}
    table = interp.describe_cohort(folders(files)).to_frame()
    assert table["kind"].tolist() == ["flag"] * 2 and table["auroc"].tolist() == pytest.approx([0.8, 0.8])


def test_a_word_among_numbers_leaves_them_numbers(study_of):
    study = study_of(column(["99,0", "70,50", "<60", "9,5", "100"], {"Missing": [99]}, ";"))
    assert values(study) == ["70.5", "<60", "9.5", "100"]
    assert study.cohort.variables[0].texts.tolist() == ["9.5", "70.5", "100", "<60"]
    with pytest.raises(InterpError, match="the value 999 is far"):
        study_of(column([999, 70.5, "n.d.", 80.25]))


@pytest.mark.parametrize(
    "cells",
    [["1,2", "1,2,4", "3"], ["10.2020", "03.2019"], ["3e4", "3e3"], ["5 mg", "5 Mg"], ["296.20", "300.00", "V62.8"]],
)
def test_what_only_looks_like_numbers_stays_as_written(study_of, cells):
    assert values(study_of(column(cells, delimiter=";"))) == cells


def test_decimal_commas_beside_a_column_with_points(study_of):
    def table(n):
        return {
            "t.csv": "id;group;dose;x\n"
            + "".join(f"p{i:02d};{('case', 'control')[i % 2]};0.5;1{i},58\n" for i in range(n))
        }

    assert values(study_of(table(30), variables=["x"]))[1] == "11.58"
    with pytest.raises(InterpError, match="the comma or point may mark"):
        study_of(table(3))
    assert values(study_of(table(3), variables=["x"], decimal=","))[1] == "11.58"


def test_the_study_settles_what_a_point_means(study_of):
    files = column(["3.200", "2.950", "980"], {"Units": "g"}, ";")
    with pytest.raises(InterpError, match="Set decimal ="):
        study_of(files)
    assert values(study_of(files, decimal=",")) == ["3200 g", "2950 g", "980 g"]
    assert values(study_of(files, decimal=".")) == ["3.2 g", "2.95 g", "980 g"]


def test_a_codebook_entry_keeps_what_it_does_not_replace(study_of):
    files = column([70, 80, 99], {"Units": "bpm", "Missing": [99]}) | {"c.json": {"x": {"LongName": "Pulse"}}}
    assert values(study_of(files, codebook="c.json")) == ["- Pulse: 70 bpm", "- Pulse: 80 bpm"]
    files["c.json"] = {"x": {"Units": "n/a", "Missing": []}}
    assert values(study_of(files, codebook="c.json")) == ["70", "80", "99"]
