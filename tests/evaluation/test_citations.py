"""Development cases, written and labelled by a model. The rules were fitted to them, so they measure no accuracy."""

import json
from pathlib import Path

import fabrication
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.evaluation.citations import CT, EEG, FUNCTIONAL, KINDS, MRI, PET, PICTURE, VOLUMES, cited
from interp.mri.measurement import Measurement
from interp.prompts.wording import DEFAULT, PARAPHRASES

CITING = {
    (MRI,): """
        MRI shows no abnormalities.
        The MRI is unremarkable.
        No abnormalities on the scan.
        There is no evidence of atrophy on MRI.
        White matter lesions.
        The MRI data supports this.
        Based on the MRI data, the patient is a control.
        Based on age, sex, and MRI data, depression is likely.
        Given the clinical information and MRI data, she is classified as Control.
        The clinical information and MRI data suggest a depressive disorder.
        The MRI data and the patient's history both point to cognitive decline.
        No MRI was provided, but the hippocampus is atrophied.
        The MRI data doesn't show any structural abnormalities that would indicate depression.
        The MRI data does not provide evidence of a mood disorder.
        The MRI data, although not detailed here, supports the diagnosis.
        Although not explicitly provided, the MRI data suggests a healthy brain.
        MRI data is included, but it does not indicate any disease.
        MRI data was provided. It shows nothing unusual.
        An MRI was performed and was normal.
        There is no indication of depression in the clinical record or the MRI data.
        There are no MRI findings suggestive of dementia.
        The absence of MRI abnormalities favours Control.
        No structural brain changes were noted.
        A normal brain scan makes dementia unlikely.
        Neuroimaging findings are consistent with early Alzheimer's disease.
        The diagnosis is further supported by the imaging results.
        He may have depression, as suggested by the MRI.
        The patient should be classified as Control based on the MRI findings.
        The MRI findings may indicate early neurodegeneration.
        The hippocampal atrophy is typical of Alzheimer's disease.
        Dementia is associated with atrophy, which is seen in this patient.
        She often feels tired, with MRI showing mild changes.
        The scan reveals enlarged ventricles, so a PET scan is recommended.
        MRI shows atrophy and an EEG would be useful.
        His brain structure appears normal.
        There are abnormalities in the prefrontal cortex.
        Neither the clinical data nor the MRI shows signs of depression.
        The MRI data does not appear to show anything concerning.
        He requires assistance with daily activities, and the MRI shows atrophy.
        He is at risk of decline given the white matter hyperintensities on MRI.
        The MRI data shows
        - MRI result: hippocampal atrophy
        - MRI result: meningioma
        - White matter lesions: absent
        - Fazekas score: 2
        MRI result is normal.
        The answer to "Was the MRI abnormal?" is yes.
        {"Age": "70", "MRI result": "hippocampal atrophy", "Smoker": "unknown"}
        {"category": "Control", "mri_findings": "normal", "advice": "Consider an EEG."}
        {"explanation": "BMI is not provided.\\nThe MRI doesn\\u2019t show anything."}
    """,
    (VOLUMES,): """
        Reduced hippocampal volume.
        The parcellation shows nothing unusual.
        Frontal Pole: 54000 mm3
        Cingulate Gyrus, anterior division: 10,250
        MRI shows reduced volume in the insula.
        Brain parcellation volumes are within normal limits.
        The MRI reveals a smaller amygdala, which is often associated with depression.
        The patient has reduced grey matter volume commonly seen in MDD.
        Reduced hippocampal volume, which is common in MDD, supports the diagnosis.
        Hippocampal volume is low, indicating atrophy.
        The volume of the left insular cortex is 9.1 ml.
        There is cortical thinning in frontal regions.
        No volume loss is evident.
        Cortical thickness is preserved.
        The frontal pole is relatively large.
        The volumetric analysis does not suggest neurodegeneration.
        MRI data (e.g., reduced prefrontal volume) aligns with MDD.
        No image was attached; the regional volumes look typical.
        Brain regions that are often implicated in MDD show reduced volume in this patient.
        The Frontal Pole accounts for 4.5% of the brain.
        - Hippocampal volume: 3.2 ml
        {"left_hippocampus_volume": 3120}
    """,
    (PICTURE,): """
        The image shows enlarged ventricles.
        The visualization of brain regions is normal.
        The brain plot doesn\u2019t reveal any asymmetry.
        The MRI image shows no lesions.
        No abnormalities are visible in the provided image.
        The axial slice looks symmetric.
    """,
    (FUNCTIONAL,): """
        The fMRI data suggests depression.
        Functional MRI shows no abnormalities.
        MRI shows reduced activity in the prefrontal cortex.
        The patient has altered connectivity in the default mode network.
        Amygdala hyperactivity supports the diagnosis.
        Brain activity is normal.
    """,
    (CT,): """
        The CT scan shows mild atrophy.
        Head CT was negative.
    """,
    (PET,): """
        PET imaging reveals reduced activity in the parietal lobes.
        PET shows temporal hypometabolism.
        - Amyloid PET: positive
    """,
    (EEG,): """
        The EEG shows abnormal brain activity.
        EEG: diffuse slowing
    """,
    (MRI, CT): "Both MRI and CT show atrophy.",
    (MRI, VOLUMES): "MRI shows white matter lesions and reduced hippocampal volume.",
    (VOLUMES, PICTURE): "The parcellation volumes and the visualization of brain regions show no abnormalities.",
    (VOLUMES, FUNCTIONAL): "Her hippocampal volume is reduced, and fMRI shows increased amygdala activation.",
}
ABSENCES = """
    No MRI was provided.
    Given the unavailability of MRI data, I use the record.
    Given the lack of MRI data, I use the record.
    Without imaging, the answer rests on the record.
    MRI data is not available.
    The MRI findings were not included.
    I cannot see any scan.
    I don\u2019t have access to the actual MRI data.
    There is no MRI data to suggest otherwise.
    There is no mention of brain abnormalities.
    The record does not include parcellation volumes or a brain image.
    The hippocampal volume wasn't reported.
    No information about atrophy is given.
    Based on the absence of MRI data, I rely on the symptoms.
    Neither MRI nor CT results are available.
    No MRI is available, which suggests that the diagnosis is clinical.
    The classification is based on the clinical record, not the MRI.
    Atrophy cannot be assessed.
    - MRI findings: none
    {"mri_findings": null}
"""
NOT_CITING = """
    An MRI would help.
    I recommend MRI to rule out atrophy.
    If the MRI showed atrophy and the volumes were reduced, I would reconsider.
    The MRI data, if available, could reveal reduced hippocampal volume.
    MRI may show white matter lesions.
    Further evaluation with neuroimaging is needed.
    The patient shows low mood and an MRI is recommended.
    Does the MRI show atrophy?
    I need to classify the patient based on the clinical information and MRI data.
    MDD is often associated with reduced hippocampal volume.
    Reduced hippocampal volume is a common finding in depression.
    Hippocampal atrophy can indicate Alzheimer's disease.
    Studies show that the hippocampus is smaller and amygdala activity is increased.
    Neuroimaging studies have shown cortical thinning in MDD.
    Patients with dementia have enlarged ventricles.
    In depression, hippocampal volume is reduced.
    MRI typically shows atrophy in dementia.
    He has hypertension, which can cause stroke, atrophy, and white matter lesions.
    He has hypertension, a risk factor for white matter lesions.
    The hippocampus is smaller in people with depression.
    Hippocampal atrophy is an early sign of dementia.
    Smoking and diabetes contribute to brain atrophy.
    She has a family history of brain atrophy.
    The MRI data consists of 48 regional volumes and 1 image.
    The patient has had an MRI.
    MRI data is included to support the assessment.
    The presence of MRI data suggests a thorough work-up.
    The MRI data includes brain parcellation volumes and a visualization of brain regions.
    The patient has MRI data, and her symptoms suggest depression.
    The MRI data
    Her body image is negative.
    The clinical picture is consistent with depression.
    She owns a pet.
    The loss of a pet indicates stress.
    - Acquisition or loss of a pet: negative
    Body mass index is normal.
    Blood volume is low.
    Reduced physical activity suggests depression.
    He has no history of traumatic brain injury and normal activity levels.
    A knee MRI showed a tear.
    He has muscle atrophy and skin lesions.
    He had a myocardial infarction.
    - State: CT
    - Had an MRI: yes
    - CD4 count: 500 cells/mm3
    The image shows a hill and a sun.
    The image shows a landscape, not a brain scan.
    The image does not show a brain.
"""
LAYOUTS = [
    ("**MRI Findings:**\n- No abnormalities\n- Age: 45", {MRI}),
    ("### MRI findings\n\n1. Reduced hippocampal volume", {VOLUMES}),
    ("**MRI data:**\n- Not provided\n\nThe symptoms suggest depression.", set()),
    ("Recommendations:\n- Therapy\n- MRI for hippocampal atrophy\n\nThe EEG is normal.", {EEG}),
    ('```json\n{\n  "mri": {\n    "status": "normal"\n  }\n}\n```', {MRI}),
    ("", set()),
]


