"""One job on several models, local or served."""

import gc
import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import torch

from interp.errors import InterpError, describe
from interp.model.model import Model
from interp.model.spec import ModelSpec
from interp.prompts.prompt import Prompt
from interp.runner.base import BaseRunner
from interp.runner.cluster import Cluster
from interp.runner.cluster_runner import ClusterRunner
from interp.runner.endpoint import EndpointRunner
from interp.runner.runner import Runner
from interp.runner.unfinished import whole_job

Done = TypeVar("Done")

log = logging.getLogger(__name__)


def with_each_model(
    specs: Sequence[tuple[ModelSpec, Model | None]],
    job: Callable[[BaseRunner, ModelSpec], Done],
    store: str | Path | None,
    cluster: Cluster | None = None,
) -> tuple[dict[str, Done], dict[str, str]]:
    """Results and causes of failure, by title. Models are loaded one at a time, and one that fails stops no other."""

    def run(spec: ModelSpec, loaded: Model | None) -> Done:
        if spec.endpoint is not None:
            return job(EndpointRunner(spec, store), spec)
        if cluster is None:
            return job(Runner(loaded or spec.load(), store), spec)
        with closing(ClusterRunner(cluster, spec, store)) as runner:
            return job(runner, spec)

    done, failures = {}, {}
    with whole_job() as whole:
        for spec, loaded in specs:
            try:
                done[spec.title] = run(spec, loaded)
            except Exception as error:
                failures[spec.title], whole.has_failed = describe(error), True
            if len(specs) > 1:
                if spec.title in failures:
                    log.warning("%s failed: %s", spec.title, failures[spec.title])
                gc.collect()
                torch.cuda.empty_cache()
    if not done:
        raise InterpError(("Every model failed. The first: " if len(specs) > 1 else "") + next(iter(failures.values())))
    return done, failures


def thinks_first(runner: BaseRunner, spec: ModelSpec, prompt: Prompt) -> bool:
    """Whether replies start with reasoning. Only a local model can be checked for that."""
    return isinstance(runner, Runner) and runner.thinks(prompt) if spec.thinking is None else spec.thinking
