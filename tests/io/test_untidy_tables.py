"""Tables with no header, stray quotes or question marks are read rightly or refused. All tables are invented."""

import csv
import io

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp import InterpError
from interp.io.delimited import parse_table
from tests.support.cohorts import texts

HEADLESS = {
    "names first": lambda n: [f"Secret {'abcdefgh'[n]}", ("control", "case")[n % 2], 30 + n, "secretion"],
    "a value twice": lambda n: [f"secret{n}", "case", "secretion", "secretion"],
    "a value that is an id's name": lambda n: [f"Secret {'abcdefgh'[n]}", ("patient", "control")[n > 0], 30 + n, 1],
    "ids near the column's name": lambda n: [f"subject_{n}", ("control", "case")[n % 2], 30 + n],
    "nothing repeats": lambda n: [f"Secret {'abcdefgh'[n]}", f"secret note {'abcdefgh'[n]}"],
    "rare values first": lambda n: [f"Secret {'abcdefgh'[n]}", "case", *(["rare", "secret"] if n == 0 else ["x", n])],
    "words only": lambda n: [f"Secret {'abcdefgh'[n]}", ("control", "case")[n % 2], *["x" if n else "secret"] * 3],
    "words only, all rare": lambda n: [f"Secret {'abcdefgh'[n]}", *(["control", "x"] if n else ["case", "secret"])],
    "words above doses": lambda n: [f"Secret {'abcdefgh'[n]}", *([f"x {n} mg", n] if n else ["secret", "unknown"])],
    "a gap in the first row": lambda n: [f"Secret {'abcdefgh'[n]}", ("control", "case")[n % 2], 30 + n if n else "?"],
}


def write(path, rows):
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize("form", HEADLESS)
def test_a_table_with_no_header_is_refused_without_its_values(tmp_path, form, name):
    rows = [HEADLESS[form](n) for n in range(8)]
    path = write(tmp_path / name, rows)
    for options in ({}, {"label": "group"}, {"label": "case"}, {"id": "subject_id"}, {"id": "patient"}):
        with pytest.raises(InterpError, match=r"no header|has no column") as caught:
            interp.draft_study(path, tmp_path, **options)
        said = str(caught.value).replace(str(path), "").lower()
        assert not any(value in said for value in ("secret", "subject_0", "case", "control", "30"))
    assert list(tmp_path.iterdir()) == [path]


def test_a_class_that_is_given_as_the_id_makes_no_header(tmp_path, study_of):
    path = write(tmp_path / "t.csv", [HEADLESS["words only"](n) for n in range(8)])
    with pytest.raises(InterpError, match=r"line 1: .* no header"):
        study_of({"t.csv": path.read_text()}, id="control")


