"""The one exception that users are meant to see."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from numbers import Integral


class InterpError(ValueError):
    """Bad input, or a refusal. The message is one line, names the cause, and holds no patient data."""


@contextmanager
def needs_extra(extra: str, who_needs: str) -> Iterator[None]:
    """Around the import of an optional library. `who_needs` starts the message, as in "Scans need"."""
    try:
        yield
    except ImportError as error:
        raise InterpError(f'{who_needs} the {extra} extra: pip install ".[{extra}]" in the checkout.') from error


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint to append to a message about an unknown name; empty when nothing is close."""
    close = get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def some(names: Sequence[str], shown: int = 10) -> str:
    """Names for a message, of which there may be hundreds."""
    return ", ".join(map(repr, names[:shown])) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def first_line(error: BaseException) -> str:
    """A library's exception, cut down to fit in a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def describe(error: BaseException) -> str:
    """Any exception as one line, for a failure that must not stop the rest."""
    return str(error) if isinstance(error, InterpError) else f"{type(error).__name__}: {first_line(error)}"


def check_layer(layer: object, n_layers: int) -> None:
    if not isinstance(layer, Integral) or not 0 <= int(layer) <= n_layers:
        raise InterpError(f"Layer {layer} is out of range: this model has layers 0 (the embedding) to {n_layers}.")
