"""First guesses at a user's tables, such as which variables identify a person, for a draft that the user checks."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from interp.cohort.visits import visit_times
from interp.errors import InterpError, some
from interp.io.codebook import UNDESCRIBED, Codebook, Column, Variable
from interp.io.delimited import ID_NAME, LABEL_NAME, mostly
from interp.io.tables import Table, all_columns, fold
from interp.io.values import code, stray_codes

# Patterns of lower-case words, in English and German. A space in one may be left out, as in "firstname".
_PERSON = (
    "patient(en)?|pat|pt|participant|subject|subj|proband(en)?|person|client|respondent|child|mother|father|parent"
    "|spouse|partner|guardian|relative|caregiver|carer|informant|next of kin|nok|contact|doctor|physician|clinician|gp"
)
_WHOSE = (
    f"{_PERSON}|what is|please|enter|your|the|of|s|personal|emergency|referring|attending|home|work|office|private"
    "|current|primary|secondary|alternate|preferred|legal|full|mailing|postal|residential|billing|line"
)
_PART = "first|last|given|family|middle|maiden"
_NUMBER = "(number|num|no|nr|nummer|id|identifier)"
# For each kind: words that mark it anywhere in a name, and words that do so only alone, or with whose it is.
_BY_NAME = {
    "a name": (
        f"({_PART}|sur|fore|nick|vor|nach|familien|geburts|patient|participant) names?|names? ({_PART})",
        "(f|l|m|user)? names?|initials|signature",
    ),
    "a date of birth": (
        "dob|d o b|date of birth|date birth|birth (date|day|dt)|brthdtc?|geburts (datum|tag)|geb (datum|dat)",
        "b (date|day)",
    ),
    "an email address": ("e mail addr(ess)?|e mail adresse", "e mail|mail"),
    "a phone number": (
        f"((tele|cell|mobile)? phone|mobile|fax|tele?fon|handy) {_NUMBER}",
        f"((tele|cell|mobile)? phone|tel|telefon|fax|contact {_NUMBER}) {_NUMBER}?",
    ),
    "an address": (
        "(street|home|postal|ip) addr(ess)?|addr(ess)? (street|line|house|zip)|(zip|post|postal) code|postleitzahl",
        f"address|addr|street( name)?|house {_NUMBER}|zip|plz|adresse|anschrift|strasse|latitude|longitude",
    ),
    "a personal number": (
        f"mrn|ssn|iban|(medical record|social security|insurance|versicherungs|versicherten|nhs|passport) {_NUMBER}",
        "social security|(health|insurance|drivers?|driver s|driving|device)? (record|chart|case|fall|hospital"
        "|patient(en)?|person(al)?|participant|subject|account|accession|admission|encounter|policy|member|plan|card"
        f"|beneficiary|medicare|medicaid|national|tax|licen[cs]e|serial|id) {_NUMBER}",
    ),
}
# The name is then of something worked out from an identifier, as in "age from DOB".
_DERIVED = r"\b(age|days|weeks|months|years|since)\b"
# For each kind: the names that it may have, and what most values then look like.
_BY_VALUES = {
    "a name": (_PERSON, r"[A-ZÀ-Þ]\D+ [A-ZÀ-Þ]\D*"),
    "a date of birth": ("born|birth|geboren|geb", r".*\d\D+\d.*|\d{8}"),
    "a phone number": (r".*\b(?:mobile?|cell|contact|handy|(tele)?phone|tel)\b.*", r"[+(]?(?:\d[ ()./-]{0,2}){7,15}"),
    "a personal number": (
        "nhs|chi|medicare|medicaid|insurance|passport|hospital|record|chart|account",
        r"[A-Za-z]{0,3}(?:\d[ -]?){7,}(?:\.0)?",
    ),
}
# One of these among a column's values is enough, also within a note.
_IN_ANY_VALUE = {
    "an email address": r"[\w.+-]@[A-Za-z][\w-]*(?:\.[\w-]+)*\.[A-Za-z]{2,}\b",
    "a personal number": r"(?:^|[^\d-])\d{3}-\d\d-\d{4}(?:$|[^\d-])",
    "a phone number": r"\(\d{3}\) ?\d{3}[ -]\d{4}|(?:^|[^\d-])\d{3}-\d{3}-\d{4}\b|^\+\d{1,3}[ -]?(?:\d[ -]?){8,12}$",
}
_ANSWER = r"-?\d{1,2}|yes|no|y|n|true|false|ja|nein|unknown|(?:un)?checked"
LABEL = f"{LABEL_NAME}|case"
_VISIT = r".*(visit|session|wave|time.?point|datum|(?<![a-z])date|date$).*|days?|time|month|year"
_HEALTHY = (
    r"((healthy|normal) )?(controls?|volunteers?)( group)?|hc|cn|ctrl|healthy|(cognitive(ly)? )?normal|non.?demented"
    r"|(gesunde )?kontroll(en?|gruppe)|gesund"
)
_NO = r"0|no|false|negative"
_LEVELS = 12

Tables = Sequence[tuple[Table, Codebook]]


def guess_id(tables: Tables) -> str:
    """A column of all tables: one with the name of an id, or else the first."""
    shared = [name for name in tables[0][0].cells.columns if all(table.column(name) for table, _ in tables)]
    if not shared:
        raise InterpError("The tables have no column in common to join them on. Give the id one name in all.")
    if not (found := named(shared, ID_NAME) or named(shared[:1], r"\D+")):
        raise InterpError("Name the column that has the id with --id.")
    return found[0]


def guess_label(tables: Tables, id_column: str) -> str:
    names = list(all_columns(table for table, _ in tables).values())
    if len(found := named(names, LABEL)) == 1:
        return found[0]
    few = found or [name for name in names if name != id_column and 2 <= len(classes(tables, name)) <= 4]
    raise InterpError("Name the column that has the class with --label." + (f" It may be {some(few)}." if few else ""))


def guess_visit(tables: Tables, id_column: str) -> str | None:
    """A column with the name of a visit that orders each id's rows. If there are several, they must agree."""
    repeated = [one for one in tables if one[0].cells[one[0].column(id_column)].duplicated().any()]
    if not repeated:
        return None
    orders = {}
    for name in named(repeated[0][0].cells.columns, _VISIT):
        if len(columns := _columns(repeated, name)) == len(repeated):
            with suppress(InterpError):
                ranks = [_ranks(column, id_column) for column in columns]
                if not any(np.isnan(own).any() for own in ranks):
                    orders[name] = np.concatenate(ranks)
    # A count of days or a date before a session's label, which may differ between tables.
    names = sorted(orders, key=lambda name: not re.search("da[ty]", fold(name)))
    if any((orders[name] != orders[names[0]]).any() for name in names):
        raise InterpError(f"Name the column that orders the visits with --visit: {some(names)} order them differently.")
    return next(iter(names), None)