@pytest.mark.parametrize(
    "header, row",
    [
        ("id,group,2019,2020,2021", "{letter},{group},{n},{n},{n}"),
        ("code,group,smoker,diabetic", "p{n},{group},smoker,diabetic"),
        ("V1,group,V3", "{n},{group},7{n}"),
        ("pseudonym,group,1,2,3,4", "{letter},{group},{n},{n},{n},{n}"),
        ("pseudonym,group,note", "{letter},{group},{letter}{letter}"),
    ],
)
def test_a_header_that_resembles_its_values_is_still_one(tmp_path, header, row):
    rows = [row.format(n=n, letter="abcdef"[n], group=("control", "case")[n % 2]) for n in range(6)]
    (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
    draft = interp.draft_study(tmp_path / "t.csv", tmp_path, id={"c": "code", "V": "V1"}.get(header[0]))
    assert interp.load_study(draft.files[0]).cohort.patients["label"].tolist() == [0, 1] * 3


@pytest.mark.parametrize("visits", [1, 3])
@pytest.mark.parametrize("names, cells", [("arm,1,2,3,4", "x,0,1,2,3"), ("arm,town", "x,y")])
def test_a_header_that_nothing_else_confirms_is_read_with_its_key(names, cells, visits):
    text = f"pseudonym,{names}\n" + "".join(f"{letter},{cells}\n" for letter in "abcd" * visits)
    with pytest.raises(InterpError, match="--id"):
        parse_table(text, "t", None)
    assert parse_table(text, "t", "pseudonym").cells["pseudonym"].tolist() == list("abcd" * visits)


def test_a_real_header_still_gives_a_hint(study_of):
    with pytest.raises(InterpError, match="Did you mean 'code'"):
        study_of({"t.csv": "code,group,age\na,case,30\nb,control,31\n"}, id="cod")


@given(
    st.integers(2, 5),
    st.integers(0, 4),
    st.lists(st.integers(0, 7), min_size=2, max_size=2, unique=True).map(sorted),
    st.sampled_from([",", ";", "\t", "|", ", "]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_two_stray_quotes_never_swallow_rows(width, column, strays, delimiter, end):
    rows = [[f"p{n}", *(f"v {n}" for _ in range(1, width))] for n in range(8)]
    (opens, closes), column = strays, column % width
    rows[opens][column] = '"' + rows[opens][column]
    rows[closes][column] += '"'
    text = "".join(delimiter.join(row) + end for row in [["id", *"abcd"[: width - 1]], *rows])
    with pytest.raises(InterpError, match=f"line {1 + (opens + 1) * end.count(chr(10))}: the quotes") as caught:
        parse_table(text, "t", "id")
    assert "v " not in str(caught.value)


def test_nor_do_stray_quotes_in_different_columns():
    with pytest.raises(InterpError, match="line 2: the quotes"):
        parse_table('id,height,note\np1,60,"tired\np2,65,\np3,70",\n', "t", "id")


@given(
    st.lists(
        st.lists(st.sampled_from(["tired", "sad; slow", 'said "no"', "70 kg"]), max_size=6), min_size=2, max_size=4
    ),
    st.integers(1, 3),
    st.sampled_from(",;"),
    st.sampled_from(["id", None]),
)
def test_a_note_of_several_lines_is_one_cell(lines, column, delimiter, key):
    note = "x" + "\n".join(", ".join(phrases) for phrases in lines) + "x"
    rows = [["id", "a", "b", "c"], ["p1", "1", "2", "3"], ["p2", "4", "5", "6"]]
    rows[1][column] = note
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    assert parse_table(text.getvalue(), "t", key).cells.to_numpy().tolist() == rows[1:]


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("columns", ["id,group,note", "id,age,note", "name,group,note", "id,note,group,age"])
@pytest.mark.parametrize(
    "note", ["Medication:\nsertraline,ramipril,metformin", "Labs:\nWBC 7,200, platelets 250,000\nPlan.", "a,b,c\nd,e,f"]
)
def test_a_note_whose_lines_are_as_wide_as_rows_but_unlike_them_is_one_cell(note, columns, delimiter):
    cells = {"id": [f"p{n}" for n in range(6)], "name": list("uvwxyz"), "group": ["case", "control"] * 3}
    cells |= {"age": list("456789"), "note": [note.replace(",", delimiter), *"ghijk"]}
    table = pd.DataFrame(cells)[columns.split(",")]
    read = parse_table(table.to_csv(index=False, sep=delimiter), "t", table.columns[0])
    assert read.cells.to_numpy().tolist() == table.to_numpy().tolist()


@pytest.mark.parametrize("swallowed", ["p99,case,south", "p99,other,north", "odd,case,south"])
def test_a_swallowed_row_is_found_among_rows_far_down_and_with_a_rare_value(swallowed):
    rows = [f"p{n},{'control,north' if n < 60 else 'case,south'},x" for n in range(70)]
    with pytest.raises(InterpError, match="line 72: the quotes"):
        parse_table("\n".join(["id,group,site,note", *rows, 'p98,case,south,"low', f'{swallowed},70"']), "t", "id")


@pytest.mark.parametrize("mark", ["?", " ?? ", "N.A.", "k.A.", "\\N", "(null)", "<Missing>"])
def test_a_question_mark_and_its_kin_are_missing(study_of, mark):
    table = f"id,group,age,pulse\na,case,30,{mark}\nb,control,31,70\nc,{mark},32,80\n"
    study = study_of({"t.csv": table})
    assert texts(study) == {"a": "- age: 30", "b": "- age: 31\n- pulse: 70"}
    assert study.cohort.dropped == {"no label": 1}
    assert interp.describe_cohort(study).to_frame().set_index("variable").loc["pulse", "missing_positive"] == 1


@pytest.mark.parametrize("mark", ["?", "n.a.", "."])
def test_a_mark_that_the_codebook_lists_is_a_level(study_of, mark):
    table = f"id,group,age,test\na,case,30,{mark}\nb,control,31,\n"
    study = study_of({"t.csv": table, "t.json": {"test": {"Levels": {mark: "equivocal", "+": "positive"}}}})
    assert texts(study) == {"a": "- age: 30\n- test: equivocal", "b": "- age: 31"}


def test_what_may_be_an_answer_stays(study_of):
    study = study_of({"t.csv": "id,group,x\na,case,-\nb,control,none\nc,case,migraine?\n"})
    assert list(texts(study).values()) == ["- x: -", "- x: none", "- x: migraine?"]
