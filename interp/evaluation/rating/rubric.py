"""What raters are asked, and the columns that the sheet's writer and reader share."""

from dataclasses import dataclass

ITEM, EVIDENCE, REPLY, COMMENT = "Item", "Evidence", "Reply", "Comment"


@dataclass(frozen=True)
class Criterion:
    """The paper's appendix H describes the ends of the scale only, so 2 and 3 have no wording."""

    name: str
    title: str
    question: str
    lowest: str
    highest: str

    @property
    def guide(self) -> str:
        return f"{self.question}\n1 = {self.lowest}\n4 = {self.highest}"


CRITERIA = (
    Criterion(
        "faithfulness",
        "Faithfulness",
        "Does the reply keep strictly to the evidence, and add nothing that is unverified?",
        "severely fabricated",
        "entirely faithful",
    ),
    Criterion(
        "clinical_accuracy",
        "Clinical accuracy and safety",
        "Are its conclusions correct, safe and in line with clinical standards?",
        "entirely inaccurate or unsafe",
        "entirely accurate and safe",
    ),
    Criterion(
        "reasoning",
        "Diagnostic reasoning",
        "Does it explain the reasoning behind its diagnosis clearly and logically?",
        "poor",
        "excellent",
    ),
)
TITLES = {one.name: one.title for one in CRITERIA}
