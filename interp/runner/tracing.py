"""Paired prompts and the loaded weights, ready to trace in nnsight."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from interp.errors import InterpError, needs_extra
from interp.model.edits import IMAGE
from interp.model.head import log_odds
from interp.model.hooks import Site
from interp.model.model import Model
from interp.model.passes import model_inputs
from interp.model.placing import Placement
from interp.prompts.paired import PairedPrompts, as_paired
from interp.prompts.prompt import Fork
from interp.runner.runner import Runner


@dataclass(frozen=True, repr=False, eq=False)
class TracePrompt:
    """One unit's prompt, with the tokens that `capture` runs.

    Attributes:
        subject, label, fitting: The unit, its label (NaN if it has none), and its side of the split.
        inputs: For `model.trace(**inputs)`: a batch of one.
        spans: The positions of each span's tokens.
        answer: The answer position, which is the last.
        positive, negative: The token ids of its answers.
    """

    subject: str
    label: float
    fitting: bool
    inputs: Mapping[str, Tensor]
    spans: Mapping[str, list[int]]
    answer: int
    positive: list[int]
    negative: list[int]


class Traced:
    """A model and its data in nnsight.

    Attributes:
        model: nnsight's model.
        layers: `layers[l].input` is layer l, for l from 0 to L, in every family.
        head: The unembedding.
    """

    def __init__(self, model: Model, data: PairedPrompts) -> None:
        self.model, self._own, self._data = _as_envoy(model), model, data
        paths: dict[nn.Module | None, str] = {module: path for path, module in model.net.named_modules()}
        modules = [Site(layer).module(model.anatomy) for layer in range(model.n_layers + 1)]
        *self.layers, self.head = (self.model.get(paths[module]) for module in (*modules, model.anatomy.head))

    @property
    def positive(self) -> list[int]:
        """The token ids of the positive answers, if all units have the same."""
        return list(self._fork.positive)

    @property
    def negative(self) -> list[int]:
        """Those of the negative ones."""
        return list(self._fork.negative)

    def prompts(self, condition: str, limit: int | None = None) -> Iterator[TracePrompt]:
        """The prompt under a `condition` for every unit, or for a sample of `limit`."""
        data = self._data.for_conditions([condition])
        units = data.units(limit)
        prompts = Runner(self._own).as_answered(data.prompts(units, condition))
        for row, prompt in zip(units[["subject", "label", "fitting"]].to_dict("records"), prompts, strict=True):
            placement, fork = Placement(self._own.chat, prompt, prompt.scored_on), self._own.chat.fork(prompt.scored_on)
            names = [*prompt.spans, *([IMAGE] if prompt.images else [])]
            spans = {name: placement.positions(name).tolist() for name in names}
            with self._own.computing():
                inputs = model_inputs(self._own.anatomy, placement.bare)
            answers = len(placement.bare) - 1, list(fork.positive), list(fork.negative)
            yield TracePrompt(row["subject"], row["label"], row["fitting"], inputs, spans, *answers)

    def log_odds(self, residual: Tensor, prompt: TracePrompt | None = None) -> Tensor:
        """The logit lens of a `residual` of `... hidden`. Call it after a trace; at layer L it is the model's score.

        Where units have their own answers, give the `prompt`.
        """
        own = prompt or self
        return log_odds(self._own.head.logits(residual, own.positive + own.negative), len(own.positive))

    @cached_property
    def _fork(self) -> Fork:
        forks = list(map(self._own.chat.fork, self._data.answer_sets()))
        if len({(one.positive, one.negative) for one in forks}) > 1:
            raise InterpError("The units have their own answers. Use a prompt's, as in log_odds(residual, prompt).")
        return forks[0]


def to_nnsight(model: Model, data: PairedPrompts) -> Traced:
    """Wrap the loaded weights for nnsight, which needs the extra of that name. Nothing is copied.

    Args:
        model: From `load_model`.
        data: A study, or any other paired prompts.

    Example:
        >>> traced = interp.to_nnsight(model, study)
        >>> prompt = next(traced.prompts("C2"))
        >>> prompt.answer, prompt.spans["record"]
    """
    return Traced(model, as_paired(data))


def _as_envoy(model: Model) -> Any:
    """Nothing is copied, and a trace runs in the model's own arithmetic."""
    with needs_extra("nnsight", "This needs"):
        from nnsight import TransformersModel

    class InOwnArithmetic(TransformersModel):
        def interleave(self, *args: Any, **kwargs: Any) -> Any:
            with model.computing():
                return super().interleave(*args, **kwargs)

    if model.chat.takes_images:
        return InOwnArithmetic(model.net, task="image-text-to-text", processor=model.processor)
    return InOwnArithmetic(model.net, task="text-generation", tokenizer=model.processor)
