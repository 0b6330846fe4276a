"""A store that cannot be written to serves what it has, and refuses the rest before computing it."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from interp import InterpError
from interp.mri.pipeline import Pipeline
from interp.study.imaging import write_synthetic
from tests.support import spies
from tests.support.scans import save, small
from tests.support.stores import PROMPTS, run, shards

NOBODY = 65534


@pytest.fixture
def store():
    """Not under `tmp_path`, which only its owner may enter."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder, "store")


@contextmanager
def read_only(store):
    """Permissions do not bind root, who becomes another user for the time. Nothing can be imported meanwhile."""
    for path in (store, *store.rglob("*")):
        path.chmod(0o555 if path.is_dir() else 0o444)
    if is_root := os.getuid() == 0:
        os.setresuid(NOBODY, NOBODY, 0)
    try:
        with pytest.raises(PermissionError):
            (store / "new").touch()
        yield
    finally:
        if is_root:
            os.setresuid(0, 0, 0)


def test_a_read_only_store_that_has_every_prompt_works(tiny_model, store):
    first, _ = run(tiny_model(), store)
    shutil.rmtree(shards(store)[0].with_name("locks"))
    with read_only(store):
        second, counts = run(tiny_model(), store)
    assert counts == (0, 12)
    np.testing.assert_array_equal(second.hidden, first.hidden)


@pytest.mark.parametrize("lack, count", [("a prompt", 1), ("a whole shard", 1), ("the model", 12)])
def test_one_that_lacks_a_prompt_fails_before_computing(tiny_model, store, monkeypatch, lack, count):
    model = tiny_model()
    run(model, store, PROMPTS[1:] if lack == "a prompt" else PROMPTS, budget=1)
    if lack == "a whole shard":
        shards(store)[0].write_bytes(shards(store)[0].read_bytes()[:-1] + b"?")
    if lack == "the model":
        shutil.rmtree(shards(store)[0].parent)
    spies.before_calls(monkeypatch, [model.net], lambda _: pytest.fail("computed"))
    with read_only(store), pytest.raises(InterpError, match=f"Cannot write to the store .* of {count} or more prompts"):
        run(model, store)


def test_stored_scans_are_served_and_no_other_is_fitted(store, toy_atlas, fitted, monkeypatch):
    known, new = (save(small(value), store.parent / f"{value}.nii") for value in (5, 6))
    monkeypatch.setattr("interp.mri.pipeline.version", str)  # the other user may not see the installed packages
    pipeline = Pipeline(*toy_atlas.values())
    (first,) = pipeline.measure([known], store)
    with read_only(store):
        (again,) = pipeline.measure([known], store)
        with pytest.raises(InterpError, match="lacks a scan's measurement"):
            pipeline.measure([known, new], store)
    assert again.cached and again.measurement == first.measurement and fitted == [5]


def test_a_synthetic_scan_is_not_written_again(store, monkeypatch):
    monkeypatch.setattr("interp.mri.template.scan_bytes", lambda seed: b"scan")
    path = write_synthetic(0, store)
    with read_only(store):
        assert write_synthetic(0, store) == path
        with pytest.raises(InterpError, match="lacks a synthetic scan"):
            write_synthetic(1, store)
