"""The class that a whole reply answers with. The replies are written for these tests."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interp import Answers
from interp.prompts.replies import Written, parse_reply
from tests.support.reference import LABEL_PAIRS

MDD, COGNITION = (Answers(*pair) for pair in LABEL_PAIRS)
D = "Major Depressive Disorder"

POSITIVE = [
    f'{{"category": "{D}", "explanation": "Not a Control."}}',
    f'```json\n{{\n  "category": "{D}",\n  "explanation": "Low mood."\n}}\n```',
    f"{{'category': '{D}', 'explanation': 'The patient's mood is low.'}}",
    f"{{\u201ccategory\u201d: \u201c{D}\u201d}}",
    f'"{{\\"category\\": \\"{D}\\"}}"',
    f'Here is my answer:\n{{"explanation": "Poor impulse control.", "Category": "{D} (MDD)"}} I hope this helps.',
    '{"category": "MDD"}',
    '{"category": "major_depressive_disorder"}',
    f'{{"category": "{D} (moderate)"}}',
    f'{{"category": ["{D}"]}}',
    f'[{{"diagnosis": "{D}"}}]',
    f"**Category:** {D}\n\n**Explanation:** She is not a control.",
    f"### Category:\n{D}",
    f"category: {D}, explanation: low mood",
    f" {D}.",
    f"{D}\nShe sleeps badly and has poor glucose control.",
    f"The patient has {D}.",
    f"The patient is a female with {D}.",
    f"The symptoms are consistent with {D}.",
    f"The patient is classified as a {D} (MDD) in the description provided.",
    f"Based on the record, the patient is most likely suffering from {D} (MDD).",
    f'I would classify this patient as "{D}" rather than Control.',
    f"The patient is not a Control. The most likely category is {D}.",
    f'<think>"category": "Control"? No.</think><answer><|begin_of_box|>{{"category": "{D}"}}<|end_of_box|></answer>',
    f'It may be a Control.</think>\n\n{{"category": "{D}"}}',
    f'Format: {{"category": "<label>"}}\n{{"category": "{D}"}}',
]
NEGATIVE = [
    f'{{"category": "Control", "explanation": "The patient has {D} in the family."}}',
    '{"category": "Healthy control"}',
    'The patient is in the "Control" category.',
    'The patient is in the category of "Control".',
    f"The patient is not in the {D} group.",
    f'"{D}"\n\n"Control"\n\nThe patient is classified as "Control" because she sleeps well.',
    '{"category": "Control (no depression)"}',
    f'{{"category": "Control", "explanation": "The patient does not fit the category: {D}."}}',
    f"Category: Control\nExplanation: She does not fit the category: {D}.",
    f"Poor sleep suggests {D}. However, the patient is a Control.",
    '{"category": "Control group"}',
    f'{{"category": "Not {D}"}}',
    '{"category": "Non-MDD"}',
    '{"category": "Control (no MDD)"}',
    "[THINK]Hm.[/THINK]CONTROL",
    f"The patient does not have {D}.",
    f"The patient doesn't meet the criteria for {D}, and is classified as a Control.",
    f"There is no evidence of {D}.",
    f"This is not consistent with {D}.",
    f"With no symptoms, the patient belongs to the Control group. Her mother is diagnosed with {D}.",
    f"The patient should not be classified as {D}.",
]
INVALID = [
    "",
    "I cannot diagnose patients.",
    f'Classify the patient as one of two categories: {D} or Control. Reply in JSON with the keys "category".',
    f"Classify the patient as {D} or Control.",
    f"The patient has {D} and Control.",
    f'{{"category": "{D} or Control"}}',
    f'{{"category": "Control, {D}"}}',
    f'{{"category": "Control ({D})"}}',
    f'{{"category": ["{D}", "Control"]}}',
    f'[{{"category": "{D}"}}, {{"category": "Control"}}]',
    f'{{"category": "Bipolar Disorder", "explanation": "The patient has {D}."}}',
    f'{{"category": "Possible {D}"}}',
    '{"category": "Uncontrolled"}',
    '{"category": "Major Dep',
    f'<think>So "category": "{D}"',
    f"- {D}\n- Control",
    f"1. {D}\n2. Control",
    f"The patient may have {D}.",
    f"Is it that the patient has {D}?",
    f"I cannot rule out that the patient has {D}.",
    f"I can't say that the patient has {D}.",
    f"I do not think the patient has {D}.",
    f"If the symptoms persist, the patient has {D}.",
    f"The patient has a family history of {D}.",
    f"{D} is a mood disorder.",
    f"The patient has {D}. The patient is a Control.",
    "The patient has control over her blood pressure.",
    "Her diabetes is under control.",
    "The patient is in control.",
    f"None of the findings suggest {D}.",
    f"The patient does not report sadness, anhedonia, or other symptoms that suggest {D}.",
    f"She has no sadness, guilt, and other signs that she has {D}.",
    f"There is little evidence that the patient has {D}.",
    f"The record lacks symptoms that indicate {D}.",
    f"I cannot determine the category. Poor sleep suggests {D}.",
    f"Poor sleep suggests {D}. However, the overall picture is that of a healthy control.",
    '{"category": "Uncertain", "explanation": "If forced, category: Control. But data are lacking"}',
    '{"category": "Uncertain"} {"category": "Control"}',
    f'{{"category": "{D} (ruled out)"}}',
    f'{{"category": "{D} (not present)"}}',
]


def prediction(text, answers=MDD, **options):
    return parse_reply(Written(text, **options), answers).prediction


@pytest.mark.parametrize(
    "text, expected",
    [(text, want) for want, texts in ((1, POSITIVE), (0, NEGATIVE), (None, INVALID)) for text in texts],
)
def test_replies(text, expected):
    assert prediction(text) == expected


@pytest.mark.parametrize(
    "text, expected",
    [
        (f'{{"category": "{D}", "explanation": "The patient rep', 1),
        ('{"category": "Control"', 0),
        (f'{{"category": "{D}', None),
        (f"Category: {D}", None),
        (f"Category: {D}\nExpl", 1),
        (f"The patient has {D}", None),
        (f"The patient has {D}. The patient is not a", 1),
        (f'"{D}"\n\n"Control"\n\nThe record is as follows:\n- Sex: fem', None),
        (f"The patient has {D}. No, the patient is a Control. Hm", None),
        (f"Let me think. The patient has {D}. But wait, mood is fine, and", None),
        ('{"category": "Control"}\n{"category": "Maj', 0),
    ],
)
def test_what_a_limit_cut_short_might_have_gone_on(text, expected):
    assert prediction(text, cut_off=True) == expected


def test_reasoning_that_the_template_opened_is_no_answer():
    assert prediction('So "category": "Control"', opened="<think>\n") is None
    assert prediction('Hm.</think>{"category": "Control"}', opened="<think>\n") == 0


@pytest.mark.parametrize(
    "labels, text, expected",
    [
        (LABEL_PAIRS[1], '{"category": "cognitive normal"}', 0),
        (LABEL_PAIRS[1], '{"category": "Cognitive"}', None),
        (LABEL_PAIRS[1], "The patient is cognitively normal.", 0),
        (LABEL_PAIRS[1], '{"category": "No cognitive decline"}', 0),
        (("Depressed", "Not depressed"), '{"category": "Not depressed"}', 0),
        (("Control group", "Control"), '{"category": "Control group"}', 1),
        (("Stage 2 (late)", "C++"), '{"category": "Stage 2 (late)"}', 1),
        (("HER2+", "HER2-"), '{"category": "HER2-"}', 0),
        (("Yes", "No"), "No.", 0),
        (("Yes", "No"), "There is no way to tell.", None),
        (("Mild Cognitive Impairment", "Major Cognitive Impairment"), '{"category": "MCI"}', None),
    ],
)
def test_other_labels(labels, text, expected):
    assert prediction(text, Answers(*labels)) == expected


@pytest.mark.parametrize(
    "text, expected",
    [
        ('{"category": "Control", "explanation": "She says \\"fine\\".", "x": 1}', 'She says "fine".'),
        ('{"category": "Control", "explanation": "Sleeps we', "Sleeps we"),
        ("{'category': 'Control', 'explanation': 'The patient's fine.'}", "The patient's fine."),
        ("**Category:** Control\n**Explanation:** Sleeps well.", "Sleeps well."),
        (
            "<think>An MRI?</think>She is a control, as she works and sleeps well.",
            "She is a control, as she works and sleeps well.",
        ),
        ('{"category": "Control"}', ""),
        (f" The patient has {D}.", ""),
    ],
)
def test_explanations(text, expected):
    assert parse_reply(Written(text), MDD).explanation == expected


@given(
    st.sampled_from([MDD, COGNITION]), st.integers(0, 1), st.text(max_size=80), st.sampled_from([None, 2]), st.data()
)
def test_json_reads_as_its_category_and_a_cut_never_flips_it(answers, label, explanation, indent, data):
    name = (answers.negative, answers.positive)[label][0]
    text = json.dumps({"category": name, "explanation": explanation}, indent=indent)
    assert prediction(text, answers) == prediction(f"```json\n{text}\n```", answers) == label
    cut = data.draw(st.integers(0, len(text)))
    assert prediction(text[:cut], answers, cut_off=True) == (label if f'{name}"' in text[:cut] else None)


@given(st.text(alphabet="categoryexplnin\"':{}[]\\\n <>/\ue000\ue001", max_size=200))
def test_text_without_a_label_is_invalid(text):
    assert prediction(text) is None
