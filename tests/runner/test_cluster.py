"""A real Ray cluster gives the local run's results, also when workers die. The tests share it, and run in order."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import interp
from interp import EvalSettings, InterpError
from interp.runner import cluster as pool
from interp.runner import cluster_runner as spread
from interp.study.imaging import write_synthetic
from tests.support import cluster as support
from tests.support.commands import summary
from tests.support.manual import MODEL, blocks
from tests.support.scans import save, small
from tests.support.servers import free_port


@pytest.fixture(scope="module")
def started():
    with pytest.MonkeyPatch.context() as patch, support.two_nodes() as found:
        for name, value in support.ENVIRONMENT.items():
            patch.setenv(name, value)
        yield found


def assert_same_table(name, **tolerance):
    local, spread = (pd.read_csv(Path(folder, name)) for folder in ("local", "spread"))
    pd.testing.assert_frame_equal(spread, local, **({"atol": 1e-4} | tolerance))


def test_scaffold(run, started, model_folder, monkeypatch):
    command = ["scaffold", "study.toml", "--model", model_folder, "--limit", 6, "--layer", 2, "--phrases", "few.txt"]
    assert run(*command, "--out", "local")[0] == 0
    monkeypatch.setattr("interp.model.loading.load_model", lambda *_, **__: pytest.fail("loaded here"))
    code, _, err = run(*command, "--out", "spread", "--store", "shared", "--ray", started[0])
    assert code == 0, err
    for name in ("scores.csv", "wordings.csv", "replies.csv", "phrases.csv"):
        assert_same_table(name, atol=1e-3)
    local, spread = (interp.load_direction(Path(folder, "direction.safetensors")) for folder in ("local", "spread"))
    np.testing.assert_allclose(spread.vector, local.vector, atol=1e-4)
    assert spread.origin == local.origin
    assert summary(Path("spread"))["prompts_computed"] == summary(Path("local"))["prompts_computed"]


def test_mri(run, started, toy_atlas, tmp_path):
    scans = [write_synthetic(0, tmp_path).relative_to(tmp_path), save(small(), Path("cube.nii"))]
    command = ["mri", *scans, "--atlas", toy_atlas["atlas"], "--labels", toy_atlas["labels"]]
    local = run(*command, "--out", "local", "--jobs", 1)
    assert run(*command, "--out", "spread", "--store", "shared", "--ray", started[0])[0] == local[0]
    assert pd.read_csv("spread/qc.csv")["status"][0] == "pass" and summary(Path("spread"))["scans_computed"] == 2
    assert_same_table("volumes.csv", atol=0)


def test_the_manuals_example(run, started, model_folder):
    code = blocks("scale.md", "python")[0].replace(MODEL, model_folder.as_posix()).replace("auto", started[0])
    exec(code, names := {})
    assert names["run"].prompts_cached == 16
    np.testing.assert_allclose(names["run"].predictions["log_odds"], names["captured"].log_odds.ravel())


def test_faults_are_one_line(started, tmp_path, monkeypatch):
    def die(_state, _item):
        os.kill(os.getpid(), signal.SIGKILL)

    with interp.Cluster(started[0], gpus=1) as cluster:
        with pytest.raises(InterpError, match="can hold a worker with 1 CPUs and 1 GPUs"):
            interp.ClusterRunner(cluster, "any").identify()
        with pytest.raises(InterpError, match=r"^ZeroDivisionError: division by zero$"):
            list(cluster.spread(lambda state, item: state / item, 1, [0], tmp_path))
        with pytest.raises(InterpError, match="keep dying"):
            list(cluster.spread(die, None, [0], tmp_path))
        runner = interp.ClusterRunner(cluster, "any")
        runner._received((None, "one", set(), set()))
        with pytest.raises(InterpError, match="different weights or dtypes"):
            runner._received((None, "other", set(), set()))
        monkeypatch.setattr(pool, "write_atomically", lambda *_: None)
        with pytest.raises(InterpError, match="cannot see the store"):
            list(cluster.spread(max, 1, [2], tmp_path))
    with pytest.raises(InterpError, match="Cannot connect to Ray"):
        interp.Cluster(f"127.0.0.1:{free_port()}")


def test_a_failed_handshake_is_not_repeated(started, monkeypatch):
    """A real one takes 40 s to fail, and Ray would make 20."""
    handshake = Mock(side_effect=OSError)
    monkeypatch.setattr("ray._private.node.GcsClient", handshake)
    with pytest.raises(InterpError, match="the address that ray start printed"):
        interp.Cluster(started[0])
    assert handshake.call_count == 1 and "RAY_gcs_server_port_wait_time_s" not in os.environ


def test_a_pool_works_after_an_interrupt_as_a_result_arrives(started, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with interp.Cluster(started[0]):
        workers = pool.Pool(int, tmp_path, lambda: 1, 1, 0)
        assert list(workers.map(max, [2])) == [(0, 2)]
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("ray.get", interrupt)
            list(workers.map(max, [3]))
        assert list(workers.map(max, [4])) == [(0, 4)]
        workers.close()


def test_evaluate_with_a_worker_and_then_its_node_killed(run, started, model_folder, monkeypatch, caplog):
    address, root = started
    study = interp.load_study("study.toml")
    settings = EvalSettings(["C1", "C2", "picture"], generate_limit=12, tokens=8)
    interp.write_evaluation(interp.run_evaluation(str(model_folder), study, settings), "local")

    serve, folder = spread._serve, Path.cwd()

    def serve_or_die(state, call):
        """The second chunk of scores takes its worker down, and the fifth its whole node."""
        result = serve(state, call)
        if "'read'" in repr(call):
            with (folder / "calls").open("a") as calls:
                calls.write(f"{os.getpid()}\n")
            for number, victims in ((2, [os.getpid()]), (5, [os.getppid(), os.getpid()])):
                if len((folder / "calls").read_text().split()) >= number:
                    with suppress(FileExistsError):
                        (folder / f"{number}").touch(exist_ok=False)
                        for victim in victims:
                            os.kill(victim, signal.SIGKILL)
        return result

    monkeypatch.setattr(spread, "_serve", serve_or_die)
    with interp.Cluster(address) as cluster:
        result = interp.run_evaluation(str(model_folder), study, settings, store="shared", cluster=cluster)
        hosts = support.addresses(root)
    assert support.nodes_up(root) == 2, "the head and one node"
    interp.write_evaluation(result, "spread")
    assert caplog.text.count("A Ray worker died") >= 2 and Path("5").exists()
    assert len(set(Path("calls").read_text().split())) >= 2
    assert_same_table("predictions.csv")
    assert_same_table("metrics.csv")
    assert Path("spread/generations.jsonl").read_text() == Path("local/generations.jsonl").read_text()
    assert hosts == {"127.0.0.1"}
    assert interp.run_evaluation(str(model_folder), study, settings, store="shared").prompts_computed == 0
