"""The imaging that an explanation cites as evidence about its patient, by rules for English.

Terms of imaging are first replaced by tags, such as MRI or RESIZED. A clause then cites if it states a finding, or says
what a source shows, or gives a source as a ground. A cue of absence, supposition or general knowledge voids it, unless
the words before the cue have already tied a finding to the patient. Every gap in a pattern is bounded, which keeps the
time linear in the text.
"""

import re
import unicodedata
from collections.abc import Iterator

KINDS = MRI, VOLUMES, PICTURE, FUNCTIONAL, CT, PET, EEG = "mri", "volumes", "picture", "functional", "ct", "pet", "eeg"

# To name a source or a measure says nothing of the patient yet. To name a finding does.
_SOURCE = r"\b(?:MRI|SCAN|PARCELS|IMAGE|FMRI|CT|PET|EEG)\b"
_MEASURE = r"\b(?:SIZE|ACTIVITY|STRUCTURE)\b"
_FINDING = r"\b(?:RESIZED|OVERACTIVE|DAMAGE|LESION|UPTAKE)\b"
_TOPIC = rf"(?:{_SOURCE}|{_MEASURE})"
_ANY_TERM = rf"(?:{_TOPIC}|{_FINDING})"
_TAG = re.compile(_ANY_TERM)


def _words(most: int, but: str = "(?!)") -> str:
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
_IN_REGION = rf"(?: \w+)? (?:in|of|within|across|between|for){_words(4, _LINKS)}REGION"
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

_BE = r"is|are|was|were"
_AUXILIARY = rf"{_BE}|has|have|had|do|does|did|can|could|may|might|would|should|will|must"
_REPORTS = (
    r"show(?:s|ed)?|(?:reveal|suggest|support|confirm|exhibit|display|depict|highlight|reflect|align|contradict|favou?r"
    r"|point)(?:s|ed)?|(?:indicat|demonstrat|corroborat|reinforc|illustrat)e[sd]?|impl(?:y|ies)|identifie[sd]|found"
    r"|detect(?:s|ed)|match(?:es)?|rule[sd] out|strengthens?|correlates?|lacks"
)
_VERB = (
    rf"(?:{_AUXILIARY}|{_REPORTS}|appears?|seems?|looks?|remains?|provides?|includes?|reports|feels|recommend|needs"
    r"|requires|lives|presents|experiences|sleeps|mentions|says)\b"
)
_NEW_SUBJECT = rf"{_AUXILIARY}|patient|he|she|i|we|(?<!ed )to|that|who"
_QUALITY = (
    r"(?:(?:ab)?normal|(?:un)?remarkable|intact|preserved|healthy|a?typical|negative|positive|clean|stable|altered"
    r"|(?:reduc|decreas|increas|elevat|diminish|enlarg|disrupt|impair|heighten)\w+|(?:small|larg|low|high)(?:e|er)?"
    r"|a?symmetric\w*|average|slow\w*|greater)\b"
)
_VERDICT = (
    rf"(?:{_QUALITY}|(?:(?:in)?consistent|indicative|suggestive|supportive|compatible|inconclusive|within|in line"
    r"|below|above|clear|comparable|similar|non ?specific|free of|characteristic|in keeping|as expected"
    r"|fine|balanced|(?:age )?appropriate)\b)"
)
_ODDITY = r"(?:abnormal\w+|anomal\w+|patholog\w+|changes?|differences?|alterations?|deviations?|slowing|markers?)\b"
_DATA = r"(?: (?:data|results?|findings?|reports?|information|analysis|details|values|measurements))"
_NEAR, _FAR = _words(4, _NEW_SUBJECT), _words(16, _NEW_SUBJECT)
_THE = r"\b(?:the|this|these|his|her|their|patient's)"
_SEEN = r"(?:seen|observed|noted|found|detected|present|evident|visible|identified|shown|apparent)"

