"""First guesses at which columns of a table hold the question, the image and the text that it is about."""

import os
import re
from pathlib import Path, PurePosixPath

import pandas as pd

from interp.cohort.guessing import LABEL, Tables, named
from interp.errors import InterpError, some
from interp.io.delimited import ID_NAME, QUESTION_NAME, mostly
from interp.io.tables import all_columns, fold
from interp.io.values import code

_IMAGE_FILE = r"(?is).+\.(jpe?g|png|webp|bmp|gif|tiff?)"
_EVIDENCE = r"(.*\.)?(contexts?|abstract|passage|paragraph|article|document|report|evidence)"
_ANSWER = r"answer|(final|gold|correct|true)[ _.-]?(decision|answer|label)|antwort"
_CHOICES = r"choices|options|candidates|(choice|option)[ _.-]?[a01]"
_OWN_ID = r"(q|question|pub|pm|sample|item|example)?[ _.-]?id|idx|index"
_YES_NO = ({"yes", "no"}, {"true", "false"}, {"ja", "nein"})
# Folders of images are looked for this far below the table, and among so many.
_DEPTH, _FOLDERS = 3, 2000


def guess_roles(tables: Tables, given: dict[str, str | None]) -> dict[str, str]:
    """`question`, `image` and `evidence`, where there is one. It is empty for a cohort of patients.

    A cohort may well have a column with a photo's name or a report, so it takes a question to make those evidence.
    """
    names = list(all_columns(table for table, _ in tables).values())
    found = {"question": named(names, QUESTION_NAME)}
    if found["question"] or given["question"]:
        found["image"] = [] if given["evidence"] else [name for name in names if _holds_images(tables, name)]
        found["evidence"] = [] if found["image"] or given["image"] else named(names, _EVIDENCE)
    else:
        found["image"] = [
            name for name in names if any(cells(tables, name).isin(one.images).any() for one, _ in tables)
        ]
    roles = {role: name for role, name in given.items() if name}
    for role, candidates in found.items():
        if role not in roles and len(candidates) > 1:
            raise InterpError(f"Name the column that has the {role} with --{role}. It may be {some(candidates)}.")
        if candidates:
            roles.setdefault(role, candidates[0])
    if given["question"] and len(roles) == 1:
        raise InterpError("A question needs something to be about. Name that column with --image or --evidence.")
    return roles if roles.keys() - {"question"} else {}


def guess_answer(tables: Tables) -> str | None:
    """A column with the name of an answer or a label, or else the one that says yes and no."""
    names = list(all_columns(table for table, _ in tables).values())
    choices = (named(names, _ANSWER), named(names, LABEL), [one for one in names if yes_and_no(cells(tables, one))])
    return next((found[0] for found in choices if len(found) == 1), None)


def yes_and_no(values: pd.Series) -> list[list[str]]:
    """The positive and the negative class, if both are among the values. Other answers are left out of a study."""
    codes = set(map(code, values[values.str.len() < 9].unique()))
    return next(
        ([[one] for one in sorted(pair, key=lambda one: one[0] in "nf")] for pair in _YES_NO if pair <= codes), []
    )


def guess_question_id(tables: Tables) -> str | None:
    """Without one, rows are numbered."""
    names = named(tables[0][0].cells.columns, _OWN_ID)
    return next((one for one in names if (ids := cells(tables, one)).map(fold).is_unique and ids.ne("").all()), None)


def guess_group(tables: Tables, image: str | None) -> str | None:
    """Of the ids that come back, the one with the largest groups, as a patient's beside a study's. Else the image."""
    ids = named(tables[0][0].cells.columns, f"{ID_NAME}|case[ _.-]?id")
    for name in (*sorted(ids, key=lambda one: cells(tables, one).nunique()), *filter(None, [image])):
        values = cells(tables, name)
        if fold(name) != "id" and 1 < values.nunique() < len(values):
            return name
    return None


def refuse_choices(tables: Tables, label: str) -> None:
    """An answer that is a place in each row's own list means something else in each row."""
    names = named(all_columns(table for table, _ in tables).values(), _CHOICES)
    if names and mostly(r"\d", list(cells(tables, label)[:100])):
        raise InterpError(
            f"The answers are places in each row's {names[0]!r}, and a study has the same two answers for all rows. "
            "Write the choices into the question as A and B, and each answer as A or B."
        )


def guess_image_folder(tables: Tables, image: str) -> str | None:
    """Where most of the first files are, from the table: beside it, below it, or in a folder next to its own."""
    table = next(table for table, _ in tables if table.column(image))
    files = [PurePosixPath(one.replace("\\", "/")) for one in cells(tables, image)[:20] if one not in table.images]
    if not files:
        return "."

    def count(folder: Path) -> int:
        return sum(os.path.isfile(table.folder / folder / one) for one in files)  # noqa: PTH113

    level = [Path(), Path("..")]
    for _ in range(_DEPTH + 1):
        counts = {folder: count(folder) for folder in level[:_FOLDERS]}
        best = [folder for folder, found in counts.items() if found == max(counts.values()) > 0]
        # Folders such as train and test may each have a 1.png, and the wrong one would go unnoticed.
        if best and (best[0] == Path() or len({(table.folder / one).resolve() for one in best}) == 1):
            return best[0].as_posix()
        if best:
            return None
        inner = (
            one for folder in counts if folder.parent.name != ".." for one in (table.folder / folder).glob("[!.]*/")
        )
        level = sorted(one.relative_to(table.folder) for one in inner)
    return None


def cells(tables: Tables, name: str) -> pd.Series:
    return pd.concat([table.cells[own] for table, _ in tables if (own := table.column(name))], ignore_index=True)


def _holds_images(tables: Tables, name: str) -> bool:
    """An address on the web is not an image at hand."""
    values = [one for one in cells(tables, name)[:100] if one and not re.match(r"\w+://", one)]
    return mostly(_IMAGE_FILE, values) or any(one in table.images for one in values for table, _ in tables)
