"""Runs pairs of texts through an NLI model, computing only what the store lacks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from interp.model.encoders import Entailment
from interp.model.endpoint import digest
from interp.store import store_path
from interp.store.shards import Entry, Store

_BATCH, _PER_SHARD = 16, 512


def entailed(model: Entailment, pairs: Sequence[tuple[str, str]], store: str | Path | None) -> np.ndarray:
    """The probability of entailment for each premise and hypothesis. A pair that is too long is NaN, never cut."""
    shelf, keys = Store(store_path(store), f"entailment-{model.fingerprint}"), list(map(digest, pairs))
    known = {key: float(entry["p"]) for entries in shelf.get(keys) for key, entry in entries.items()}
    missing = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in known and model.fits(*pair)}
    waiting = sorted(missing, key=lambda key: sum(map(len, missing[key])))
    with shelf.claim(missing), tqdm(total=len(waiting), desc="Judging", unit="pair", delay=1, mininterval=1) as bar:
        for shard in (waiting[at : at + _PER_SHARD] for at in range(0, len(waiting), _PER_SHARD)):
            fresh: dict[str, Entry] = {}
            try:
                for batch in (shard[at : at + _BATCH] for at in range(0, len(shard), _BATCH)):
                    scores = model([missing[key] for key in batch])
                    fresh |= {key: {"p": p} for key, p in zip(batch, scores, strict=True)}
                    bar.update(len(batch))
            finally:
                # A whole shard takes minutes on a CPU, so an interrupt keeps what there is of it.
                if fresh:
                    shelf.put(fresh)
            known |= {key: float(entry["p"]) for key, entry in fresh.items()}
    return np.array([known.get(key, np.nan) for key in keys])
