"""From users' files to records. All tables here are invented."""

import csv
import io
import json

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import interp
from interp import InterpError
from interp.io import files
from interp.io.delimited import parse_table
from interp.prompts.paired import sample_units
from tests.support.cohorts import records

STUDY = """
[cohort]
tables = ["people.csv", "body.tsv"]
id = "id"
label = "group"
positive = ["case"]
negative = [0]
[task]
positive = "Ill"
negative = "Well"
"""
PEOPLE = "id,group,sex,pulse,town\n0042,case,1,88,Köln\n0043,0,2,999,Zürich\n0044,other,1,70,Ulm\n0045,,2,71,Ulm\n"
BODY = "id\tbmi\n0043\t26.7\n0042\tn/a\n"
SIDECAR = {
    "sex": {"Description": "Sex", "Levels": {"1": "male", "2": "female"}},
    "pulse": {"Description": "Pulse", "Units": "per minute", "Missing": [999]},
}
EXPECTED = [
    {"subject": "0042", "label": 1, "text": "- Sex: male\n- Pulse: 88 per minute\n- town: Köln"},
    {"subject": "0043", "label": 0, "text": "- Sex: female\n- town: Zürich\n- bmi: 26.7"},
]


@pytest.fixture
def load(tmp_path):
    def load(study=STUDY, people=PEOPLE, body=BODY, encoding="utf-8"):
        contents = {"study.toml": study, "people.csv": people, "body.tsv": body, "people.json": json.dumps(SIDECAR)}
        for name, text in contents.items():
            (tmp_path / name).write_text(text, encoding=encoding, newline="")
        return interp.load_study(tmp_path / "study.toml")

    return load


def test_tables_are_joined_and_decoded(load):
    study = load()
    assert records(study) == EXPECTED
    assert study.cohort.dropped == {"no label": 1, "another label": 1}


@pytest.mark.parametrize(
    "saved",
    [
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"encoding": "cp1252"},
        {"people": PEOPLE.replace("\n", "\r\n")},
        {"people": PEOPLE.replace(",", ";"), "body": BODY.replace("\t", ";").replace(".", ",")},
        {"people": "Cohort export,,,,\n\n" + PEOPLE.replace("\n", "\n,,,,\n\n")},
        {"people": PEOPLE.replace(",", " , ")},
        {"people": PEOPLE.replace("case", "\uff43ase.")},
        {"people": PEOPLE.replace("id,group,sex", "ID,Group,SEX").replace("case", "CASE")},
        {"people": PEOPLE.replace(",1,", ",1.0,").replace(",0,", ",0.0,").replace("999", "999.00")},
        {"people": "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(PEOPLE.splitlines()))},
        {"body": "id\tbmi\tsex\n0042\t#N/A\t\n0043\t26.70\t\n"},
    ],
    ids=lambda saved: next(iter(saved)),
)
def test_a_file_as_people_save_it_gives_the_same_records(load, saved):
    assert records(load(**saved)) == EXPECTED


cells = st.text(st.sampled_from("ab1 ,;\t\"'\né"), max_size=6).map(lambda text: f"x{text}x")


@given(st.lists(st.lists(cells, min_size=3, max_size=3), max_size=5), st.sampled_from(",;\t|"))
def test_any_cell_survives_any_delimiter(rows, delimiter):
    # Such a cell may be taken for rows between stray quotes.
    assume(not any(delimiter in cell and "\n" in cell for row in rows for cell in row))
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["a", "id", "b"], *rows])
    assert parse_table(text.getvalue(), "table", "id").cells.to_numpy().tolist() == rows