def classes(tables: Tables, label: str) -> dict[str, str]:
    """The label's values, each with the codebook's words for it."""
    found: dict[str, tuple[str, str]] = {}
    for column in _columns(tables, label):
        levels = {code(key): text for key, text in column.variable.levels.items()}
        codes = column.level_codes()
        for one, spelt in zip(codes, column.cells[codes.index], strict=True):
            found.setdefault(one, (spelt if fold(spelt) == one else one, levels.get(one, spelt)))
    return dict(found[one] for one in sorted(found))


def guess_sides(values: Mapping[str, str], positive: Sequence[str], negative: Sequence[str]) -> tuple[list[str], ...]:
    """A side stays empty unless it is plain: swapped classes would go unnoticed."""
    taken = set(map(code, (*positive, *negative)))
    free = [value for value, text in values.items() if not {code(value), code(text)} & taken]
    if not negative:
        negative = [one for one in free if re.fullmatch(_HEALTHY, fold(values[one]))]
        negative = negative or [one for one in free if re.fullmatch(_NO, code(values[one])) and len(values) == 2]
        free = [one for one in free if one not in negative]
    if len(free) == 1 and bool(positive) != bool(negative):
        return list(positive or free), list(negative or free)
    return list(positive), list(negative)


def guess_identifiers(tables: Tables, names: Sequence[str]) -> dict[str, str]:
    """Those of the columns that identify a person, with what each holds."""
    kinds = (
        (name, identifier_kind([name, column.variable.title], column.cells, names))
        for name in names
        for column in _columns(tables, name)
    )
    return {name: kind for name, kind in kinds if kind}


