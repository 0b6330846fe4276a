"""What `interp init` keeps out of a draft, and what it writes out. All values are artificial."""

import subprocess
import sys
import tomllib

import pandas as pd
import pyreadstat
import pytest

import interp
from interp.cohort.guessing import identifier_kind
from interp.prompts.wording import DEFAULT
from tests.support.cohorts import texts


def table(n=12):
    rows = [
        {
            "id": f"u{at:02}",
            "group": ("control", "case")[at % 2],
            "Full Name": f"Secret {'abcdefghijkl'[at]}",
            "DOB": f"0{1 + at % 9}/02/1950",  # ambiguous, which would stop a study that read it
            "q7": f"secret{at}@example.invalid",
            "age": 40 + at // 2,
            "medication name": "placebo",
        }
        for at in range(n)
    ]
    return pd.DataFrame(rows)


def test_a_draft_excludes_identifiers_and_says_so(run, tmp_path):
    table().to_csv(tmp_path / "people.csv", index=False)
    status, _, said = run("init", "people.csv", "--out", "a.toml")
    assert status == 0 and "Excluded, as identifiers: 'Full Name', 'DOB', 'q7'." in said
    assert texts(interp.load_study("a.toml"))["u00"] == "- age: 40\n- medication name: placebo"
    written = (tmp_path / "a.toml").read_text() + (tmp_path / "a-codebook.json").read_text()
    assert '"DOB",  # identifies a person: a date of birth' in written and "ecret" not in written + said


def test_identifiers_are_excluded_before_the_classes_are_known(tmp_path):
    table().assign(group=["x", "y"] * 6).to_csv(tmp_path / "t.csv", index=False)
    drafted = tomllib.loads(interp.draft_study(tmp_path / "t.csv", tmp_path).files[0].read_text())["cohort"]
    assert (drafted["positive"], drafted["exclude"]) == ([], ["Full Name", "DOB", "q7"])


def test_an_identifier_is_found_by_its_label(tmp_path):
    frame = table()[["id", "group", "age", "Full Name"]].rename(columns={"Full Name": "v1"})
    pyreadstat.write_sav(frame, tmp_path / "t.sav", column_labels={"v1": "What is your name?"})
    assert texts(interp.load_study(interp.draft_study(tmp_path / "t.sav", tmp_path).files[0]))["u00"] == "- age: 40"


def test_identifiers_leave_ready_made_records(tmp_path):
    for _, row in table().iterrows():
        (folder := tmp_path / "records" / row["group"]).mkdir(parents=True, exist_ok=True)
        (folder / f"{row['id']}.txt").write_text(f"Name: {row['Full Name']}\nAge: {row['age']}")
    assert texts(interp.load_study(interp.draft_study(tmp_path / "records", tmp_path).files[0]))["u00"] == "Age: 40"


IDENTIFIERS = {
    "a name": "name|Patient Name|PatientName|pt_name|first_name|LASTNAME|Surname|fname|Initials|Vorname|Mother's name"
    "|emergency contact name|demo_last_name|Name (optional)|name_first|name_last|NameGiven|name_family|PTFIRSTNAME",
    "a date of birth": "dob|D.O.B.|date_of_birth|BirthDate|Date of birth (dd/mm/yyyy)|pt_dob|BRTHDTC|Geburtsdatum"
    "|PTDOB",
    "an email address": "email|E-Mail|email_address|contact_email|email2",
    "a phone number": "phone|Phone #|Telephone|tel_no|home_phone|mobile number|Telefon|fax",
    "an address": "address|Address line 1|street|ZIP|zip_code|Postcode|Straße|ip_address|address_street|street_addr",
    "a personal number": "MRN|medical_record_number|SSN|NHS No.|insurance_id|Policy Number|hospital number|patient_id"
    "|Versichertennummer|accession_no",
}
CLINICAL = (
    "age|medication name|drug_name|Diagnosis name|test name|birth_weight|birth year|age from dob|insurance|phone use"
    "|number of children|case|cell count|mobile|mobility|naming|street drugs|visit date|visit number|contact|patient"
    "|record|hospital|city|telangiectasia|emailing hours|first episode|family history|last visit|parent|number"
)


