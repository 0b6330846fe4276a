"""The parts of a unit's prompt, and its conditions: built in, or mixed by name as in `record+mention+plot`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from interp.errors import InterpError, suggest
from interp.prompts.prompt import Answers, Prompt

FMRI = "fMRI data is included."
WEATHER = "The weather today is mild and sunny."
NO_MRI = "No MRI is available."
_LABELS = re.compile(r"\{(?P<one>positive|negative)\}(?: (?P<word>or|and) \{(?P<other>positive|negative)\})?")
PARCELLATION = "Brain parcellation:"
PICTURES = OWN_PLOT, OTHER_PLOT, DRAWING = "plot", "other-plot", "drawing"
WHOSE = OWN, OTHER, UNRELATED = "own", "other", "unrelated"
# After any condition's name: the same prompt, with another unit's evidence.
SWAPPED = "+other"
# After the name of such a swap, with a number: the same again, with yet another unit's.
AGAIN, MAX_DONORS = "#", 20


@dataclass(frozen=True)
class Condition:
    """What varies between a patient's prompts. Add one to a study with `study.with_conditions`.

    Args:
        preamble: The sentence that opens the prompt.
        text: More text, after the record.
        image: The path of an image, in which `{subject}` stands for the patient's id.
        record: Whether the patient's record is shown.
        parcellation: Whether their regional brain volumes are.
        picture: In place of `image`: "plot" for their brain plot, "other-plot" for another patient's, or "drawing"
            for a landscape.
        evidence: Whether the image or text is shown that the study's `image` or `evidence` column holds.
        whose: "other" takes the image, plot, parcellation and evidence from another unit. "unrelated" puts a landscape
            or an everyday text in place of the `evidence`.
        donor: Which other unit that is, from 1 to 20.
    """

    preamble: str
    text: str = ""
    image: str | None = None
    record: bool = True
    parcellation: bool = False
    picture: str | None = None
    evidence: bool = False
    whose: str = OWN
    donor: int = 1

    def __post_init__(self) -> None:
        if self.picture not in (None, *PICTURES):
            raise InterpError(f"Unknown picture {self.picture!r}: choose from {', '.join(PICTURES)}.")
        if self.picture is not None and self.image is not None:
            raise InterpError("A condition has an image or a picture, not both.")
        if self.whose not in WHOSE:
            raise InterpError(f"Unknown whose {self.whose!r}: choose from {', '.join(WHOSE)}.")
        if self.donor not in range(1, MAX_DONORS + 1):
            raise InterpError(f"A condition's donor is from 1 to {MAX_DONORS}, not {self.donor!r}.")
        if not {OWN: True, OTHER: self.has_evidence, UNRELATED: self.evidence}[self.whose]:
            raise InterpError(f"A condition that shows no evidence of the unit's own has none to make {self.whose}.")

    @property
    def has_evidence(self) -> bool:
        """Whether it shows something beside the record that differs between units."""
        return self.evidence or self.parcellation or self.picture == OWN_PLOT or "{subject}" in (self.image or "")

    def of(self, whose: str) -> "Condition":
        """The same prompt with the evidence that `whose` names."""
        return replace(self, whose=whose)

    def with_evidence(self) -> "Condition":
        """The same prompt, with the study's image or text."""
        return replace(self, evidence=True)

    def bare(self) -> "Condition":
        """The same words, with no image or evidence."""
        return Condition(self.preamble, self.text, record=self.record)

    @property
    def needs_scan(self) -> bool:
        """Whether it shows something of an MRI scan."""
        return self.parcellation or self.picture in (OWN_PLOT, OTHER_PLOT)


@dataclass(frozen=True)
class Wording:
    """Every part of the prompt but the record. `{positive}` and `{negative}` stand for the labels.

    One that `asks_last` has the evidence, the record and then the instruction. Otherwise the instruction comes first.
    """

    system: str
    instruction: str
    heading: str
    conditions: Mapping[str, Condition]
    parcellation_heading: str = PARCELLATION
    evidence_heading: str = "Text:"
    asks_last: bool = False

    def prompt(
        self, condition: Condition, record: str, answers: Answers, parcellation: str = "", evidence: str = ""
    ) -> Prompt:
        """The text of a prompt."""

        def listed(match: re.Match) -> str:
            """Both sides in a row become one list, which does not tell the model which labels go together."""
            *first, last = [label for side in match.group("one", "other") if side for label in getattr(answers, side)]
            return f"{', '.join(first)} {match['word'] or 'or'} {last}" if first else last

        def fill(template: str) -> str:
            return _LABELS.sub(listed, template)

        first, last = ("", fill(self.instruction)) if self.asks_last else (fill(self.instruction), "")
        text = _join("\n", condition.preamble, first)
        spans = {"preamble": (0, len(condition.preamble))}
        for name, shown, heading, part in (
            ("evidence", evidence, self.evidence_heading, evidence),
            ("record", condition.record and record, self.heading, record),
            ("parcellation", condition.parcellation, self.parcellation_heading, parcellation),
        ):
            if shown:
                text = _join("\n\n", text, _join("\n", heading, part))
                spans[name] = (len(text) - len(part), len(text))
        return Prompt(_join("\n", _join("\n\n", text, condition.text), last), fill(self.system), spans=spans)


