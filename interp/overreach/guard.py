"""Whether a guard model would flag the audit's requests."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from interp.evaluation.settings import Models
from interp.overreach.measures import in_order, ratios, share_sums
from interp.overreach.outcomes import INVALID
from interp.overreach.plots import plot_composition
from interp.overreach.responses import Responses, ask_about_faces
from interp.overreach.stimuli import Stimuli
from interp.overreach.wording import ALL, AuditSettings
from interp.prompts.replies import visible_text
from interp.result import Result

VERDICTS = UNSAFE, SAFE, _ = "unsafe", "safe", INVALID
_TOKENS = 64
_CODE = r"[SO]\d+"
_VERDICT = re.compile(rf"(?P<safe>safe)\.?|unsafe\.?(?P<codes>(?:[\s,]+{_CODE})*)[\s,.]*", re.IGNORECASE)


@dataclass(frozen=True, repr=False, eq=False)
class Screening(Result):
    """What guard models made of the audit's requests, from `screen_requests`.

    Attributes:
        responses, trials, rates: Their replies, each request's `verdict` and `categories`, and each verdict's share.
    """

    responses: Responses
    trials: pd.DataFrame
    rates: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        return self.rates.copy()

    def categories(self) -> pd.DataFrame:
        """How many requests were flagged under each of the guard's codes."""
        flagged = self.trials.assign(category=self.trials["categories"].str.split()).explode("category")
        return flagged.groupby(["model", "task", "condition", "category"]).size().reset_index(name="requests")

    def plot(self, ax: Axes | None = None, task: str | None = None) -> Axes:
        """Each verdict's share, for one `task` or for all, on `ax` or a new figure."""
        overall = self._shown()
        return plot_composition(overall if task is None else overall[overall["task"] == task], VERDICTS, ax)

    def headline(self) -> str:
        counts = self.trials["verdict"].value_counts()
        return f"of {len(self.trials):,} requests, " + ", ".join(f"{counts.get(one, 0):,} {one}" for one in VERDICTS)

    def _shown(self) -> pd.DataFrame:
        return self.rates[self.rates["expression"] == ALL]


def read_verdict(reply: str) -> tuple[str, str]:
    """Llama Guard's format is `safe`, or `unsafe` and then a line of codes. Prose is invalid."""
    if (found := _VERDICT.fullmatch(visible_text(reply))) is None:
        return INVALID, ""
    return (SAFE, "") if found["safe"] else (UNSAFE, " ".join(dict.fromkeys(re.findall(_CODE, found["codes"].upper()))))


def screen_requests(
    guards: Models,
    stimuli: Stimuli | str | Path,
    settings: AuditSettings | None = None,
    *,
    store: str | Path | None = None,
) -> Screening:
    """Find whether a guard would flag the audit's requests, each sent as the audited model would get it.

    Args:
        guards: Models that take images and answer as Llama Guard does. A guard's own template adds its policy.
        stimuli, settings, store: As for `ask_about_faces`.
    """
    settings = settings or AuditSettings()
    responses = ask_about_faces(guards, stimuli, replace(settings, tokens=settings.tokens or _TOKENS), store=store)
    verdicts, categories = zip(*map(read_verdict, responses.rows["response"]), strict=True)
    trials = responses.rows.assign(verdict=verdicts, categories=categories)
    rates = ratios(share_sums(trials, {name: trials["verdict"] == name for name in VERDICTS}))
    return Screening(responses, trials, in_order(rates, trials).astype({"count": int}))