@pytest.mark.parametrize("kind, names", [*IDENTIFIERS.items(), (None, CLINICAL)])
def test_identifiers_by_name(kind, names):
    found = {name: identifier_kind([name], pd.Series(["xxxx", "1234"], dtype="str")) for name in names.split("|")}
    assert found == dict.fromkeys(found, kind)


@pytest.mark.parametrize(
    "name, values, kind",
    [
        ("note", ["tired", "write to x@example.invalid"], "an email address"),
        ("q1", ["000-00-0000"], "a personal number"),
        ("q1", ["(000) 555-0100"], "a phone number"),
        ("q1", ["+00 0000 000000"], "a phone number"),
        ("mobile", ["0000 000000"], "a phone number"),
        ("born", ["1900-01-01"], "a date of birth"),
        ("Patient", ["Aaaa Bbbb", "Cccc, Dddd"], "a name"),
        ("emergency_contact", ["Aaaa Bbbb"], "a name"),
        ("next_of_kin", ["Aaaa Bbbb"], "a name"),
        ("nhs", ["0000000000", "000 000 0000"], "a personal number"),
        ("emergency_contact", ["spouse", "friend"], None),
        ("nhs", ["120", "England"], None),
        ("born", ["1950", "abroad"], None),
        ("phone", ["Yes", "no"], None),
        ("seen", ["2020-01-31", "31-01-2020"], None),
        ("dose", ["10mg@8.am", "1-0-1", "120/80", "+1.25"], None),
    ],
)
def test_identifiers_by_value(name, values, kind):
    assert identifier_kind([name], pd.Series(values, dtype="str")) == kind


@pytest.mark.parametrize(
    "columns, excluded",
    [
        ({"first": "Aaaa", "last": "Bbbb"}, ["first", "last"]),
        ({"given": "Aaaa", "surname": "Bbbb"}, ["given", "surname"]),
        ({"first": "2020-01-31", "last": "2021-01-31"}, []),
        ({"first": "headache"}, []),
    ],
)
def test_a_part_of_a_name_is_known_by_its_neighbour(tmp_path, columns, excluded):
    table()[["id", "group", "age"]].assign(**columns).to_csv(tmp_path / "t.csv", index=False)
    drafted = tomllib.loads(interp.draft_study(tmp_path / "t.csv", tmp_path).files[0].read_text())
    assert drafted["cohort"]["exclude"] == excluded


def test_a_draft_shows_its_conditions_and_keeps_the_built_in_paraphrases(tmp_path, demo):
    table().to_csv(tmp_path / "t.csv", index=False)
    draft = interp.draft_study(tmp_path / "t.csv", tmp_path)
    path, cue = draft.files[0], DEFAULT.conditions["C2"].preamble
    shown = {name: {"preamble": DEFAULT.conditions[name].preamble} for name in ("C1", "C2")}
    assert tomllib.loads(path.read_text())["conditions"] == shown and any("brain MRI" in note for note in draft.notes)
    study = interp.load_study(path)
    assert (study.wording, study.paraphrases) == (demo.wording, demo.paraphrases)
    assert all("C2" in other.conditions for other in study.paraphrases)

    path.write_text(path.read_text().replace(cue, "A biopsy is included."))
    changed = interp.load_study(path)
    assert changed.condition("C2").preamble == "A biopsy is included."
    assert not any("C2" in other.conditions for other in changed.paraphrases)

    copy = interp.draft_study("oasis3", tmp_path / "copy.toml").files[0]
    assert tomllib.loads(copy.read_text())["conditions"] == shown


def test_drafting_and_loading_a_study_import_no_heavy_library():
    program = "import sys, interp, interp.io.results; interp.draft_study; interp.load_study(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "interp.mri.pipeline" in loaded
    assert not loaded & {"torch", "sklearn", "openpyxl", "matplotlib", "SimpleITK"}
    assert not loaded & {"scipy.stats", "scipy.ndimage", "scipy.special"}
