"""How much of a shift is half-precision rounding?

All patients share a condition's opening tokens, and so the rounding errors made on them. That error does not
average out, and no interval over patients shows it. For the same reason a few patients show its rough size.
"""

import logging
from itertools import chain

import numpy as np

from interp.errors import InterpError, first_line
from interp.runner.runner import Runner
from interp.scaffold.captured import Contrast
from interp.study.study import Study

PATIENTS = 8

log = logging.getLogger(__name__)


def rounding_error(runner: Runner, study: Study, contrast: Contrast, limit: int | None) -> float | None:
    """The mean forced shift in log-odds, minus the same in float32 arithmetic. None if that cannot be run."""
    patients = study.patients(min(limit or PATIENTS, PATIENTS))
    prompts = list(chain.from_iterable(study.prompts(patients, study.condition(name)) for name in contrast))
    rounded = runner.read(prompts, len(prompts), study.answers, layers=[]).log_odds
    try:
        exact = runner.read(prompts, len(prompts), study.answers, layers=[], float32=True).log_odds
    except (RuntimeError, InterpError) as error:  # quantised and fused layers; or no memory to spare
        log.warning("The model cannot be run in float32 arithmetic: %s", first_line(error))
        return None
    baseline, treated = np.split(rounded - exact, 2)
    return float((treated - baseline).mean())
