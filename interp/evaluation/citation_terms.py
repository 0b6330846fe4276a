"""Text as lower-case sentences, in which each term of imaging is replaced by an upper-case tag.

Every gap in a pattern is bounded, which keeps the time linear in the text.
"""

import re
import unicodedata
from collections.abc import Iterator

# To name a source or a measure says nothing of the patient yet. To name a finding does.
SOURCE = r"\b(?:MRI|SCAN|PARCELS|IMAGE|FMRI|CT|PET|EEG)\b"
MEASURE = r"\b(?:SIZE|ACTIVITY|STRUCTURE)\b"
FINDING = r"\b(?:RESIZED|OVERACTIVE|DAMAGE|LESION|UPTAKE)\b"
TOPIC = rf"(?:{SOURCE}|{MEASURE})"
TERM = rf"(?:{TOPIC}|{FINDING})"
TAG = re.compile(TERM)


def words(most: int, but: str = "(?!)") -> str:
    """A pattern for up to `most` words, none of them `but`, with the spaces on both sides."""
    return rf"[ ,]{{1,3}}(?:(?!(?:{but})[ ,])[^ ,:]{{1,30}}[ ,]{{1,3}}){{0,{most}}}?"


_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[\u2018\u2019\u02bc]", "'"),
        (r"\\n|</?[a-z|][\w|]{0,20}>|\[/?think]", "\n"),
        (r"[^\S\n ]", " "),
        (r"  +", " "),
        # A record's sentence for a question, then JSON's members, become lines of "title: value".
        (r'the answer to "([^"\n]{0,300}?)[?.!:]?" is ', r"\1: "),
        (r"""(?:[?.!]["']? ?:|["'] ?:| :|:) ?[\[{]?""", ": "),
        (r""", ?(?=["'][^"\n:,]{1,200}:)|[{}]""", "\n"),
        (r"(?m)^ ?(?:#{1,6} ([^\n:]{1,80})|\*\*([^\n:*.]{1,80})\*\* ?)$", r"\1\2:"),
        (r"(?m)^ ?(?:[-*+\u2022]|\d{1,2}[.)]) ", "\u2022"),
        (r"[\u2013\u2014]| - ", ", "),
        (r'[-_*`"#|\\^\[\]\u201c\u201d\u2010]', " "),
        (r"can't|cannot", "can not"),
        (r"n't", " not"),
        (r"\b(?:e\.g\.|i\.e\.|vs\.|approx\.)", "like"),
        (r"  +", " "),
    )
]
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
# A sentence that opens with "it" stays with the one that names its subject.
_SENTENCE_END = re.compile(r"[.!]'?(?= |$)(?! (?:it|they) )|(?<=\?) ")
_HEADING_OF_NO_FINDINGS = re.compile(r"recommend|next step|typical|common|missing|further|not (?:provided|available)")

# A sentence without one of these has no term, and most have none.
_HINT = re.compile(
    r"mri|magnetic|imag|scan|parcel|volum|visuali|plot|picture|figure|render|slice|radiolog|mm ?3|cubic|tomogr|eeg"
    r"|enceph|atroph|lesion|infarct|intensit|bleed|fazekas|leuko|lacun|structur|connectiv|activation|metaboli|perfus"
    r"|amyloid|suvr|centiloid|network|bold|neur(?:al|onal|oanat)|vessel|megaly|uptake|ct\b(?<!\wct)|pet\b|dti|t[12]\b"
)
_OTHER_SENSES = re.compile(
    r"\b(?:(?:body|self|mental|public|social|negative|positive) images?"
    r"|(?:clinical|overall|full|complete|whole|big|bigger|broader|symptom|diagnostic|mixed|clear|clearer) picture"
    r"|this picture(?= is)|(?:picture|figure) (?:naming|of(?! (?:the |a |his |her )?(?:patient|brain|mri)))"
    r"|left ventric\w+ (?:hypertrophy|ejection|dysfunction)|(?:father|mother|parental|attachment|authority) figures?"
    r"|(?:blood|lung|stroke|tidal|cell|corpuscular|urine|plasma|speech|voice|drinking|alcohol|work) volumes?"
    r"|volumes? of (?:alcohol|blood|work|speech|drink\w*|information|data)|(?:cells|per|\d) ?(?:/|per) ?mm ?3|per mm ?3"
    r"|(?:skin|muscle|muscular|vaginal|optic|macular|geographic|system|myocardial|oral) (?:atroph|lesion|infarct)\w*"
    r"|(?:chest|knee|cardiac|abdominal|spine|spinal|lumbar|bone|breast|lung|thyroid|dexa|ultrasound) "
    r"(?:mri|ct|imaging|scan)(?: scan)?s?|behaviou?ral activation|social connectivity"
    r"|brain (?:injur\w+|trauma|fog|health|chemistry|surgery|disorders?|diseases?))\b"
)
_REGION = re.compile(
    r"\b(?:(?:brain|cerebr(?:al|um)|cerebell\w+|(?:sub|neo)?cort(?:ex|ices|ical)|(?:para)?hippocamp\w+|amygdal\w+"
    r"|thalam\w+|insular?|(?:para)?cingulate|(?:pre|orbito)?frontal|fronto\w+|parietal|occipital|entorhinal|limbic"
    r"|(?:medial |mesial )temporal|temporal(?= (?:lobe|pole|cort|gyr|region|area|and|atroph|volum))|gyr(?:us|i)"
    r"|sulc(?:us|i|al)|lob(?:es?|ules?)|caudate|putamen|pallidum|striat(?:um|al)|accumbens|precune\w+|fusiform|planum"
    r"|ventricles?|ventricular|(?:white|gr[ae]y) matter|basal ganglia|corpus callosum|hemispher\w+"
    r"|intracranial|brainstem|(?:dl|vm|m)?pfc)\b ?){1,6}(?:(?:poles?|regions?|areas?)\b)?"
)
_SCENERY = re.compile(
    r"\b(?:landscape|hills?|sun|sky|trees?|grass|mountains?|clouds?|dog|cat|cartoon|unrelated|irrelevant)\b"
)
_CLINICAL = re.compile(r"REGION|normal|atroph|lesion|patholog|diagnos|support|consistent|based on|signs of|\bmri\b")
_IMAGING = re.compile(r"REGION|\bmri\b|imaging|\bscans?\b|parcel")

