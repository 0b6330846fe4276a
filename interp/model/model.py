"""A checked model: its parts, its chat format, and the fastest pass that is exact for it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import pandas as pd
import torch
from PIL import Image

from interp.model import checks
from interp.model.anatomy import dissect, input_device, outline
from interp.model.chat import Chat
from interp.model.edits import EditMethods, OpenBlocks
from interp.model.encoded import Encoded
from interp.model.fast.decoding import is_plainly_greedy
from interp.model.fast.prefix import SharedPrefixPass
from interp.model.fingerprint import fingerprint, is_tampered_with
from interp.model.generation import reasoning_mark
from interp.model.hooks import check_registries
from interp.model.passes import PaddedPass, PlainPass
from interp.model.precision import exact_constants, full_precision, widened
from interp.model.template import PROBE
from interp.prompts.prompt import Prompt

HALF_PRECISION = ("bfloat16", "float16")


class Model(EditMethods):
    """A loaded and checked model, as `load_model` returns it. Every analysis takes one.

    `steer`, `project_out`, `clamp` and `patch` edit its activations, and `doctor` shows its checks.

    Args:
        net: The transformers model. It stays an ordinary one: outside an edit's block, no hook is left on it.
        processor: Its tokenizer or processor.
        name, revision, adapter: What reports call the checkpoint, its commit on the hub, and its adapter.
        thinking: As for `load_model`.
        widen: Use weights that `net` holds in half precision in float32 arithmetic.
    """

    def __init__(
        self,
        net: Any,
        processor: Any,
        name: str,
        revision: str | None,
        adapter: str | None,
        *,
        thinking: bool | None = None,
        widen: bool = False,
    ) -> None:
        check_registries()
        self.net, self.processor = net.eval(), processor
        self.name, self.revision, self.adapter, self.thinking = name, revision, adapter, thinking
        self._widen = widen
        # A module can be swapped for one of another class without changing a weight.
        self._as_loaded = {path: type(module) for path, module in net.named_modules()}
        self._marks: dict[tuple[str, str], str] = {}
        shape = outline(net)
        self.chat = Chat(processor, shape, thinking)
        with self.computing():
            self.anatomy = dissect(shape, checks.sample_ids(self.chat).tolist())
            self.edits = OpenBlocks(self.anatomy, self.identify)
            self.head, lens = checks.check_lens(self.anatomy, self.chat)
            self.checks = {lens.name: lens}
            self._check_shortcuts()
            self._mark_as_loaded = reasoning_mark(self.anatomy, self.chat, PROBE)

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the arithmetic, which the weights need not be held in."""
        return torch.float32 if self._widen else self.net.dtype

    @contextmanager
    def computing(self, *, float32: bool = False) -> Iterator[None]:
        """A block for calling `net` yourself: it computes in `dtype`, or with `float32` in that, and uncompiled."""
        with full_precision(), torch.compiler.set_stance("force_eager"), ExitStack() as stack:
            if self._widen or float32:
                stack.enter_context(widened(self.net, self._constants))
            yield

    @property
    def n_layers(self) -> int:
        """L, the number of blocks. Layers run from 0, the embedding, to L."""
        return len(self.anatomy.blocks)

    @property
    def device(self) -> torch.device:
        """Where the model takes its inputs."""
        return input_device(self.anatomy)

    def fingerprint(self) -> str:
        """A hash of the weights, adapter, dtype and configuration as they are now."""
        return fingerprint(self.net, widen=self._widen)

    def is_hooked(self) -> bool:
        """Whether the user has hooked or patched the model, to an effect that no key or shortcut can account for."""
        return is_tampered_with(self.net, self._as_loaded, self.edits.hook_ids)

    def thinks(self, prompt: Prompt, fingerprint: str) -> bool:
        """Whether the model reasons first: as it was told to, or else by its `reasoning_mark(prompt, fingerprint)`."""
        return bool(self.reasoning_mark(prompt, fingerprint)) if self.thinking is None else self.thinking

    def reasoning_mark(self, prompt: Prompt, fingerprint: str) -> str:
        """The mark with which replies to `prompt` start to reason, if they do. `fingerprint` is the model's own.

        The model is asked once for each system line, since that can switch it on. A user's hooks never see that pass.
        """
        if (key := (fingerprint, prompt.system)) not in self._marks:
            if self.is_hooked():
                return self._mark_as_loaded
            with self.computing(), self.edits.paused():
                self._marks[key] = reasoning_mark(self.anatomy, self.chat, Prompt(prompt.user, prompt.system))
        return self._marks[key]

    def describe(self) -> dict[str, Any]:
        """The model's name, size, dtype, device and open edits, as a report lists them.

        `thinking` is None for a model that was left to itself, and has not been seen to reason.
        """
        has_reasoned = any([self._mark_as_loaded, *self._marks.values()])
        return {
            "name": self.name,
            "revision": self.revision,
            "adapter": self.adapter,
            "family": self.net.config.model_type,
            "layers": self.n_layers,
            "context": self.chat.context,
            "dtype": str(self.dtype).removeprefix("torch.") + ", quantised" * getattr(self.net, "is_quantized", False),
            "thinking": True if self.thinking is None and has_reasoned else self.thinking,
            "device": str(self.device),
            "edits": list(self.edits.in_force.descriptions) or None,
        }

    def identify(self, fingerprint: str | None = None) -> dict[str, Any]:
        """`describe`, with the checks' outcomes and the `fingerprint`, which is computed unless it is given."""
        passed = {name: check.passed for name, check in self.checks.items()}
        return self.describe() | {"fingerprint": fingerprint or self.fingerprint(), "checks": passed}

    def tuned_pass(self, prompts: Sequence[Encoded] = ()) -> PlainPass:
        """The fastest pass that has equalled the plain one. The first of `prompts` with an image checks images."""
        if self.is_hooked():
            return PlainPass(self.anatomy)
        if self._checked_in != (self.dtype, self.device):
            self._check_shortcuts()
        if not self._uses(checks.SHARED_PREFIX):
            return (PaddedPass if self._uses(checks.PADDED_BATCHES) else PlainPass)(self.anatomy)
        cpu = self._uses(checks.CPU_KERNELS) and self.device.type == "cpu"
        pictured = next((prompt for prompt in prompts if prompt.extra), None)
        if pictured is not None and checks.IMAGE_PREFIX not in self.checks:
            self.checks[checks.IMAGE_PREFIX] = checks.check_image_prefix(self.anatomy, pictured, cpu=cpu)
        return SharedPrefixPass(self.anatomy, cpu=cpu, images=self._uses(checks.IMAGE_PREFIX))

    def decoding_pass(self, prompts: Sequence[Encoded] = ()) -> SharedPrefixPass | None:
        """The pass under batched generation, or None if replies to `prompts` must come from `generate`."""
        forward = self.tuned_pass(prompts)
        if not isinstance(forward, SharedPrefixPass) or not is_plainly_greedy(self.anatomy):
            return None
        needed: dict[str, Encoded | None] = {checks.BATCHED_REPLIES: None}
        if pictured := next((prompt for prompt in prompts if prompt.extra), None):
            if not forward.images:
                return None
            needed[checks.IMAGE_REPLIES] = pictured
        for name, sample in needed.items():
            if name not in self.checks:
                self.checks[name] = checks.check_decoding(forward, self.chat, sample)
        return forward if all(map(self._uses, needed)) else None

    def doctor(self) -> pd.DataFrame:
        """Run every check, including those that otherwise wait for the first image or the first reply.

        Returns:
            A row for the lens and for each shortcut: its `name`, whether it `passed`, and the `detail`. A shortcut
            that fails is not used, which costs only speed.
        """
        images = (Image.radial_gradient("L"),) if self.chat.takes_images else ()
        with self.computing(), self.edits.paused():
            self.decoding_pass([self.chat.encode_open(Prompt("Describe this image.", images=images), 0)])
        return pd.DataFrame(list(self.checks.values()))

    @cached_property
    def _constants(self) -> dict[tuple[torch.nn.Module, str], torch.Tensor]:
        return exact_constants(self.net)

    def _check_shortcuts(self) -> None:
        """What a processor's kernels can do depends on the dtype."""
        with self.edits.paused():
            fresh = (self.checks[checks.LENS], *checks.check_text_shortcuts(self.anatomy, self.chat))
        self.checks = {check.name: check for check in fresh}
        self._checked_in = self.dtype, self.device

    def _uses(self, shortcut: str) -> bool:
        return shortcut in self.checks and self.checks[shortcut].passed

    def __repr__(self) -> str:
        about = self.describe()
        return f"Model({self.name!r}, {about['layers']} layers, {about['dtype']}, {about['device']})"