def identifier_kind(names: Iterable[str], values: pd.Series, beside: Iterable[str] = ()) -> str | None:
    """What the variable holds, such as "a date of birth", or None.

    `names` are its column's name and its title, and `beside` has the other variables' names.
    """
    # "Phone: yes" says only that the patient has one.
    if values.str.lower().str.fullmatch(_ANSWER).all() and len(values):
        return None
    for words in map(_words, names):
        if kind := _kind_by_name(words):
            return kind
        for kind, (name, form) in _BY_VALUES.items():
            if _is_only(name, words) and mostly(form, values):
                return kind
        # "First" could be anything, but not beside "last" or "surname".
        if _is_only(_PART, words) and mostly(r"\D+", values):
            others = set(map(_words, beside)) - {words}
            if any(_is_only(_PART, other) or _kind_by_name(other) == "a name" for other in others):
                return "a name"
    return next((kind for kind, form in _IN_ANY_VALUE.items() if values.str.contains(form).any()), None)


def draft_entry(tables: Tables, name: str) -> tuple[dict[str, Any] | None, list[str]]:
    """A codebook entry for the column, and the codes that it takes for missing ones without being told.

    There is no entry where tables describe the column differently, since it would replace them all.
    """
    columns = _columns(tables, name)
    if any(column.variable != columns[0].variable for column in columns):
        return None, []
    entry, guessed = columns[0].variable, []
    try:
        read = [] if entry.is_categorical or columns[0].dates() is not None else [one.numbers() for one in columns]
    except InterpError:  # loading the draft then names it
        read = []
    if read and entry.minimum is None and entry.maximum is None:
        numbers = pd.concat([own for own, _ in read]).drop_duplicates()
        stray = stray_codes(numbers.astype(float).to_numpy()) & ~numbers.isin(list(map(code, entry.levels)))
        # An age of 77 among students may be true, so loading the draft asks about it.
        guessed, numbers = sorted(numbers[stray & (~numbers.str.fullmatch(r"\d\d"))]), numbers[~stray]
        patients = sum(len(one.table.cells) for one in columns)
        coded = 2 <= len(numbers) <= min(_LEVELS, patients // 3) and numbers.str.fullmatch(r"\d").all()
        if coded and not entry.says_how_to_read and not any(len(words) for _, words in read):
            entry = entry.model_copy(update={"levels": {one: one for one in sorted(numbers)}})
    return _written(entry, name, guessed), guessed


def _kind_by_name(words: str) -> str | None:
    for kind, (anywhere, alone) in _BY_NAME.items():
        if _is_only(f"{anywhere}|{alone}", words) or (
            re.search(rf"\b({anywhere.replace(' ', ' ?')})\b", words) and not re.search(_DERIVED, words)
        ):
            return kind
    return None


def _is_only(pattern: str, words: str) -> bool:
    """Whether the words say no more than that, and whose it is."""
    return bool(re.fullmatch(f"(({_WHOSE}) )*({pattern})( ({_WHOSE}))*".replace(" ", " ?"), words))


def _words(name: str) -> str:
    """`PatientName_2 (optional)` is `patient name`."""
    spaced = re.sub(r"\(.*?\)|(?<=[a-z])(?=[A-Z])", " ", name.replace("#", " number"))
    plain = unicodedata.normalize("NFKD", spaced.casefold()).encode("ascii", "ignore").decode()
    return " ".join(re.findall("[a-z]+", plain))


def _ranks(column: Column, id_column: str) -> np.ndarray:
    """Each row's place among its id's. NaN for a tie."""
    ids = column.table.cells[column.table.column(id_column)].to_numpy()
    times = pd.Series(visit_times(column)[0]).groupby(ids)
    first = times.rank(method="min")
    return first.where(first == times.rank(method="max")).to_numpy()


def _written(entry: Variable, name: str, guessed: list[str]) -> dict[str, Any]:
    fields = {"Levels": entry.levels or None, "Units": entry.units, "Minimum": entry.minimum, "Maximum": entry.maximum}
    given = {key: value for key, value in fields.items() if value is not None}
    return {"LongName": entry.title or name, **given, "Missing": entry.missing + guessed}


def _columns(tables: Tables, name: str) -> list[Column]:
    found = ((table, table.column(name), codebook.get(fold(name), UNDESCRIBED)) for table, codebook in tables)
    return [Column(table, own, entry) for table, own, entry in found if own is not None]


def named(names: Iterable[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, fold(name))]