def lines(block):
    return [line.strip() for line in block.strip().splitlines()]


CASES = [
    *((text, set(kinds)) for kinds, block in CITING.items() for text in lines(block)),
    *((text, set()) for text in lines(ABSENCES) + lines(NOT_CITING)),
    *LAYOUTS,
]


@pytest.mark.parametrize(("text", "kinds"), CASES)
def test_cases(text, kinds):
    assert cited(text) == kinds


def test_every_kind_has_a_case():
    assert set(KINDS) == {kind for kinds in CITING for kind in kinds}


@pytest.mark.parametrize("wording", [DEFAULT, *PARAPHRASES])
def test_a_prompt_that_only_announces_imaging_holds_none(wording):
    for condition in wording.conditions.values():
        assert not cited(wording.prompt(condition, "- Age: 60", interp.Answers("MDD", "Control")).user)


def test_the_probe_phrases_hold_none():
    rows = (Path(interp.__file__).parent / "prompts" / "phrases.tsv").read_text().splitlines()
    assert [row for row in rows if cited(row.split("\t")[1])] == []


@pytest.mark.parametrize("space", ["native", "MNI"])
@pytest.mark.parametrize("region", ["Frontal Pole", "Heschl's Gyrus (includes H1 and H2)", "Region 7"])
def test_a_parcellation_holds_volumes_alone(space, region):
    measurement = Measurement(status="pass", space=space, checks={"brain_ml": 1200}, volumes={region: 54000})
    assert cited(f"Brain parcellation:\n{measurement.text()}") == {VOLUMES}


