"""Load a checkpoint's weights whole, and in no more memory than they were saved in."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import nn
from transformers.utils import cached_file

from interp.errors import InterpError

_HALF = {"BF16": torch.bfloat16, "F16": torch.float16}


def load_net(auto: Any, name: str, **options: Any) -> Any:
    net, report = auto.from_pretrained(name, output_loading_info=True, **options)
    if missing := report["missing_keys"]:
        raise InterpError(
            f"Cannot load model {name!r}: its checkpoint lacks {len(missing)} weights, such as {min(missing)}, "
            "which would be random. Look for a copy in transformers' own format, often named ...-hf."
        )
    return net


def load_as_saved(auto: Any, name: str, **options: Any) -> Any:
    """Nothing is rounded: the files say what they hold, whatever the configuration claims."""
    if not (saved := _saved_tensors(name, options["revision"])):
        return load_net(auto, name, dtype="auto", **options)
    sizes: Counter[str] = Counter()
    for kind, shape in saved:
        sizes[kind] += shape.numel()
    if (main := max(sizes, key=sizes.__getitem__)) not in _HALF:
        return load_net(auto, name, dtype=torch.float32, **options)
    # Some checkpoints keep a few small tensors in float32. transformers loads each into its empty parameter's dtype.
    others = {shape for kind, shape in saved if kind != main}

    def keep_whole(_module: nn.Module, _name: str, weight: nn.Parameter | None) -> Any:
        if weight is not None and weight.is_meta and weight.dtype == _HALF[main] and weight.shape in others:
            return nn.Parameter(weight.float())
        return None

    with nn.modules.module.register_module_parameter_registration_hook(keep_whole):
        return load_net(auto, name, dtype=_HALF[main], **options)


def _saved_tensors(name: str, revision: str | None) -> list[tuple[str, torch.Size]]:
    """The type and shape of each floating-point tensor, from the headers of safetensors files."""

    def fetch(file: str) -> str | None:
        return cached_file(name, file, revision=revision, _raise_exceptions_for_missing_entries=False)

    index = fetch("model.safetensors.index.json")
    files = set(json.loads(Path(index).read_bytes())["weight_map"].values()) if index else {"model.safetensors"}
    saved = []
    for path in filter(None, map(fetch, sorted(files))):
        with safe_open(path, "pt") as file:
            slices = map(file.get_slice, file.keys())
            saved += [(one.get_dtype(), torch.Size(one.get_shape())) for one in slices if "F" in one.get_dtype()]
    return saved
