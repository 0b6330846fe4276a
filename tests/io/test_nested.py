"""JSON and JSON Lines in the shapes that programs save them in. All tables are invented."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interp import InterpError
from interp.io.nested import read_json
from tests.support.cohorts import records

ROWS = [
    {"id": "0042", "group": "case", "bmi": 26.7, "town": "Köln"},
    {"id": "0043", "group": "control", "bmi": 19, "town": None},
]
CSV = "id,group,bmi,town\n0042,case,26.7,Köln\n0043,control,19,\n"
FRAME = pd.DataFrame(ROWS)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3))


@pytest.mark.parametrize(
    "name, content",
    [
        ("t.json", json.dumps(ROWS, indent=2)),
        ("t.JSON", json.dumps(ROWS, ensure_ascii=False).encode("utf-8-sig")),
        ("t.json", json.dumps(ROWS, ensure_ascii=False).encode("utf-16")),
        ("t.json", json.dumps({"version": 1, "tags": ["a"], "data": ROWS})),
        ("t.json", json.dumps({row["id"]: {key: row[key] for key in row if key != "id"} for row in ROWS})),
        ("t.json", FRAME.to_json()),
        ("t.json", FRAME.to_json(orient="table", index=False)),
        ("t.json", FRAME.to_json(orient="records", lines=True)),
        ("t.jsonl", FRAME.to_json(orient="records", lines=True)),
        ("t.jsonl", json.dumps(ROWS, indent=2)),
        ("t.jsonl", "\r".join(map(json.dumps, ROWS))),
        ("t.ndjson", "\r\n\r\n".join(json.dumps({k: v for k, v in row.items() if v}) for row in ROWS)),
    ],
)
def test_every_shape_gives_the_records_of_a_csv_file(study_of, name, content):
    assert records(study_of({name: content}, tables=[name])) == records(study_of({"t.csv": CSV}))


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("t.json", json.dumps(ROWS, indent=1)[:-20], r"t.json, line \d+: not valid JSON"),
        ("t.json", "[1, 2]", "holds no table"),
        ("t.jsonl", "", "t.jsonl, line 1: not valid JSON"),
        ("t.json", "[]", "holds no table"),
        ("t.json", json.dumps({"train": ROWS, "test": ROWS}), "holds no table"),
        ("t.json", "[" * 100_000, "nested too deeply"),
        ("t.json", json.dumps([*ROWS, ROWS[0]]), "t.json, row 3, column 'id': duplicate"),
        ("t.jsonl", json.dumps(ROWS[0]) + "\n\n" + json.dumps(ROWS[1])[:-1], "line 3: not valid JSON"),
        ("t.jsonl", json.dumps(ROWS[0]) + "\n7", "line 2: each line must be one whole object"),
        ("t.jsonl", "\n\n".join(map(json.dumps, [*ROWS, ROWS[0]])), "line 5, column 'id': duplicate"),
    ],
)
def test_a_bad_file_names_its_cause_and_no_patient(study_of, name, content, message):
    with pytest.raises(InterpError, match=message) as caught:
        study_of({name: content}, tables=[name])
    assert "0042" not in str(caught.value)


def test_records_become_columns_and_lists_text():
    rows = [{"a": {"b": ["One.", "Two."], "c": {"d": 1}}, "tags": ["x", "y"]}, {"a": None, "tags": []}]
    cells = read_json(json.dumps(rows), "t").cells
    assert cells.iloc[0].to_dict() == {"a.b": "One.\nTwo.", "a.c.d": "1", "tags": "x; y"}


@given(st.lists(st.text(st.characters(codec="utf-8")).map("a{}z".format), min_size=1, max_size=5))
def test_text_stays_as_it_is(texts):
    rows = [json.dumps({"text": text}, ensure_ascii=False) for text in texts]
    assert read_json("\n".join(rows * 2), "t").cells["text"].tolist() == texts * 2
    assert read_json(f"[{','.join(rows)}]", "t").cells["text"].tolist() == texts


@given(VALUES | st.lists(st.dictionaries(st.text(), VALUES, max_size=3), max_size=3))
def test_any_json_is_a_table_of_text_or_is_refused(content):
    try:
        cells = read_json(json.dumps(content), "t").cells
    except InterpError as error:
        assert str(error).startswith("t")
    else:
        assert all(isinstance(cell, str) for cell in cells.to_numpy().flat)