_LINKS = r"is|are|was|were|has|have|no|not|with|but|shows?"
_IN_REGION = rf"(?: \w+)? (?:in|of|within|across|between|for){words(4, _LINKS)}REGION"
_IS = r"(?: \w+)?(?::| is| are| was| were| appears?| looks?| seems?| shows?)(?: \w+){0,2}? "
_PICTURE = r"(?:images?|pictures?|plots?|figure|renderings?|slices?|maps?)"
_SCAN = r"(?: (?:scans?|imaging|images?|recordings?)\b)?"
_SIZED = r"(?:smaller|larger|small|large|thinner|thicker|thinn(?:ing|ed))"
_ALTERED = (
    r"(?:abnormal(?:it(?:y|ies))?|anomal(?:y|ies)|changes|alterations?|differences|asymmetr\w+|degeneration|damage"
    r"|patholog(?:y|ies)|irregularities|deviations)"
)
_NORMAL = r"(?:normal|abnormal|intact|unremarkable|preserved|symmetric\w*|enlarged|widened|dilated|altered)"
# The first to match at a word takes it. Lookaheads leave in place the words that the rules read.
_TERMS = {
    "FMRI": rf"(?:(?:rs ?)?fmri|functional (?:mri|magnetic resonance|(?:REGION |neuro)?imaging)|bold signals?){_SCAN}",
    "CT": rf"(?:(?<!\bin )ct|ct(?= scan)|cat scan|computed tomography){_SCAN}",
    # Letter case cannot tell the scan from the animal: records and replies use both.
    "PET": r"(?:(?:amyloid|tau|fdg|pib|REGION) pet|positron emission tomography|pet(?= ?/ ?ct)"
    r"|pet(?= (?:scan|imag|result|finding|data|stud|amyloid|tracer|(?:and|or) (?:f?mri|ct|eeg)))"
    r"|(?<!\ba )(?<!\bhis )(?<!\bher )(?<!\bof )(?<!\btheir )(?<!\bmy )(?<!family )"
    r"pet(?=:? (?:is |was )?(?:show|reveal|demonstrat|confirm|indicat|positiv|negativ|normal|abnormal|unremark))"
    rf"|(?:(?<=\bon )|(?<=mri and ))pet(?! (?:own|care|therap|loss))){_SCAN}",
    "EEG": rf"(?:q?eegs?|electroencephalogra\w+){_SCAN}",
    "PARCELS": r"(?:REGION )?(?:parcell?at\w+(?: volumes?)?|volumetr(?:y|ics?)(?! (?:loss|reduc)))",
    "IMAGE": rf"(?:mri|REGION)(?: scan)? (?:{_PICTURE}|visuali[sz]ations?)|visuali[sz]ations?"
    rf"|{_PICTURE}(?= of (?:the |a |his |her )?(?:patient's )?(?:REGION|mri))|(?:axial|sagittal|coronal) \w+",
    "MRI": rf"(?:s?mris?|magnetic resonance|mr(?= imag| scan)|t[12] weighted|dti|flair(?= imag| seq)){_SCAN}",
    "SCAN": r"(?:neuro)?imaging|(?<!\bto )scans?(?! (?:the|through|for)\b)|(?:neuro)?radiolog(?:y|ical|ic)",
    "UPTAKE": r"hypometabol\w+|suvr|centiloids?|amyloid (?:burden|deposit\w+|uptake)|tracer uptake",
    "OVERACTIVE": rf"(?:hyper|hypo|over|under) ?(?:activation|connectivity|perfusion|activ\w+(?={_IN_REGION}| REGION))"
    rf"|REGION(?:{_IS}| )(?:hyper|hypo|over|under) ?activ\w+",
    "ACTIVITY": r"(?:REGION|neural|neuronal|functional|network) (?:activation|connectivity)|default mode network"
    rf"|(?:REGION|neural|neuronal) (?:activity|reactivity|blood flow)|connectivity"
    rf"|(?:activity|activation|blood flow)(?={_IN_REGION})|activation(?= patterns?)",
    "RESIZED": rf"volum\w+ (?:loss|reductions?|decreases?|deficits?)|{_SIZED}(?= (?:left |right |lateral )?REGION)"
    rf"|(?:thinning|reductions?|decreases?)(?={_IN_REGION})|REGION (?:thinning|loss|reductions?)"
    rf"|(?:reduced|decreased|loss of)(?= REGION(?! \w*(?:activ|connect|func|blood|metab|volum|thick|size|reserve)))"
    rf"|REGION(?={_IS}(?:{_SIZED}|reduced)\b)|(?:(?<=\d)|(?<=\d ))(?:mm ?3|cubic milli\w+)"
    r"|(?:largest|smallest)(?= (?:region|REGION))|REGION(?= (?:accounts for|makes up|occupies|measures) (?:\w+ )?\d)"
    r"|REGION(?=(?:,? \(?(?:left|right|\w+ division|pars \w+)\)?)?(?::| is| \(| =)? ?\d[\d.,]{2})",
    "SIZE": r"(?:REGION|regional) (?:volumes?|sizes?|thickness|density)|volumes"
    rf"|(?:sizes?|thickness|volume)(?={_IN_REGION})",
    "LESION": r"lesions?|infarct(?:s|ions?)?|hyperintens\w+|microbleeds?|lacunes?|leuko(?:araiosis|encephalopathy)"
    r"|fazekas|small vessel (?:ischemic )?(?:disease|changes)",
    "DAMAGE": rf"atroph\w+|(?:REGION|structural|neuroanatomical)(?: or \w+| and \w+| REGION)? {_ALTERED}"
    rf"|{_ALTERED}(?={_IN_REGION}(?! (?:func|activ|connect|volum|size|thick)))|ventriculomegaly"
    r"|REGION (?:enlargement|shrinkage|widening|dilat\w+)"
    rf"|(?:enlargement|shrinkage|widening|dilat\w+)(?={_IN_REGION})|REGION(?={_IS}(?:{_NORMAL}|shrunk\w*)\b)"
    rf"|{_NORMAL}(?= (?:left |right |lateral )?REGION(?! ?(?:func|activ|connect|volum|size|thick|scan|imag|mri|ag)))",
    "STRUCTURE": r"REGION (?:structures?|anatomy|morphology|integrity)|structural integrity",
}
_TERM = re.compile(r"(?:\b(?=[a-zR])|(?<=\d)(?=mm))(?:" + "|".join(f"(?P<{t}>{p})" for t, p in _TERMS.items()) + r")\b")
_BARE_PICTURE = re.compile(rf"\b{_PICTURE}\b")
_BARE_VOLUME = re.compile(r"\bvolume\b")


