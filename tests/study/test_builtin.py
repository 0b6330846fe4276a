"""The built-in studies. The OASIS-3 and FOR2107 files are invented, in the shape that their users describe."""

import json
import tomllib
from datetime import date

import pandas as pd
import pyreadstat
import pytest

import interp
from interp import InterpError
from interp.study.loading import builtin_studies
from tests.support.cohorts import records

VISIT = "OASISID,OASIS_session_label,days_to_visit,age at visit,"
OASIS = {
    "demo/csv/OASIS3_demographics.csv": """OASISID,AgeatEntry,GENDER,race,HAND,APOE
OAS39001,70.1,2,White,R,34
OAS39002,66.0,1,Black,L,33
OAS39003,80.0,1,#N/A,B,
OAS39004,59.5,2,ASIAN,R,23
""",
    "UDSb4-Form_B4/resources/OASIS3_UDSb4_cdr.csv": VISIT + """MMSE,CDRSUM,CDRTOT,dx1
OAS39001,OAS39001_UDSb4_d0000,0,70.1,29,0,0,Cognitively normal
OAS39001,OAS39001_UDSb4_d1200,1200,73.4,24,2.5,0.5,AD Dementia
OAS39001,OAS39001_UDSb4_d0900,900,72.6,28,0,0,Cognitively normal
OAS39001,OAS39001_UDSb4_d1600,1600,74.5,,,,.
OAS39002,OAS39002_UDSb4_d-0002,-2,66.0,27,1,0.5,uncertain dementia
OAS39002,OAS39002_UDSb4_d0400,400,67.1,30,0,0.0,Cognitively normal
OAS39003,OAS39003_UDSb4_d0000,0,80.0,12,12,2,AD Dementia
OAS39004,OAS39004_UDSb4_d0000,0,59.5,,,#N/A,.
""",
    "a1/OASIS3_UDSa1_participant_demo.csv": VISIT + """LIVSIT,LIVSITUA,INDEPEND,RESIDENC,MARISTAT
OAS39001,OAS39001_UDSa1_d0000,0000,70.1,2,-4,1,1,1
OAS39001,OAS39001_UDSa1_d1200,1200,73.4,-4,1,2,9,2
OAS39001,OAS39001_UDSa1_d1600,1600,74.5,-4,6,4,4,2
OAS39002,OAS39002_UDSa1_d0400,0400,67.1,3,,1,2,5
""",
    "a2/OASIS3_UDSa2_cs_demo.csv": VISIT
    + """INSEX,INHISP,INHISPOR,INRACE,INRASEC,INRATER,INEDUC,INRELTO,INLIVWTH,INVISITS,INCALLS,INRELY
OAS39001,OAS39001_UDSa2_d1200,1200,73.4,1,1,3,1,5,50,16,2,0,3,1,0
OAS39002,OAS39002_UDSa2_d0400,0400,67.1,2,9,88,2,88,88,99,3,1,8,8,1
""",
    "a3/OASIS3_UDSa3.csv": VISIT + """TWIN,SIBS,KIDS
OAS39001,OAS39001_USDa3_d0000,0000,70.1,0,9,3
OAS39002,OAS39002_USDa3_d0400,0400,67.1,9,77,0
""",
    "a5/OASIS3_UDSa5_health_history.csv": VISIT
    + "HYPERTEN,HYPERCHO,DIABETES,B12DEF,THYROID,CVAFIB,CVCHF,CVANGIO,CVBYPASS,TOBAC100,SMOKYRS,ALCOHOL,TRAUMEXT,"
    + """TRAUMCHR,APNEA,INSOMN
OAS39001,OAS39001_UDSa5_d0900,0900,72.6,0,2,1,0,0,0,0,2,0,1,30,0,2,0,-4,-4
OAS39001,OAS39001_UDSa5_d1200,1200,73.4,1,9,-4,0,1,0,0,,0,1,99,0,-4,-4,1,0
OAS39002,OAS39002_UDSa5_d-0002,-0002,66.0,2,9,,,,,,,,0,88,,,,,
""",
    "OASIS3_UDSb1_physical_eval.csv": VISIT
    + """WEIGHT,HEIGHT,BPSYS,BPDIAS,HRATE,VISION,VISCORR,VISWCORR,HEARING,HEARAID,HEARWAID
OAS39001,OAS39001_UDSb1_d0900,0900,72.6,151,64.5,138,88,70,0,1,1,1,0,8
OAS39001,OAS39001_UDSb1_d1200,1200,73.4,999,88.8,888,999,88,0,1,0,0,1,1
OAS39001,OAS39001_UDSb1_d1600,1600,74.5,120,64,110,70,60,0,1,0,0,1,0
OAS39002,OAS39002_UDSb1_d0400,0400,67.1,888,70.0,#N/A,-4,999,9,0,8,,,
""",
    "OASIS3_UDSd1_diagnoses.csv": VISIT + "NORMCOG,DEMENTED\nOAS39001,OAS39001_UDSd1_d1200,1200,73.4,0,1\n",
}  # fmt: skip
OASIS_RECORDS = {
    ("OAS39001", 1): """
        - Sex: female
        - Race: White
        - Handedness: right
        - Is a twin: no
        - Full siblings: 9
        - Biological children: 3
        - Living situation: with a spouse or partner
        - Living situation in detail: alone
        - Independence: needs some help with complex activities
        - Residence: private home
        - Marital status: widowed
        - Informant's sex: male
        - Informant is Hispanic or Latino: yes
        - Informant's Hispanic origin: Cuban
        - Informant's race: White
        - Informant's second race: Asian
        - Informant's third race: other
        - Informant's education: 16 years
        - Informant's relationship: child
        - Informant lives with the patient: no
        - Informant's visits: weekly
        - Informant's telephone calls: daily
        - Informant's reliability is in doubt: no
        - Hypertension: recent or active
        - Hypercholesterolemia: remote or inactive
        - Diabetes: recent or active
        - Vitamin B12 deficiency: absent
        - Thyroid disease: recent or active
        - Atrial fibrillation: absent
        - Congestive heart failure: absent
        - Angioplasty, endarterectomy or stent: remote or inactive
        - Cardiac bypass: absent
        - Weight: 151 lb
        - Height: 64.5 inches
        - Systolic blood pressure: 138 mmHg
        - Diastolic blood pressure: 88 mmHg
        - Resting heart rate: 88 beats per minute
        - Has smoked more than 100 cigarettes: yes
        - Time as a smoker: 30 years
        - Alcohol abuse: absent
        - Brain injury with 5 or more minutes of unconsciousness: remote or inactive
        - Brain injury with a lasting deficit: absent
        - Sleep apnea: recent or active
        - Insomnia: absent
        - Normal vision without lenses: no
        - Usually wears corrective lenses: yes
        - Normal vision with lenses: no
        - Normal hearing without an aid: no
        - Usually wears a hearing aid: yes
        - Normal hearing with an aid: yes""",
    ("OAS39002", 0): """
        - Sex: male
        - Race: Black or African American
        - Handedness: left
        - Biological children: 0
        - Living situation: with a relative or friend
        - Independence: lives independently
        - Residence: retirement community
        - Marital status: never married
        - Informant's sex: female
        - Informant's race: Black or African American
        - Informant's relationship: sibling
        - Informant lives with the patient: yes
        - Informant's reliability is in doubt: yes
        - Hypertension: remote or inactive
        - Height: 70 inches
        - Has smoked more than 100 cigarettes: no
        - Usually wears corrective lenses: no""",
    ("OAS39003", 1): """
        - Sex: male
        - Handedness: both""",
}


