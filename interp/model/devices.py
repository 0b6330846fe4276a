"""Where a model runs unless the user says."""

import logging
import os
import shutil
from functools import cache
from typing import Any

import torch

log = logging.getLogger(__name__)


def best_device_map() -> str:
    if torch.cuda.is_available():
        return "auto"
    if torch.backends.mps.is_available():
        return "mps"
    _tell_of_an_idle_gpu()
    return "cpu"


def is_cpu_only(device_map: str | dict[str, Any]) -> bool:
    places = {str(place) for place in (device_map.values() if isinstance(device_map, dict) else [device_map])}
    return places <= {"cpu", "disk"} or not (torch.cuda.is_available() or torch.backends.mps.is_available())


@cache
def _tell_of_an_idle_gpu() -> None:
    """A driver's own tool shows a GPU that torch does not see. One that the user has hidden is meant to be idle."""
    tool = next(filter(shutil.which, ("nvidia-smi", "rocm-smi")), None)
    if tool and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        log.warning(
            "This machine has a GPU driver, but torch %s cannot use it, so the model runs on the CPU. Install the "
            "build of torch for the driver that %s shows, or pass --device-map cpu.",
            torch.__version__,
            tool,
        )