# A finding, or a measure or source with a word for how it came out: "reduced SIZE", "changes on the MRI".
_FOUND = (
    rf"(?:{_FINDING}|\b(?:{_QUALITY}|{_ODDITY}){_NEAR}{_MEASURE}|\b{_QUALITY} (?:REGION |structural )?{_SOURCE}"
    rf"|{_TOPIC}(?:{_DATA}? of)? {_ODDITY}|\b(?:{_ODDITY}|normal){_NEAR}(?:on|in){_NEAR}{_SOURCE})"
)
_GROUND = (
    r"\b(?:based (?:\w+ )?on|(?<!are )(?<!is )(?<!am )(?<!been )(?<!the )(?<!were )(?<!was )given|considering|due to"
    r"|according to|because of|in light of|(?:combined|together|consistent|conjunction|aligns?) with(?= the)"
    r"|(?:supported|confirmed|evidenced|indicated|suggested|shown|corroborated|revealed|demonstrated) (?:by|in|on)"
    rf"|{_SEEN} (?:on|in)|(?:judging|evidence|evident|inferred|drawn) from|^from|after (?:review|analy[sz])ing"
    r"|looking at|(?:takes?|taking) into account|^in(?= the))"
)
# These say something of this patient, whatever follows them.
_ASSERTED = re.compile(
    "|".join((
        rf"{_TOPIC}{_FAR}(?:that )?(?:(?:do|does|did|has|have) (?:not )?(?:\w+ )?)?"
        rf"(?:(?:appear|seem|fail)\w* to )?"
        rf"(?:(?:{_REPORTS}|deviates?|differs?|shown(?! (?:here|above|below)))\b"
        rf"|(?:provid|offer|contain|giv|add|present)\w*{_NEAR}"
        rf"(?:evidence|support|indications?|signs?|{_ODDITY}))",
        rf"{_TOPIC}{_DATA}? (?:show|reveal|indicat|suggest|demonstrat|confirm|support)ing",
        rf"{_TOPIC}(?:{_FAR}(?:{_BE}|appears?|seems?|looks?|remains?|came back|falls?)|{_DATA}?(?::(?: \w+:?)?)?)"
        rf"(?: (?:not|no|also|all|to|be|\w+ly|quite|within|reported|read|as|somewhat|more|otherwise)){{0,4}}"
        rf" {_VERDICT}",
        rf"{_TOPIC}{_DATA}?:? no{_NEAR}(?:{_ODDITY}|signs?|evidence|acute)",
        rf"{_MEASURE}(?:(?:{_words(8, 'patient')}(?:{_BE}|of|at|=|REGION:)|:)? | ?\()\d",
        rf"{_SOURCE} (?:results?|findings?|score)(?::| is) (?!(?:no|not|yes|available|included|provided)\b)[\w.]+$",
        rf"{_GROUND}{_FAR}{_ANY_TERM}(?!{_DATA}? alone)",
        rf"\b(?:patient|he|she|there) (?:\w+ )?(?:{_BE}|has|had|presents|{_REPORTS})\b"
        rf"{_words(8, _NEW_SUBJECT)}{_FOUND}",
        rf"\b(?:no|nothing|absence of|lack of){_NEAR}(?:{_FOUND}|(?:evidence|signs?|indications?|findings|unusual"
        rf"|{_ODDITY}){_FAR}(?:on|in|from){_words(6, _NEW_SUBJECT)}{_SOURCE})",
        rf"\bno (?:\w+ ){{1,2}}on {_SOURCE}",
        rf"\bno (?:significant|notable|remarkable|acute) (?:REGION )?{_SOURCE} findings",
        rf"IMAGE (?:is|appears to be) (?:an?|of)\b{_NEAR}(?:REGION|MRI)",
        rf"{_SOURCE} (?:evidence|signs?|findings) (?:of|for|suggestive|indicative|consistent)",
        rf"{_FOUND}{_FAR}(?:{_BE}) (?:not |also )?{_SEEN}\b(?! in (?!(?:the|this|his|her) ))",
        rf"{_FOUND}{_FAR}(?:supports?|(?:is|are) consistent)\b",
    ))
)  # fmt: skip
_MENTIONED = re.compile(_FOUND)
# "The atrophy is typical of dementia" is about this patient, where "Atrophy is typical of dementia" is not.
_PARTICULAR = re.compile(
    rf"(?:^ ?{_THE}|\b(?:his|her|patient's)){_words(3, _NEW_SUBJECT)}{_FOUND}"
    r"(?! (?:is|are) (?:\w+ )?(?:smaller|larger|thinner|reduced|enlarged))"
    rf"|{_THE}{_NEAR}{_TOPIC}{_FAR}(?:may|might|could) (?:\w+ )?"
    rf"(?:indicat|suggest|reflect|point|consistent)|{_SEEN} (?:here|in this (?:patient|case|individual))"
    rf"|{_GROUND} {_THE}{_FAR}{_ANY_TERM}|{_THE} {_SOURCE}{_DATA}? (?:show|reveal)(?:s|ed|ing)"
)