def listed(expected):
    return [
        {"subject": subject, "label": label, "text": "\n".join(map(str.strip, text.strip().splitlines()))}
        for (subject, label), text in expected.items()
    ]


@pytest.fixture
def oasis(tmp_path):
    for name, text in OASIS.items():
        (tmp_path / "oasis" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "oasis" / name).write_text(text)
    return tmp_path / "oasis"


def test_oasis3_value_by_value(oasis):
    study = interp.load_study("oasis3", oasis)
    assert records(study) == listed(OASIS_RECORDS)
    assert (study.cohort.dropped, study.cohort.absent) == ({"no label": 1}, [])


def test_oasis3_says_what_a_download_lacks(oasis, caplog):
    (oasis / "a3" / "OASIS3_UDSa3.csv").unlink()
    assert interp.load_study("oasis3", oasis).cohort.absent == ["**/OASIS3_UDSa3.*", "TWIN", "SIBS", "KIDS"]
    assert "'SIBS'" in caplog.text
    next(oasis.rglob("*cdr.csv")).unlink()
    with pytest.raises(InterpError, match="CDRTOT"):
        interp.load_study("oasis3", oasis)


def test_a_code_that_a_built_in_codebook_lacks_can_be_added_to_a_copy(oasis, run, tmp_path):
    table = next(oasis.rglob("*demographics.csv"))
    table.write_text(table.read_text().replace(",B,", ",X,"))
    status, _, said = run("records", "oasis3", "--data", oasis)
    assert status == 1 and "line 4, column 'HAND': the codebook lacks this code" in said
    assert run(*said.partition("run: interp ")[2].split())[0] == 0
    codebook = tmp_path / "my-oasis3-codebook.json"
    codebook.write_text(codebook.read_text().replace('"B": "both"', '"X": "both"'))
    _, out, _ = run("records", "my-oasis3.toml", "--data", oasis)
    assert list(map(json.loads, out.splitlines())) == listed(OASIS_RECORDS)


