"""What a unit's question is about: an image, a text, or both. Units that share it belong together."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import scipy
import xxhash

from interp.errors import InterpError
from interp.prompts.images import check_image
from interp.store import is_writable, read_only
from interp.store.private import private_folder, write_atomically


@dataclass(frozen=True, repr=False, eq=False)
class Picture:
    """An image as a file, or as the bytes that a table holds. `place` is its first row, for errors."""

    source: Path | bytes
    place: str

    def check(self, *, whole: bool) -> None:
        """Without `whole`, only its header is read."""
        try:
            check_image(self.source if isinstance(self.source, Path) else io.BytesIO(self.source), whole=whole)
        except InterpError as error:
            raise InterpError(f"{self.place}: {str(error)[0].lower()}{str(error)[1:]}") from None

    def file(self, store: Path) -> Path:
        """Bytes become a file in the store, so that workers, rating sheets and training can all open them."""
        if isinstance(self.source, Path):
            return self.source
        path = store / "images-v1" / self.digest()
        if not (path.is_file() and path.stat().st_size == len(self.source)):
            if not is_writable(path.parent):
                raise read_only(store, "an image of the table")
            private_folder(store, path.parent)
            write_atomically(path, self.source)
        return path

    def size(self) -> int:
        return self.source.stat().st_size if isinstance(self.source, Path) else len(self.source)

    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.source.read_bytes() if isinstance(self.source, Path) else self.source)


@dataclass(frozen=True, repr=False, eq=False)
class Evidence:
    """By subject. Each is empty if the study has none of that kind."""

    images: Mapping[str, Picture] = field(default_factory=dict)
    texts: Mapping[str, str] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return evidence_kind(bool(self.images), bool(self.texts))


def evidence_kind(image: bool, text: bool) -> str:
    return " and ".join(["image"] * image + ["text"] * text)


def image_keys(pictures: Sequence[Picture]) -> list[str]:
    """Equal for copies of one file, which exports often make for each question. Only files of one size are read."""
    sizes = {one: one.size() for one in set(pictures)}
    shared = Counter(sizes.values())
    keys = {one: one.digest() if shared[size] > 1 else str(size) for one, size in sizes.items()}
    return [keys[one] for one in pictures]


def linked_groups(keys: Sequence[Sequence[str]]) -> np.ndarray | None:
    """A number for each unit, equal for those that any of the `keys` link. None if every unit stands alone."""
    codes = [pd.factorize(pd.Series(one))[0] for one in keys]
    if not codes:
        return None
    units = np.arange(len(codes[0]))
    firsts = np.concatenate([np.unique(one, return_index=True)[1][one] for one in codes])
    links = scipy.sparse.coo_array((np.ones(len(firsts)), (np.tile(units, len(codes)), firsts)), (len(units),) * 2)
    count, groups = scipy.sparse.csgraph.connected_components(links, directed=False)
    return None if count == len(units) else pd.factorize(groups)[0] + 1
