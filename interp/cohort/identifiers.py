"""Recognise a variable that identifies a person directly, by its name or by its values."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from interp.cohort.header import mostly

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
