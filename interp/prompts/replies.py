"""What a generated reply says: where its reasoning ends, its label, and its explanation.

A field such as `"category": ...` decides alone. Without one, prose decides if it plainly asserts or denies a label.
Whatever is hedged, contradicted or only mentioned is no answer: small models echo the prompt, which names both labels.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from interp.prompts.prompt import Answers

# The default limits on a reply, without and with reasoning.
TOKENS, THINKING_TOKENS = 512, 4096
# What starts a reasoning block, and the text that closes it and leads to the answer.
REASONING_MARKS: dict[str, str] = {
    "<think>": "</think>",  # Qwen, GLM, DeepSeek and most others
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # EXAONE Deep
    "[THINK]": "[/THINK]",  # Mistral
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<unused94>thought": "<unused95>",  # MedGemma
    "◁think▷": "◁/think▷",  # Kimi
    "<seed:think>": "</seed:think>",  # Seed-OSS
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command A
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThinker
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",  # gpt-oss
    "<|content_thinking|>": "<|end_message|><|message_model|><|content_text|>",  # Inkling
    "to=self<|message|>": "<|eom|><|start|>assistant to=user<|message|>",  # Muse
}
REASONING_STARTS = tuple(REASONING_MARKS)
# Such as GLM's <answer> and <|begin_of_box|>.
_TAG = r"<[\w/|]+>"
_TAGS = rf"(?:{_TAG})*"
# The answer's header may come with no reasoning before it, or name a format. A server that leaves out control tokens
# reduces gpt-oss's marks to "analysis" and "assistantfinal".
_ANSWER_HEADER = r"(?:<\|channel\|>final(?: ?<\|constrain\|> ?\w+| json)?|to=user)<\|message\|>|assistantfinal"
_REASONING_START = re.compile("|".join([*map(re.escape, REASONING_MARKS), r"\Aanalysis(?=[A-Z])"]))
_REASONING_END = re.compile("|".join([*map(re.escape, REASONING_MARKS.values()), _ANSWER_HEADER]))
_OTHER_KEYS = r"classification|diagnosis|prediction|answer|label|class"
_QUOTES = str.maketrans(dict.fromkeys("\u201c\u201d", '"') | dict.fromkeys("\u2018\u2019", "'"))
_VALUE = r"""(?:(?P<quote>["'])(?P<quoted>[^\n]{0,200}?)(?:(?P=quote)|(?P<open>\Z))|(?P<bare>[^\n"{}]{1,400}))"""
_EXPLANATION = re.compile(
    r"""\bexplanation["']?\s*:\s*(?:"((?:[^"\\]|\\.)*)\\?(?:"\s*(?:[,}]|\Z)|\Z)|(.*))""", re.IGNORECASE | re.DOTALL
)
# Once a label is found, it is replaced by one of these.
# A mark's code is odd for the positive class. The first two marks are for a label that is alone in its class.
_FIRST_MARK, _MARK = 0xE000, "[\ue000-\ue7ff]"
_LABEL = f"(?P<label>{_MARK})"
_FILLER = r"(?:(?:an?|the|most|more|likely|probably|clearly|best|healthy|having|being|category|diagnosis|of) ){0,4}"
_NOUN = r"(?: (?:group|category|class|subject|patient|participant|individual|case|condition))?"
_WHOLE = re.compile(rf"(?:\w\) )?(?P<denied>(?:not|no|non) )?{_FILLER}{_LABEL}{_NOUN}(?: ?\((?P<aside>[^()]*)\))?")
_SUBJECT = r"(?:patient|person|individual|subject|participant|case|he|she|they|this)"
_STATES = (
    r"(?:(?:(?:is|are|be) |(?<=not ))in(?= the)|is an? (?:male|female|man|woman) with|is|are|be|ha(?:s|ve)"
    r"|(?:suffer(?:s|ing)?) from|experiencing|meets? (?:the )?(?:\w+ )?criteria for"
    r"|falls? (?:in|into|under)|belongs? (?:to|in))"
)
_ADVERBS = r"(?:(?:is|most|likely|probably|clearly|therefore|(?:appears?|seems?) to|to) ){0,3}"
_NAMED = r"(?:classif(?:y|ied)|categori[sz]ed?|diagnosed?|label(?:l?ed)?|identified) (?:\w+ ){0,3}?(?:as|with)"
# Any other word after a label may change its sense: "has control over".
_GOES_ON = r"because|based|due|given|as|since|with|and|but|rather|according|which|in th(?:e|is)"
_LEANS = r"(?:consistent with|indicative of)"
# A `weak` statement weighs evidence, and need not be the conclusion.
_STATEMENT = re.compile(
    rf"\b(?:(?P<denied>{_SUBJECT} (?:(?:does|do) not {_ADVERBS}{_STATES}|(?:is|are) not(?: {_STATES})?)"
    rf"|(?:(?:is|should) )?not (?:be )?{_NAMED}|(?P<weakly>not {_LEANS}|no (?:evidence|signs?|indications?) of))"
    rf"|{_SUBJECT} {_ADVERBS}{_STATES}|{_NAMED}|(?P<weak>(?:is|are|most|more) {_LEANS}|suggests?|indicates?)"
    rf"|(?:category|{_OTHER_KEYS}) (?:\w+ ){{0,4}}?(?:is|(?:would|should) be)):? {_FILLER}{_LABEL}"
    rf"{_NOUN}(?= ?(?:$|[,;:(-]|(?:{_GOES_ON})\b))"
)
_BOTH = re.compile(rf"{_LABEL}{_NOUN},? ?(?:or|and|/|vs|versus|nor|,) ?{_FILLER}(?!(?P=label)){_MARK}")
_SUPPOSED = re.compile(r"\b(?:if|whether|unless|when|either|neither|example|cannot|unable|insufficient|unclear)\b|\?")
_UNSURE = re.compile(
    r"\b(?:no|not|never|none|nothing|without|lack\w*|little|few|hardly|weak\w*|absen\w+|may|might|could|possib\w+"
    r"|unlikely|doubt\w*|wrong\w*|incorrect\w*|previously|was|were)\b"
)
# A clause that is no more than its statement stands apart from what came before its comma.
_BARE_START = re.compile(r"(?:,|\band) (?:(?:the|this|patient|i|we|would|is|should|be|can|most|likely|best) ){0,5}$")
_TURNS = re.compile(r"\b(?:but|however|although|though|yet|nevertheless|cannot|unable|insufficient|unclear|needed)\b")
_TAKEN_BACK = re.compile(r"ruled? out|exclu|unlikely|absent|negative|possib|suspect|unconfirmed|denied|not met")
_RELATIVE = re.compile(r"\b(?:mother|father|parents?|sister|brother|sibling|family|relatives?|spouse)\b")


@dataclass(frozen=True, repr=False)
class Written:
    """`text` is what the model wrote, until it ended or was `cut_off`. The template may have `opened` its reasoning."""

    text: str
    cut_off: bool = False
    opened: str = ""

    @property
    def whole(self) -> str:
        return self.opened + self.text

    def reasoning(self) -> str | None:
        """`text` up to where the answer starts: empty if it has no reasoning, and None if that does not end."""
        if (visible := after_reasoning(self.whole)) is None:
            return None
        if len(visible) == len(self.whole):
            return ""
        return self.text[: len(self.text) - len(re.sub(rf"\A(?:\s|{_TAG}|```(?:json)?)*", "", visible))]


@dataclass(frozen=True, repr=False)
class Parsed:
    """`prediction` is 1, 0, or None if the reply is unreadable. `visible` is the reply less its reasoning."""

    prediction: int | None
    explanation: str
    visible: str


def opened_reasoning(prompt: str) -> str:
    """The end of a prompt, if that opens a reasoning block. Some templates do."""
    return next((prompt[prompt.rfind(mark) :] for mark in REASONING_STARTS if prompt.rstrip().endswith(mark)), "")


def after_reasoning(reply: str) -> str | None:
    """What a reply says once it has stopped thinking. None if it never does."""
    visible = _REASONING_END.split(reply)[-1]
    return None if _REASONING_START.search(visible) else visible


def has_reasoning(reply: str) -> bool:
    """An empty block is none: some models write one when their thinking is switched off."""
    if (visible := after_reasoning(reply)) is None:
        return True
    return bool(_REASONING_START.sub("", _REASONING_END.sub("", reply.removesuffix(visible))).strip())


def find_label(reply: str, answers: Answers, *, finished: bool) -> tuple[int, Answers] | None:
    """Return the label's offset in `reply`, and the answers in the letter case that the reply uses.

    A label counts as the whole value of the opening's key (`"category": "Control"`), or as the whole reply.
    A mere mention does not: small models echo the prompt, which names both labels. Reasoning is passed over.
    An unfinished reply may go on, so its end does not close a value.
    """
    if (visible := after_reasoning(reply)) is None:
        return None
    labels = sorted(answers.positive + answers.negative, key=len, reverse=True)
    value = f"{_TAGS}(?P<label>{'|'.join(map(re.escape, labels))}){_TAGS}"
    key = _answer_key(answers)
    start = rf"\b{key}[\"'`*]*\s*[:=]\**\s*" if key else r"\A\s*"
    line_end = r"(?:[}\n]|\Z)" if finished else r"[}\n]"
    patterns = [
        rf"{start}(?P<quote>[\"'`]|\*\*){value}\.?(?P=quote)",
        rf"{start}{value}(?:\.\s|[ \t.,;]*{line_end})",
    ]
    if finished:
        patterns.append(rf"\A\s*{_TAGS}[\"'`*]*{value}[\s\"'`*.]*{_TAGS}\Z")
    for pattern in patterns:
        for match in re.finditer(pattern, visible, re.IGNORECASE):
            if spelt := _in_case_of(match["label"], answers):
                return len(reply) - len(visible) + match.start("label"), spelt
    return None


def visible_text(reply: str) -> str:
    """A reply less its reasoning and its model's own markup."""
    return re.sub(rf"{_TAG}|```(?:json)?", "", after_reasoning(reply) or "").strip()


def parse_reply(reply: Written, answers: Answers) -> Parsed:
    visible = visible_text(reply.whole)
    text = _marked(visible, answers)
    key = re.escape((_answer_key(answers) or "category").casefold())
    fields = _fields(text, key) or _fields(text, _OTHER_KEYS)
    classes = set(_values(text, fields, reply.cut_off) if fields else _prose(text, reply.cut_off))
    return Parsed(classes.pop() if len(classes) == 1 else None, _explanation(visible, text), visible)


def _answer_key(answers: Answers) -> str | None:
    """The name of the field that the opening begins: `category`."""
    keys = re.findall(r"\w+", re.sub(_TAG, "", answers.opening))
    return keys[-1] if keys else None


def _in_case_of(written: str, answers: Answers) -> Answers | None:
    for case in (str, str.lower, str.upper, str.capitalize, str.title):
        positive, negative = ([case(label) for label in side] for side in (answers.positive, answers.negative))
        if written in positive + negative:
            return Answers(positive, negative, answers.opening, answers.closing)
    return None


def _marked(visible: str, answers: Answers) -> str:
    """In lower case and without markdown, and with each label, or its initials if it has three words, as one mark."""

    def plain(text: str) -> str:
        text = re.sub(f"[*`#]|{_MARK}", "", text.translate(_QUOTES).casefold().replace('\\"', '"'))
        return re.sub(r"(?:[^\S\n]|_)+", " ", text).replace("n't", " not").replace("ca not", "cannot").strip()

    marks: dict[str, str] = {}
    for side, written in ((1, answers.positive), (0, answers.negative)):
        own = dict.fromkeys(map(plain, written))
        marks |= {label: chr(_FIRST_MARK + 2 * place + side) for place, label in enumerate(own, len(own) > 1)}
    initials = [("".join(word[0] for word in label.split()), mark) for label, mark in marks.items()]
    clear = {
        short: mark for short, mark in initials if len(short) > 2 and {m for s, m in initials if s == short} == {mark}
    }
    marks = clear | marks
    labels = sorted(marks, key=len, reverse=True)
    # "Cognitively normal" is "Cognitive Normal".
    names = "|".join(f"({'(?:ly)? '.join(map(re.escape, label.split(' ')))})" for label in labels)
    text = re.sub(rf"(?<!\w)(?:{names})(?!\w)", lambda match: marks[labels[(match.lastindex or 1) - 1]], plain(visible))
    return re.sub(rf"{_LABEL} ?\((?P=label)\)", r"\g<label>", text)


def _fields(text: str, keys: str) -> list[re.Match[str]]:
    """The fields of these names that look most like one: an explanation may use the word too."""
    for name in (rf"""(["'])(?:{keys})\1""", rf"^[\W\d]{{0,8}}(?:(?:final|predicted) )?(?:{keys})", rf"\b(?:{keys})"):
        pattern = rf"{name} ?[:=]\s{{0,20}}(?P<listed>\[\s{{0,20}})?{_VALUE}"
        if found := list(re.finditer(pattern, text, re.MULTILINE)):
            return found
    return []


def _values(text: str, fields: list[re.Match[str]], cut_off: bool) -> Iterator[int | None]:
    """Each field's class. One that was cut short might have gone on, and one that shows the format says nothing."""
    for match in fields:
        if (value := match["bare"]) is None:
            value, is_open = match["quoted"], match["open"] is not None
            if match["listed"] and not is_open and not text[match.end() : match.end() + 40].lstrip().startswith("]"):
                yield None
        else:
            value, *rest = re.split(r"\. |; | - |,? explanation\b|, *$", value, maxsplit=1)
            is_open = not rest and match.end() == len(text)
        if not (cut_off and is_open) and value.strip(". ") and not _BOTH.search(value):
            yield _whole(value)


def _whole(value: str) -> int | None:
    """A text that is a label, or its denial, and little else."""
    value = re.sub(r"[\"'{}\[\]]", "", value).replace("non-", "non ").strip(" .,;:!-")
    if not (match := _WHOLE.fullmatch(value)):
        return None
    found = _class_of(match)
    if (aside := match["aside"]) and re.search(_MARK, aside):
        return found if _whole(aside) == found else None
    doubts = (_SUPPOSED, _TAKEN_BACK, _UNSURE) if ord(match["label"]) % 2 else (_SUPPOSED, _TAKEN_BACK)
    return None if aside and any(doubt.search(aside) for doubt in doubts) else found


def _prose(text: str, cut_off: bool) -> list[int]:
    """Weak statements count only in a whole reply that has no other, names one label, and never turns.

    A reply that was cut off must open with its answer: later sentences may be thoughts on the way to another.
    """
    sentences = re.split(r"(?<=[.!?])[\"']?\s|\n", text)
    if cut_off:
        finished = sentences if text.endswith(".") else sentences[:-1]
        opening, whole = _statements(finished[:1])[0], _statements(finished)[0]
        return opening + whole if opening and whole else []
    strong, weak = _statements(sentences)
    is_one_sided = not (_TURNS.search(text) or len(set(re.findall(_MARK, text))) > 1)
    return strong or (weak if is_one_sided else [])


def _statements(sentences: list[str]) -> tuple[list[int], list[int]]:
    """The classes that are stated strongly, and weakly."""
    strong: list[int] = []
    weak: list[int] = []
    bare: set[int] = set()
    for sentence in dict.fromkeys(sentences):
        sentence = re.sub(r"[\"']", "", sentence).strip(" .!")
        if len(sentence) > 1000 or _SUPPOSED.search(sentence) or _BOTH.search(sentence):
            continue
        if (whole := _whole(re.sub(r"^\d\. ", "", sentence))) is not None:
            bare.add(whole)
        for match in _STATEMENT.finditer(sentence):
            is_weak = match["weak"] or match["weakly"]
            before = re.split(r";|\b(?:but|so|therefore|thus)\b", sentence[: match.start()])[-1]
            if (not is_weak and _BARE_START.search(before)) or not (_UNSURE.search(before) or _RELATIVE.search(before)):
                (weak if is_weak else strong).extend([] if (found := _class_of(match)) is None else [found])
    # Both labels, each on its own, are a list of the choices.
    strong += bare if len(bare) == 1 else ()
    return strong, weak


def _class_of(match: re.Match[str]) -> int | None:
    """To deny a class is to choose the other. To deny one of its several labels chooses nothing."""
    place, side = divmod(ord(match["label"]) - _FIRST_MARK, 2)
    return side if not match["denied"] else None if place else 1 - side


def _explanation(visible: str, marked: str) -> str:
    """The field of that name. Failing that the whole reply, unless it is little more than a label."""
    if found := _EXPLANATION.search(visible.replace("**", "")):
        text = found[2] if found[1] is None else found[1]
        return text.replace('\\"', '"').replace("\\n", "\n").strip("\"'} \n")
    return "" if re.search(_LABEL, marked) and len(re.findall(r"\w+", marked)) <= 6 else visible
