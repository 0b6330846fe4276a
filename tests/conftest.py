import functools
import os
from pathlib import Path

import pytest
from hypothesis import settings

import interp
from tests.support import cluster, tiny
from tests.support.cohorts import study_of  # noqa: F401
from tests.support.commands import run  # noqa: F401
from tests.support.figures import figure_texts  # noqa: F401
from tests.support.scans import fitted, harvard_oxford, toy_atlas  # noqa: F401

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
# Ray reads its settings when it is first imported, and any test may be the first.
os.environ.update({name: value for name, value in cluster.ENVIRONMENT.items() if name.startswith("RAY_")})


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has an empty default store of its own."""
    monkeypatch.setenv("INTERP_STORE", str(tmp_path / "default-store"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("INTERP_TEST_DATA"):
        pytest.skip("INTERP_TEST_DATA is unset, so tests on real data and real weights are off")
    return Path(os.environ["INTERP_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def tiny_model():
    """Models by family, shared between tests: build your own if you change it."""

    @functools.cache
    def load(family="llama"):
        net, processor = tiny.build(family)
        return interp.load_model(net, processor=processor)

    return load


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return tiny.save("idefics3", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def demo():
    return interp.load_study("demo")