@given(
    st.text(st.sampled_from("ab ,\näöüéßñµ°≥ε€\u2019"), min_size=1, max_size=40),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_text_is_decoded_as_it_was_written(tmp_path_factory, text, encoding):
    path, text = tmp_path_factory.mktemp("text") / "file", f"id,note\n1,{text} x\n"
    text = text.encode(encoding, errors="ignore").decode(encoding)
    path.write_bytes(text.encode(encoding))
    # Some Windows-1252 pairs, such as "ß°", are also valid UTF-8, and are then read as that.
    alike = path.read_bytes().decode("utf-8", errors="replace")
    assert files.read_text(path) == (text if "\ufffd" in alike else alike)


@pytest.mark.parametrize(
    "values, read", [(("1,234", "2,5"), "1.234"), (("1,234", "2.5"), "1234"), (("1.234,5", "2"), "1234.5")]
)
def test_other_values_settle_what_a_comma_means(load, values, read):
    study = load(body=f"id\tbmi\n0042\t{values[0]}\n0043\t{values[1]}\n")
    assert records(study)[0]["text"].endswith(f"bmi: {read}")


@pytest.mark.parametrize(
    "body, first",
    [
        ("id;v;w\n0042;1.450.300;1\n0043;980.100;2\n", "1450300"),
        ("id;v;w\n0042;1\u202f450,5;1\n0043;980;2\n", "1450.5"),
        ("id;v;w\n0042;1.450;26,5\n0043;980;2\n", None),
        ("id;v;w\n0042;1,450;26,5\n0043;980;2\n", "1.45"),
        ("id;v;w\n0042;1.450;26\n0043;980;2\n", None),
        ("id;v;w\n0042;1.450;26.5\n0043;980;2\n", "1.45"),
        ("id;v;w\n0042;1,450;26.5\n0043;980;2\n", None),
        ("id,v,w\n0042,1.450,26\n0043,980,2\n", "1.45"),
        ('id,v,w\n0042,"45,000","1,2"\n0043,"120,500",2\n', None),
        ('id,v,w\n0042,"45,000",26.5\n0043,"120,500",2\n', "45000"),
        ('id,v,w\n0042,"3,4",26.5\n0043,"3,3",2\n', "3,4"),
        ('id,v,w\n0042,"3,4",26\n0043,"3,3",2\n', None),
        ("id,v,w\n0042,296.20,1\n0043,V62.8,2\n", "296.20"),
        ("id,v,w\n0042,5.4e-79,1\n0043,1,2\n", "5.4e-79"),
    ],
)
def test_a_number_is_read_rightly_or_refused(load, body, first):
    if first is None:
        with pytest.raises(InterpError, match="column 'v': the comma or point"):
            load(body=body)
    else:
        assert f"- v: {first}\n" in records(load(body=body))[0]["text"]


def test_codes_are_not_numbers(load, tmp_path):
    (tmp_path / "body.json").write_text('{"region": {"Levels": {"NA": "North America", "EU": "Europe"}}}')
    people = PEOPLE.replace("case", "296.20").replace("other", "296.2")
    study = load(STUDY.replace('"case"', '"296.20"'), people, "id\tregion\n0042\tNA\n")
    assert [row["subject"] for row in records(study)] == ["0042", "0043"]
    assert records(study)[0]["text"].endswith("region: North America")


def test_a_misspelt_codebook_key_is_refused(load, tmp_path):
    (tmp_path / "body.json").write_text('{"bmi": {"Mising": [-99], "TermURL": "x"}}')
    with pytest.raises(InterpError, match=r"unknown key 'Mising'. Did you mean 'Missing'"):
        load()


@pytest.mark.parametrize("code", [9, 99, -99])
def test_an_undeclared_missing_code_is_not_summed_into_a_label(load, tmp_path, code):
    study = STUDY.replace('"group"\npositive = ["case"]\nnegative = [0]', '{sum = ["a"], at_least = 2}')
    body = f"id\ta\n0042\t3\n0043\t0\n0044\t{code}\n"
    with pytest.raises(InterpError, match=r"line 4, column 'a': the value .* looks like a code"):
        load(study, body=body)
    (tmp_path / "body.json").write_text(json.dumps({"a": {"Missing": [code]}}))
    assert [row["label"] for row in records(load(study, body=body))] == [1, 0]


def test_a_label_from_a_sum_needs_every_item_and_hides_them(load):
    study = STUDY.replace(
        'label = "group"\npositive = ["case"]\nnegative = [0]', 'label = {sum = ["a", "b"], at_least = 0.8}'
    )
    body = "id\ta\tb\n0042\t0.1\t0.7\n0043\t0.1\t0.6\n0044\t5\t\n"
    loaded = load(study, body=body)
    assert [(row["subject"], row["label"]) for row in records(loaded)] == [("0042", 1), ("0043", 0)]
    assert not loaded.cohort.patients["text"].str.contains("- [ab]:").any()
    assert [row["label"] for row in records(load(study.replace("at_least", "below"), body=body))] == [0, 1]


def in_cohort(line):
    return {"study": STUDY.replace("[task]", line + "\n[task]")}


@pytest.mark.parametrize(
    "change, message",
    [
        (in_cohort('exclud = ["sex"]'), "unknown key 'exclud'. Did you mean 'exclude'"),
        (in_cohort('exclude = ["puls"]'), "Unknown column 'puls' under exclude.*Did you mean 'pulse'"),
        (in_cohort('variables = ["sex", "Group"]'), "'Group' is the id or defines the label"),
        (in_cohort("[cohorts]"), "unknown key 'cohorts'"),
        (in_cohort("= 1"), "not valid TOML"),
        ({"study": "format_version = 2\n" + STUDY}, "format_version 2"),
        ({"study": STUDY.replace('id = "id"', "")}, "id is missing"),
        ({"study": STUDY.replace('id = "id"', 'id = "ids"')}, "has no column 'ids'"),
        ({"study": STUDY.replace('"group"', '"grp"')}, "Unknown column 'grp' under label"),
        ({"study": STUDY.replace('"group"', '{sum = ["sex"], atleast = 2}')}, "unknown key 'atleast'"),
        ({"study": STUDY.replace('"Well"', '"ill"')}, "identical"),
        ({"study": STUDY.replace("[0]", '["Case"]')}, "identical"),
        ({"study": STUDY.replace('"case"', '"depr"')}, "positive class is empty"),
        ({"study": STUDY.replace("body.tsv", "gone.tsv")}, "Cannot read .*gone.tsv"),
        ({"people": PEOPLE.replace("case,1", "case,3")}, "people.csv, line 2, column 'sex': the codebook lacks"),
        (
            {"people": PEOPLE + "0042,0,1,60,Ulm\n"},
            "line 6, column 'id': duplicate id, and the study names no visit column",
        ),
        ({"people": PEOPLE + "0046,0,1"}, "line 6: 3 cells, where the header has 5"),
        ({"people": PEOPLE.replace("Köln", '"Köln')}, "line 2: the quotes do not pair up"),
        ({"people": PEOPLE.replace("town", "Sex")}, "two columns named 'Sex'"),
        ({"body": 'id\tbmi\n0042\t"\n0043\t"\n'}, "line 2: the quotes do not pair up"),
        ({"body": "id\tbmi\n52\t20\n53\t21\n"}, "no 'id' in common"),
        ({"body": "id\tbmi\n42\t20\n0043\t21\n"}, "different leading zeros"),
        ({"body": "id\tbmi\n0042\t1,234\n"}, "line 2, column 'bmi': the comma or point may mark decimals"),
        ({"body": "id\ttown\n0042\tBonn\n"}, "body.tsv, line 2, column 'town': .*people.csv, line 2 has another value"),
    ],
)
def test_bad_input_names_its_cause_and_no_patient(load, change, message):
    with pytest.raises(InterpError, match=message) as caught:
        load(**change)
    said = str(caught.value)
    assert "\n" not in said and "0042" not in said and "Köln" not in said


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(InterpError, match="limit of 200 MB"):
        files.read_text(tmp_path / "big.csv")


def test_a_study_can_replace_every_part_of_the_prompt(load, tmp_path):
    study = load(
        STUDY
        + """
[prompt]
system = "Sys."
instruction = 'Pick {positive} or {negative}, as {"category": ...}.'
heading = "Data:"
[conditions.C1]
preamble = "Base."
[conditions.scan]
preamble = "Scan."
text = "Volumes."
image = "{subject}.png"
""",
        people=PEOPLE.replace("Köln", "{positive}"),
    )
    (tmp_path / "0042.png").touch()
    prompts = study.prompts(study.patients(), study.condition("scan"))
    first = next(prompts)
    record = EXPECTED[0]["text"].replace("Köln", "{positive}")
    assert first.user == f'Scan.\nPick Ill or Well, as {{"category": ...}}.\n\nData:\n{record}\n\nVolumes.'
    assert (first.system, first.images) == ("Sys.", (tmp_path / "0042.png",))
    assert study.condition("fmri").preamble == "Base. fMRI data is included."
    assert all(other.system == "Sys." and "C1" not in other.conditions for other in study.paraphrases)
    with pytest.raises(InterpError, match=r"no image at .*\{subject\}.png"):
        next(prompts)
    with pytest.raises(InterpError, match="would leave the folder"):
        next(study.prompts(study.patients().assign(subject="../x"), study.condition("scan")))


@given(st.integers(1, 40), st.integers(1, 40), st.integers(2, 90), st.sampled_from([0.3, 0.5, 0.8]), st.integers(0, 9))
def test_samples_are_balanced_nested_stratified_and_blind_to_row_order(cases, controls, limit, fit, seed):
    cohort = pd.DataFrame(
        {"subject": [f"s{i}" for i in range(cases + controls)], "label": [1] * cases + [0] * controls}
    )
    whole, sample = (
        sample_units(cohort, seed, fit),
        sample_units(cohort[::-1].reset_index(drop=True), seed, fit, limit),
    )
    assert len(sample) == min(limit, len(cohort))
    assert sample["label"].value_counts().min() == min(limit // 2, cases, controls)
    assert len(sample.merge(whole)) == len(sample) == len(sample.merge(sample_units(cohort, seed, fit, limit + 3)))
    assert all(abs(part["fitting"].sum() - fit * len(part)) < 1 for _, part in sample.groupby("label"))


def test_the_seed_changes_the_sample(demo):
    first, second = (set(sample_units(demo.cohort.patients, seed, 0.5, 10)["subject"]) for seed in (0, 1))
    assert first != second


def test_nhanes_matches_a_direct_computation(real_data):
    folder = real_data / "nhanes"
    patients = interp.load_study("nhanes-depression", folder).cohort.patients.set_index("subject")
    items = pd.read_csv(folder / "DPQ_H.csv", index_col="SEQN").iloc[:, :9]
    labels = (items[(items <= 3).all(axis=1)].sum(axis=1) >= 10).astype(int).rename(str)
    assert (len(patients), patients["label"].sum()) == (5372, 511)
    assert patients["label"].to_dict() == labels.to_dict()
    sleep = pd.read_csv(folder / "SLQ_H.csv", index_col="SEQN")["SLD010H"].rename(str)[patients.index]
    written = patients["text"].str.extract(r"workday nights: (\d+) hours")[0].astype(float)
    assert written.equals(sleep.where(sleep <= 12))
    assert not patients["text"].str.contains("PHQ|DPQ|SEQN").any()


def test_a_bids_table_is_read_with_its_sidecar(real_data, tmp_path):
    (tmp_path / "study.toml").write_text(
        '[cohort]\ntables = ["participants.tsv"]\nid = "participant_id"\nlabel = "group"\npositive = ["depr"]\n'
        'negative = ["control"]\nexclude = ["ICD-10", "MADRS", "HADS-anx", "HADS-depr", "Edinburgh"]\n'
        '[task]\npositive = "Major Depressive Disorder"\nnegative = "Control"\n'
    )
    patients = interp.load_study(tmp_path / "study.toml", real_data / "ds002748").cohort.patients
    assert patients["label"].value_counts().to_dict() == {1: 51, 0: 21}
    assert patients["text"].str.contains("Sex of the participant: (?:fe)?male").all()
