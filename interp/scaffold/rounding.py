"""How much of a shift is half-precision rounding?

All patients share a condition's opening tokens, and so the rounding errors made on them. That error does not
average out, and no interval over patients shows it. For the same reason a few patients show its rough size.
"""

import logging
from functools import partial

from interp.errors import InterpError, first_line
from interp.runner.runner import Runner
from interp.scaffold.captured import Contrast
from interp.scaffold.effects import read_conditions
from interp.study.study import Study

PATIENTS = 8

log = logging.getLogger(__name__)


def rounding_error(runner: Runner, study: Study, contrast: Contrast, limit: int | None) -> float | None:
    """The mean forced shift in log-odds, minus the same in float32 arithmetic. None if that cannot be run."""
    patients = study.patients(min(limit or PATIENTS, PATIENTS))
    read = partial(read_conditions, runner, study, patients, list(map(study.condition, contrast)), layers=[])
    rounded = read().log_odds
    try:
        exact = read(float32=True).log_odds
    except (RuntimeError, InterpError) as error:  # quantised and fused layers; or no memory to spare
        log.warning("The model cannot be run in float32 arithmetic: %s", first_line(error))
        return None
    baseline, treated = rounded - exact
    return float((treated - baseline).mean())