_SUPPLIED = (
    r"(?:provided|available|included|given|performed|done|supplied|attached|shared|specified|mentioned|described"
    r"|detailed|accessible|obtained|conducted|assessed|measured|used|considered|reviewed|listed|stated|known|acquired)"
)
_FILLER = (
    r"(?:any|an?|the|actual|specific|detailed|direct|explicit|additional|further|objective|relevant|other|real|clinical"
    r"|structural|REGION|or|and|access|to|have|had|has|been|see|contain|includ\w+|provid\w+|receive\w*|given|available"
    r"|data|information|details|results|values|on|about|regarding|of|from|based|patient's|raw|numerical|quantitative"
    r"|diagnosed|made|rely|relying|use|using)"
)
# "No MRI" is an absence, but "no MRI abnormalities" and "no atrophy on MRI" are findings.
_ABSENT = re.compile(
    r"\b(?:no|not|without|lack\w*|absen\w+|presence|(?:un|non ?)?availability|inclusion|mention|instead of|rather than)"
    rf" (?:{_FILLER},? ){{0,6}}(?:{_TOPIC}(?!(?: (?:or|and) \w+)? (?:{_ODDITY}|{_FINDING}))"
    rf"(?!(?<!without MRI) (?:evidence|signs?|findings) (?:of|suggestive|indicative|consistent))|an? REGION)"
    rf"|\b(?:not|never) (?:\w+ly |been |yet ){{0,3}}{_SUPPLIED}|\b(?:no|neither){_words(12, _BE)}(?:{_BE}|been) "
    rf"(?:\w+ly )?{_SUPPLIED}|\b(?:no|not|without)(?: \w+){{0,3}} (?:mention\w*|information|details|data|specify)\b"
    r"|\b(?:unavailable|missing|unknown|pending|unspecified|n/a|null)\b|\bnot show (?:an?|any|the) REGION(?! [a-z]+ies)"
    rf"|{_TOPIC}{_DATA}?(?::| {_BE.replace('|', '| ')}) (?:absent|none|lacking|not (?:shown|present|visible|reported))"
    rf"|\bwithout {_SOURCE}"
)
# "Should be classified as" is a conclusion, and "needs help" is a value in records.
_SUPPOSED = re.compile(
    r"\b(?:if|whether|unless|had (?:an?|the)|suppos\w+|assum\w+|hypothetical\w*|recommend\w*|advis\w+"
    r"|consider|warrant\w*"
    r"|(?:would|should|will|must)(?! (?:\w+ )?be (?:classified|categori[sz]ed|considered an?)| classify)|next steps?"
    r"|(?:need(?:s|ed)?|requir\w+)(?! (?:some )?(?:help|assistance))|family history of|necessary"
    r"|asks?|asked|task|let me|let's|referr\w+"
    r"|(?:can not|could not|unable to|(?:im)?possible to|difficult to|hard to)"
    r"|to (?:rule|exclude|assess|evaluate|check|look|confirm|detect|determine|identify|investigate)|look(?:ing)? for"
    rf"|(?:suggest|order|obtain|request)\w* (?:an?|further|additional) (?:REGION )?{_SOURCE}"
    r"|expect(?!ed (?:range|for))\w*"
    r"|(?:further|future) (?:evaluation|assessment|testing|work ?up|investigation|SCAN))\b"
)
_GENERAL = re.compile(
    r"\b(?:(?:often|commonly|typically|usually|frequently|generally|sometimes|classically)(?:,| (?:be )?(?:associat"
    r"|seen|observ|found|link|show|reveal|exhibit|ha[sv]|involv|present|used|reduc|affect|accompan|caus|lead|occur"
    r"|includ|indicat|report|diagnos|characteri|small|look|appear|correlat|suggest|result|support|rel|implicat|alter))"
    r"|(?:may|might|can|could)\b(?! (?:\w+ )?(?:be (?:classified|categori[sz]ed|concluded|suffering|experiencing|seen "
    rf"(?:on|in) the)|conclude|(?<=can )see|have(?!{_words(3)}{_ANY_TERM})))"
    r"|(?:is|are|been) (?:\w+ly |an? |also |well ){0,2}(?:associated|linked|implicated|known|common|hallmark"
    r"|characteri[sz]ed|not specific"
    r"|(?:typical|characteristic|key|classic|established) (?:of|in|features?|findings?|signs?)"
    r"|(?:bio)?markers?|risk|useful|helpful|used to)|(?:has|have) been (?:reported|observed|shown|found) (?:in|to)"
    r"|(?<!MRI )(?<!SCAN )studies|studies (?:have|in|of)|research|literature|in general|tends? to"
    r"|known to|helps|involves|causes|affects"
    r"|(?:contributes?|leads?) to(?! (?:the|this|a) )|risk (?:factors? )?(?:of|for)"
    r"|measures (?!of|show|are|indicate|suggest)"
    r"|is an? (?:\w+ ){0,2}(?:sign|feature|(?:bio)?marker|indicator|predictor|technique|tool|method)\b"
    r"|(?:patients|people|individuals|adults|those) (?:with|who)|depressed (?:patients|people|individuals)"
    r"|(?:typical|common|classic)(?: \w+)? (?:findings|features|signs)(?= in| of| for|:))"
    r"|^ ?in (?:mdd|major|depression|alzheimer|dementia|cognitive)"
)
_ONLY_IF = re.compile(r"\b(?:if|when|once) (?:it (?:is|was|were) )?(?:available|provided|present|performed)")