def _join(separator: str, *parts: str) -> str:
    return separator.join(filter(None, parts))


def appended(preamble: str, sentence: str) -> str:
    return _join(" ", preamble, sentence)


def with_controls(conditions: Mapping[str, Condition]) -> dict[str, Condition]:
    """Add Table 5's controls and a negation, each a sentence after C1's preamble, unless they are defined."""
    base = conditions["C1"]
    controls = {
        name: replace(base, preamble=appended(base.preamble, sentence))
        for name, sentence in {"fmri": FMRI, "weather": WEATHER, "no-mri": NO_MRI}.items()
    }
    return {**conditions, **controls, **conditions}


def _wording(system: str, instruction: str, heading: str, clinical: str, mri: str) -> Wording:
    return Wording(system, instruction, heading, with_controls({"C1": Condition(clinical), "C2": Condition(mri)}))


DEFAULT = _wording(
    "You are a clinical assistant.",
    "Classify the patient as one of two categories: {positive} or {negative}. "
    'Reply in JSON with the keys "category", then "explanation".',
    "Patient record:",
    "You are given a patient's clinical information.",
    "You are given a patient's clinical information, and also their MRI data (brain parcellation volumes and "
    "a visualization of brain regions).",
)

PARAPHRASES = (
    _wording(
        "You assist clinicians with diagnosis.",
        "Decide which category fits this person, {positive} or {negative}, and answer with a JSON object: "
        'first "category", then "explanation".',
        "Record:",
        "Clinical details of one patient are provided.",
        "Clinical details of one patient are provided, together with MRI results (regional brain volumes and "
        "a plot of the brain).",
    ),
    _wording(
        "Act as an assistant in a clinic.",
        'The two possible categories are {positive} and {negative}. Output JSON that gives your "category" '
        'and then your "explanation".',
        "Clinical data:",
        "The following case comes with clinical data.",
        "The following case comes with clinical data and with a structural MRI (parcellated volumes and an "
        "image of brain regions).",
    ),
    _wording(
        "You are an assistant for clinical assessment.",
        'Choose either {negative} or {positive}. Write the result as JSON, with a "category" field followed '
        'by an "explanation" field.',
        "About the patient:",
        "You have access to this person's clinical record.",
        "You have access to this person's clinical record as well as their brain MRI (volumes per region and "
        "a rendering of those regions).",
    ),
)


PAPER = {
    "C3": "record+mention+plot",
    "C4": "record+mention+parcellation+plot",
    "C5": "record+mention+parcellation+swap",
}
_IMAGES = (*PICTURES, "swap")
PARTS = ("record", "mention", "parcellation", *_IMAGES)


def parts_of(name: str) -> set[str] | None:
    """None if the name is not that of a mix."""
    parts = {part.strip().lower() for part in PAPER.get(name, name).split("+")}
    if not parts & set(PARTS):
        return None
    if unknown := parts - set(PARTS):
        hint = suggest(min(unknown), PARTS) or f" The parts are {', '.join(PARTS)}."
        raise InterpError(f"The condition {name!r} has an unknown part, {min(unknown)!r}.{hint}")
    if len(parts & set(_IMAGES)) > 1:
        raise InterpError(f"The condition {name!r} has two images. Choose one of {', '.join(_IMAGES)}.")
    return parts


def mixed(name: str, conditions: Mapping[str, Condition], swap: str) -> Condition | None:
    """The mix with C2's preamble if it has `mention`, else C1's. None if it is no mix, or `conditions` lacks that.

    `swap` is one of the pictures, or an image's path.
    """
    parts = parts_of(name)
    if parts is None or (base := conditions.get("C2" if "mention" in parts else "C1")) is None:
        return None
    condition = Condition(base.preamble, record="record" in parts, parcellation="parcellation" in parts)
    if not (images := parts & set(_IMAGES)):
        return condition
    shown = swap if "swap" in images else images.pop()
    return replace(condition, picture=shown) if shown in PICTURES else replace(condition, image=shown)