FOR2107 = pd.DataFrame(
    {
        "Proband": ["0042", "0043", "0044", "0045"],
        "Group": [2, 1, 3, -99],
        "Datum_Interview": [date(2016, 3, 4), date(2015, 11, 2), None, None],
        "Alter": [34, -99, 50, 41],
        "Geschlecht": [2, 1, 1, 2],
        "BMI": [23.45, 31.0, -99, 20],
        "RS251": [3, 7, 1, -99],
        "LEQ_pn1": [-99, 2, 1, 1],
        "SS_Stadt": ["Gießen", "-99", "", "Münster"],
        "HAMD_Sum": [22, 1, 9, 4],
    }
)
# The wording is invented too.
ITEMS = {
    "RS251": {"LongName": "Erste Aussage über mich.", "Levels": {1: "gar nicht", 7: "völlig"}},
    "LEQ_pn1": {"LongName": "Erstes Ereignis", "Levels": {1: "günstig", 2: "ungünstig"}},
    "SS_Stadt": {"LongName": "Stadt"},
    "Geschlecht": {"LongName": "Geschlecht", "Levels": {1: "männlich", 2: "weiblich"}},
}
FOR2107_RECORDS = {
    ("0042", 1): """
        - Date of the interview: 2016-03-04
        - Age: 34 years
        - Sex: female
        - Body mass index: 23.45 kg/m2
        - Erste Aussage über mich.: 3 (1 = gar nicht, 7 = völlig)
        - Stadt: Gießen""",
    ("0043", 0): """
        - Date of the interview: 2015-11-02
        - Sex: male
        - Body mass index: 31 kg/m2
        - Erste Aussage über mich.: 7 (1 = gar nicht, 7 = völlig)
        - Erstes Ereignis: ungünstig""",
}


@pytest.mark.parametrize("data", [".", "Master 2020.sav"])
def test_for2107_from_spss_value_by_value(tmp_path, data):
    pyreadstat.write_sav(
        FOR2107,
        tmp_path / "Master 2020.sav",
        column_labels={name: item["LongName"] for name, item in ITEMS.items()},
        variable_value_labels={name: item["Levels"] for name, item in ITEMS.items() if "Levels" in item},
    )
    study = interp.load_study("for2107", tmp_path / data)
    assert records(study) == listed(FOR2107_RECORDS)
    assert study.cohort.dropped == {"no label": 1, "another label": 1}


def test_for2107_from_an_export_and_its_codebook(tmp_path, caplog):
    export = FOR2107.assign(Datum_Interview=["04.03.2016", "02.11.2015", " ", "-99"])
    export.to_csv(tmp_path / "export.csv", sep=";", decimal=",", encoding="latin-1", index=False)
    assert "- RS251: 3\n" in records(interp.load_study("for2107", tmp_path))[0]["text"]
    assert "No codebook describes 'RS251', 'LEQ_pn1', 'SS_Stadt'" in caplog.text
    scale = {"RS251": {"LongName": ITEMS["RS251"]["LongName"], "Units": "(1 = gar nicht, 7 = völlig)"}}
    (tmp_path / "export.json").write_text(json.dumps(ITEMS | scale))
    assert records(interp.load_study("for2107", tmp_path)) == listed(FOR2107_RECORDS)


def test_for2107_reads_all_its_variables(tmp_path):
    names = tomllib.loads(builtin_studies()["for2107"].read_text())["cohort"]["variables"]
    table = pd.DataFrame({"Proband": [1, 2], "Group": [2, 1]} | dict.fromkeys(names, (1, 2)))
    pyreadstat.write_sav(table, tmp_path / "all.sav")
    cohort = interp.load_study("for2107", tmp_path).cohort
    assert cohort.patients["text"].str.count("\n").tolist() == [len(set(names)) - 1] * 2
    assert not cohort.absent and not cohort.patients["text"].str.contains("Group|Proband").any()


def test_nhanes_cognition_matches_a_direct_computation(real_data):
    patients = interp.load_study("nhanes-cognition", real_data / "nhanes").cohort.patients.set_index("subject")
    scores = pd.read_csv(real_data / "nhanes" / "CFQ_H.csv", index_col="SEQN")["CFDDS"].dropna().rename(str)
    assert (len(patients), patients["label"].sum()) == (1592, 563)
    assert patients["label"].to_dict() == (scores < 40).astype(int).to_dict()
    assert not patients["text"].str.contains("symbol|CFD").any()


def test_nhanes_reads_the_same_from_sas_files(real_data, tmp_path):
    for path in (real_data / "nhanes").glob("*.csv"):
        table = pd.read_csv(path).select_dtypes("number")
        pyreadstat.write_xport(table, tmp_path / f"{path.stem}.XPT", file_format_version=5)
    from_sas, from_csv = (interp.load_study("nhanes-depression", folder) for folder in (tmp_path, real_data / "nhanes"))
    assert records(from_sas) == records(from_csv)