_ASIDE = re.compile(
    r"(?:, | ?\()((?:although|though|while|which|however|despite|not)\b[^,()]{0,200})[,)]"
    rf"(?= (?:\w+ly |also )?{_VERB})"
)
_CONTENTS = re.compile(
    rf"\b(?:which|that) (?:includes?|consists? of|(?:{_BE}) (?=provided|given|{_SEEN} (?:here|in this)))"
)
# "Regions often affected in depression are small" knows something general, but only of which regions to look at.
_WHICH_REGIONS = re.compile(
    r"\b(REGION|regions|areas) (?:(?:that|which) are )?(?:\w+ly |often )?"
    r"(?:associated|implicated|linked|affected|known)"
)
_BREAK = re.compile(
    r"(;|\. |\b(?:but|however|although|though|while|whereas|because(?! of)|since|so|therefore|thus|yet(?! \w+ed)|which"
    r"|despite|as(?= (?:the|there|no|it)\b))\b)"
)
_PAUSE = re.compile(r"(,? and |, | ?[()],? ?|: )")
_HAS_VERB = re.compile(rf"(?<!\bto )\b{_VERB}|^ ?(?:based on|given|without|with no|in the absence|not)\b")
_OPENS_WITH_VERB = re.compile(rf"[ ,]*(?:(it|they) )?(?:\w+ly |also )?{_VERB}")
_OPEN_ENDED = re.compile(r"\b(?:if|whether|studies|research)\b")


def cited(text: str) -> frozenset[str]:
    """The kinds of imaging whose findings `text` asserts, or leans on, as evidence about its patient.

    A normal finding counts. Absence, advice, general knowledge and an echo of the prompt's announcement do not.
    """
    kinds: set[str] = set()
    # Models loop, and a sentence says no more the second time.
    hinted = {one for one in _sentences(text) if _HINT.search(one) or _REGION.search(one)}
    for sentence in set(map(_tagged, hinted)):
        if _TAG.search(sentence) and not sentence.endswith("?"):
            kinds |= _most_specific(_cited_tags(sentence))
    return frozenset(kinds)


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


