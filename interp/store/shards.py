"""A content-addressed cache: immutable safetensors shards, each named by the hash of its bytes."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import xxhash
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from interp.errors import InterpError
from interp.store import is_writable, read_only
from interp.store.private import private_folder, write_atomically, writing_to

FORMAT_VERSION = 1
Entry = dict[str, Tensor]

log = logging.getLogger(__name__)


class Store:
    """The entries of one namespace, such as one model, under `root`. Any number of processes may share it.

    A read-only store serves what it has.
    """

    def __init__(self, root: Path, namespace: str) -> None:
        versioned = root / f"v{FORMAT_VERSION}"
        self._root, self.folder = root, versioned / namespace
        if is_writable(self.folder):
            private_folder(root, versioned, self.folder, self.folder / "locks")
        self._keys: dict[Path, set[str]] = {}

    def put(self, entries: Mapping[str, Entry]) -> None:
        tensors = {f"{key}/{name}": value.clone() for key, entry in entries.items() for name, value in entry.items()}
        data = save(tensors, metadata={"format_version": str(FORMAT_VERSION)})
        write_atomically(self.folder / f"{xxhash.xxh3_128_hexdigest(data)}.safetensors", data)

    def get(self, keys: Iterable[str]) -> Iterator[dict[str, Entry]]:
        """Yield those of `keys` that are stored, a shard at a time. A damaged shard is deleted."""
        wanted = set(keys)
        # Sorted, so that a key which two processes both wrote always reads the same.
        for path in sorted(self.folder.glob("*.safetensors")):
            try:
                if not (found := wanted & self._keys_in(path)):
                    continue
                data = path.read_bytes()
                if xxhash.xxh3_128_hexdigest(data) != path.stem:
                    raise SafetensorError("checksum")
            except FileNotFoundError:  # another process found it damaged first
                continue
            except PermissionError:
                raise InterpError(f"Cannot read {path}: permission denied. Ask the store's owner for access.") from None
            except SafetensorError:
                if not is_writable(self.folder):
                    continue
                log.warning("Shard %s is damaged. Its prompts will be computed again.", path)
                with writing_to(self.folder):
                    path.unlink(missing_ok=True)
                continue
            entries: dict[str, Entry] = defaultdict(dict)
            for name, tensor in load(data).items():
                key, _, field = name.partition("/")
                if key in found:
                    entries[key][field] = tensor
            wanted -= found
            yield entries

    @contextmanager
    def claim(self, keys: Iterable[str]) -> Iterator[None]:
        """Wait for a process that is computing the same keys. The lock dies with the process that holds it.

        Nothing can be added to a read-only store, so it needs no lock, and is refused unless it has all the keys.
        """
        if not is_writable(self.folder):
            wanted = set(keys)
            if lacking := len(wanted) - sum(map(len, self.get(wanted))):
                raise read_only(self._root, f"the results of {lacking:,} or more prompts")
            yield
            return
        name = xxhash.xxh3_64_hexdigest("".join(sorted(keys)).encode())[:3]
        lock = FileLock(self.folder / "locks" / name, mode=0o600)
        with ExitStack() as held:
            with writing_to(self.folder):
                try:
                    held.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    log.warning("Waiting for another process that is using this part of the store.")
                    held.enter_context(lock)
            yield

    def _keys_in(self, path: Path) -> set[str]:
        if path not in self._keys:
            with safe_open(path, "pt") as shard:
                self._keys[path] = {name.partition("/")[0] for name in shard.keys()}  # noqa: SIM118
        return self._keys[path]