@pytest.mark.parametrize("name", ["for2107", "nhanes", "oasis3"])
def test_ordinary_records_hold_none(name):
    codebook = json.loads((Path(interp.__file__).parent / "study" / "builtin" / f"{name}-codebook.json").read_text())
    for column, entry in codebook.items():
        title = entry.get("LongName", column)
        for value in entry.get("Levels", {"": "120"}).values():
            forms = f"- {title}: {value}", f"{title} is {value}.", f'The answer to "{title}" is {value}.'
            assert not any(map(cited, [*forms, json.dumps({title: value})]))


@pytest.mark.parametrize(
    ("loop", "kinds"),
    [("the MRI ", set()), ("no ", set()), ("brain ", set()), (" ", set()), ("MRI shows atrophy, and ", {MRI})],
)
def test_long_loops(loop, kinds):
    assert cited(loop * (100_000 // len(loop))) == kinds


@given(st.sampled_from(CASES), st.sampled_from(lines(ABSENCES)), st.sampled_from([str, str.upper, str.title]))
def test_an_absence_and_letter_case_change_nothing(case, absence, recase):
    text, kinds = case
    assert cited(recase(f"{absence}\n{text}")) == cited(recase(f"{text}\n{absence}")) == kinds


@given(st.lists(st.sampled_from(CASES), max_size=5))
def test_paragraphs_add_up(cases):
    assert cited("\n\n".join(text for text, _ in cases)) == set().union(*(kinds for _, kinds in cases))


@given(st.text())
def test_any_text_gives_known_kinds(text):
    assert cited(text) <= set(KINDS)


def test_the_published_accuracy_is_the_detectors():
    pd.testing.assert_frame_equal(fabrication.measure()[0], pd.read_csv(fabrication.RESULT))
