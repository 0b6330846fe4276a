"""Encode a repeated image once."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import is_dataclass
from functools import wraps
from inspect import signature
from typing import Any

import xxhash
from torch import Tensor

from interp.model.anatomy import Anatomy
from interp.model.encoded import PER_TOKEN
from interp.model.fingerprint import hash_tensor

_METHOD = "get_image_features"
_MAX_BYTES = 2**29
# Models hand on what was meant for the language model. It differs between prompts, and changes no feature.
_PASSED_ALONG = ("use_cache", "return_dict", *PER_TOKEN)


class ImageCache:
    """The vision encoder's latest outputs, by all of its arguments. It serves one set of weights."""

    def __init__(self) -> None:
        self._outputs: OrderedDict[str, tuple[Any, int]] = OrderedDict()

    @contextmanager
    def serving(self, anatomy: Anatomy) -> Iterator[None]:
        owner = anatomy.net.base_model if hasattr(anatomy.net.base_model, _METHOD) else anatomy.net
        if not hasattr(owner, _METHOD) or _METHOD in vars(owner):
            yield
            return
        encode = getattr(owner, _METHOD)

        @wraps(encode)  # `generate` reads the signature
        def remembered(*args: Any, **kwargs: Any) -> Any:
            key = _digest(dict(zip(signature(encode).parameters, args, strict=False)) | kwargs)
            if key not in self._outputs:
                output = _without_layers(encode(*args, **kwargs))
                self._outputs[key] = output, _size(output)
            self._outputs.move_to_end(key)
            output = self._outputs[key][0]
            while sum(size for _, size in self._outputs.values()) > _MAX_BYTES:
                self._outputs.popitem(last=False)
            return deepcopy(output)

        try:
            vars(owner)[_METHOD] = remembered
            yield
        finally:
            vars(owner).pop(_METHOD, None)


def _digest(arguments: Mapping[str, Any]) -> str:
    digest = xxhash.xxh3_128()
    for name, value in sorted(arguments.items()):
        if value is None or name in _PASSED_ALONG:
            continue
        if isinstance(value, Tensor):
            hash_tensor(digest, name, value)
        else:
            digest.update(f"{name} {value!r}".encode())
    return digest.hexdigest()


def _without_layers(output: Any) -> Any:
    """The language model takes the projected features. The encoder's own states are many times their size."""
    if getattr(output, "pooler_output", None) is None:
        return output
    unused = ("last_hidden_state", "hidden_states", "attentions")
    kept = type(output)(**{name: value for name, value in output.items() if name not in unused})
    # In older transformers it may be an attribute that is not among the items.
    kept.pooler_output = output.pooler_output
    return kept


def _size(value: Any) -> int:
    value = vars(value) if is_dataclass(value) else value
    if isinstance(value, Mapping | list | tuple):
        return sum(map(_size, value.values() if isinstance(value, Mapping) else value))
    return value.nbytes if isinstance(value, Tensor) else 0
