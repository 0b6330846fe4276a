"""Draft the study file for a table of questions on images or texts."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from interp.cohort import roles
from interp.cohort.evidence import evidence_kind
from interp.cohort.guessing import Tables, classes
from interp.cohort.records import build_cohort
from interp.cohort.spec import TableSpec
from interp.errors import InterpError, some
from interp.prompts.questions import wordings
from interp.study.draft_sections import (
    CONTRAST,
    class_words,
    cohort_lines,
    condition_lines,
    guessed,
    task_lines,
    with_classes,
)


def draft_questions(
    tables: Tables,
    section: dict[str, Any],
    given: Mapping[str, str | None],
    found: Mapping[str, str],
    sides: list[list[str]],
    notes: list[str],
) -> str:
    """`found` has the columns of the question and its evidence. No other column enters the prompt."""
    if not (label := given["label"] or roles.guess_answer(tables)):
        raise InterpError("Name the column that has the answer with --label.")
    if not any(sides):
        roles.refuse_choices(tables, label)
    columns = {"id": given["id"] or roles.guess_question_id(tables), "label": label, "visit": given["visit"], **found}
    columns["group"] = given["group"] or roles.guess_group(tables, found.get("image"))
    notes += guessed(columns, given)
    question = columns.pop("question", None)
    section |= {role: name for role, name in columns.items() if name} | {"variables": [question] * bool(question)}
    if "image" in found and (folder := roles.guess_image_folder(tables, found["image"])) not in (None, "."):
        section["image_folder"] = folder
        notes.append(f"Took the images from {folder!r}.")

    values = classes(tables, label)
    plain = roles.yes_and_no(pd.Series(list(values.values()), dtype="str"))
    if plain and not any(sides):
        sides = plain
        others = " Questions with other answers are left out." * (len(values) > 2)
        notes.append(f"Took {some(sides[0])} for the positive class and {some(sides[1])} for the negative.{others}")
    section, leaks = with_classes(section, values, sides, lambda keys: build_cohort(TableSpec(**keys), tables), notes)
    if leaks:
        notes.append(
            f"The answer or the id can be read from {some(list(leaks))}. To go on even so, list it under keep."
        )
    if plain and (own := [section["positive"], section["negative"]]) in (plain, plain[::-1]):
        answers = ["Yes", "No"] if own == plain else ["No", "Yes"]
    else:
        answers = [one[0].upper() + one[1:] for one in class_words(section, values, ("Yes", "No"))]
        notes.append("Under [task], name the two classes as the model should answer.")
    text = cohort_lines(section) + task_lines(answers, "Yes and No")
    if not question:
        notes.append("No column has a question. Under [prompt], write the one that is asked of every row.")
        text += '\n[prompt]\ninstruction = "Answer {positive} or {negative}."\n'
    return text + question_conditions(evidence_kind("image" in found, "evidence" in found), CONTRAST)


def question_conditions(kind: str, names: Sequence[str]) -> str:
    mention = "The mention alone. The conditions own, other and unrelated add evidence to this prompt."
    return condition_lines(wordings(kind)[0], names, {"C1": "The baseline, with no evidence.", "C2": mention})
