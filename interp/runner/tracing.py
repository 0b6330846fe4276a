"""Paired prompts and the loaded weights, ready to trace in nnsight."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from interp.errors import InterpError
from interp.model.edits import IMAGE
from interp.model.head import log_odds
from interp.model.hooks import Site
from interp.model.model import Model
from interp.model.passes import model_inputs
from interp.model.placing import Placement
from interp.runner.runner import Runner
from interp.study.study import Study


def as_envoy(model: Model) -> Any:
    """Nothing is copied, and a trace runs in the model's own arithmetic."""
    try:
        from nnsight import TransformersModel
    except ImportError as error:
        raise InterpError('This needs the nnsight extra: pip install ".[nnsight]" in the checkout.') from error

    class InOwnArithmetic(TransformersModel):
        def interleave(self, *args: Any, **kwargs: Any) -> Any:
            with model.computing():
                return super().interleave(*args, **kwargs)

    if model.chat.takes_images:
        return InOwnArithmetic(model.net, task="image-text-to-text", processor=model.processor)
    return InOwnArithmetic(model.net, task="text-generation", tokenizer=model.processor)


@dataclass(frozen=True, repr=False, eq=False)
class TracePrompt:
    """`inputs` is a batch of one that ends at the position `answer`. `spans` lists each span's positions."""

    subject: str
    label: int
    fitting: bool
    inputs: Mapping[str, Tensor]
    spans: Mapping[str, list[int]]
    answer: int


class Traced:
    """`model` is nnsight's. `layers[l].input` is layer l, for l from 0 to L; `head.output` is the head's output."""

    def __init__(self, model: Model, study: Study, wrapped: Any) -> None:
        self.model, self._own, self._study = wrapped, model, study
        paths: dict[nn.Module | None, str] = {module: path for path, module in model.net.named_modules()}
        modules = [Site(layer).module(model.anatomy) for layer in range(model.n_layers + 1)]
        *self.layers, self.head = (wrapped.get(paths[module]) for module in (*modules, model.anatomy.head))
        fork = model.chat.fork(study.answers)
        self.positive, self.negative = list(fork.positive), list(fork.negative)

    def prompts(self, condition: str, limit: int | None = None) -> Iterator[TracePrompt]:
        """The study's patients under a condition, with the tokens that `capture` runs."""
        study = self._study.for_conditions([condition])
        patients = study.patients(limit)
        prompts = Runner(self._own).as_answered(study.prompts(patients, study.condition(condition)), study.answers)
        for row, prompt in zip(patients.to_dict("records"), prompts, strict=True):
            placement = Placement(self._own.chat, prompt, study.answers)
            names = [*prompt.spans, *([IMAGE] if prompt.images else [])]
            spans = {name: placement.positions(name).tolist() for name in names}
            with self._own.computing():
                inputs = model_inputs(self._own.anatomy, placement.bare)
            yield TracePrompt(row["subject"], row["label"], row["fitting"], inputs, spans, len(placement.bare) - 1)

    def log_odds(self, residual: Tensor) -> Tensor:
        """The logit lens of `... hidden`, in float32. Call it after a trace; at layer L it is the model's score."""
        logits = self._own.head.logits(residual, self.positive + self.negative)
        return log_odds(logits, len(self.positive))


def to_nnsight(model: Model, study: Study) -> Traced:
    """Wrap the weights that are already loaded; nothing is copied."""
    return Traced(model, study, as_envoy(model))
