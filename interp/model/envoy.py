"""The loaded weights as an nnsight model."""

from typing import Any

from interp.errors import InterpError
from interp.model.model import Model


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