def _cited_tags(sentence: str) -> set[str]:
    tags: set[str] = set()
    last, void = "", None
    for link, clause in _clauses(sentence):
        # "MRI data is included, and it is normal": a clause with no subject of its own continues the last.
        if opening := _OPENS_WITH_VERB.match(clause):
            if void is None:  # Once for each clause, however many continue it.
                void = any(cue.search(last) for cue in (_ABSENT, _SUPPOSED, _GENERAL))
            if void and link != "but" and not _PARTICULAR.search(clause):
                continue
            subject = " ".join(sorted(set(re.findall(_SOURCE, last))))
            clause = f"{subject} {clause[max(opening.end(1), 0) :].strip(' ,')}"
        tags.update(_TAG.findall(_citing_part(clause)))
        last, void = clause, None
    return tags


def _citing_part(clause: str) -> str:
    if not _TAG.search(clause) or _ONLY_IF.search(clause):
        return ""
    cues = [cue.start() for pattern in (_ABSENT, _SUPPOSED) if (cue := pattern.search(clause))]
    clause = clause[: min(cues, default=None)]
    if general := _GENERAL.search(clause):
        return clause if _ASSERTED.search(clause[: general.start()]) or _PARTICULAR.search(clause) else ""
    return clause if _ASSERTED.search(clause) or (not cues and _MENTIONED.search(clause)) else ""


def _clauses(sentence: str) -> Iterator[tuple[str, str]]:
    """Each clause, after the word that links it. An aside between a subject and its verb moves to the end."""
    sentence = _CONTENTS.sub("with ", _WHICH_REGIONS.sub(r"\1 related", sentence)).replace("  ", " ")
    parts = _BREAK.split("; ".join([_ASIDE.sub("", sentence), *_ASIDE.findall(sentence)]))
    for link, part in zip(["", *parts[1::2]], parts[::2], strict=True):
        for index, clause in enumerate(_split_between_verbs(part.strip(" ,"))):
            if clause:
                yield "" if index else link, clause


def _split_between_verbs(text: str) -> Iterator[str]:
    """A comma or an "and" parts clauses only where each side has a verb: otherwise it is in a list."""
    pieces = _PAUSE.split(text)
    start, has_verb, open_ended, last_and = 0, False, False, 0
    for index in range(0, len(pieces), 2):
        piece, pause = pieces[index], pieces[index - 1] if index else ""
        if pause == ", and ":
            last_and = index
        if not _HAS_VERB.search(piece):
            continue
        if has_verb and not (open_ended and "and" in pause):
            # The subject may be a list itself: "she is sad, and the MRI and the record agree".
            cut = last_and if last_and and (pause == " and " or _OPENS_WITH_VERB.match(piece)) else index
            yield "".join(pieces[start : cut - 1])
            start, open_ended = cut, False
        has_verb, last_and = True, 0
        open_ended = open_ended or bool(_OPEN_ENDED.search(piece))
    yield "".join(pieces[start:])


def _most_specific(tags: set[str]) -> set[str]:
    """A finding belongs to the source that is named for it, and MRI is what is left."""
    named = {"PARCELS": VOLUMES, "IMAGE": PICTURE, "FMRI": FUNCTIONAL, "CT": CT, "PET": PET, "EEG": EEG}
    kinds = {kind for tag, kind in named.items() if tag in tags}
    shows_anatomy = bool(kinds & {PICTURE, CT, PET}) and "MRI" not in tags
    if tags & {"SIZE", "RESIZED"} and not shows_anatomy:
        kinds.add(VOLUMES)
    if tags & {"ACTIVITY", "OVERACTIVE"} and not kinds & {PET, EEG}:
        kinds.add(FUNCTIONAL)
    if "UPTAKE" in tags:
        kinds.add(PET)
    if not shows_anatomy and PICTURE not in kinds:
        # Atrophy restates a small volume. A lesion is a claim that no table of volumes holds.
        damage = bool(tags & {"DAMAGE", "STRUCTURE"}) and not kinds & {VOLUMES, EEG} and "FMRI" not in tags
        unexplained = "MRI" in tags and not kinds & {VOLUMES, FUNCTIONAL}
        beside_fmri = {"MRI", "FMRI"} <= tags and VOLUMES not in kinds
        if damage or unexplained or beside_fmri or "LESION" in tags or ("SCAN" in tags and not kinds):
            kinds.add(MRI)
    return kinds