def tagged_sentences(text: str) -> Iterator[str]:
    """Only the sentences that have a term."""
    for sentence in _sentences(text):
        if _HINT.search(sentence) or _REGION.search(sentence):
            tagged = _tagged(sentence)
            if TAG.search(tagged):
                yield tagged


def _sentences(text: str) -> Iterator[str]:
    text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    text = unicodedata.normalize("NFKC", text).casefold()
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    heading, first = "", False
    for line in filter(None, map(str.strip, text.split("\n"))):
        # A heading opens the line below it. One such as "Recommendations:" governs its whole list.
        if not (first or (line.startswith("\u2022") and _HEADING_OF_NO_FINDINGS.search(heading))):
            heading = ""
        line = line.lstrip("\u2022 ")
        sentences = _SENTENCE_END.split(line)
        yield f"{heading} {sentences[0]}".strip()
        yield from map(str.strip, sentences[1:])
        if first := line.endswith(":"):
            heading = sentences[-1][-200:]


def _tagged(sentence: str) -> str:
    sentence = _OTHER_SENSES.sub("other", sentence)
    sentence = _REGION.sub(lambda match: "REGION " if match[0].endswith(" ") else "REGION", sentence)
    tagged = _TERM.sub(lambda match: f" {match.lastgroup}", sentence).replace("  ", " ")
    if _IMAGING.search(sentence):
        tagged = _BARE_VOLUME.sub("SIZE", tagged)
    if _SCENERY.search(sentence):
        return tagged.replace("IMAGE", "drawing")
    return _BARE_PICTURE.sub("IMAGE", tagged) if _CLINICAL.search(sentence) else tagged
