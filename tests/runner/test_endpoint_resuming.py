"""A server's old replies never pass for a changed server's, and a job that did not finish resumes."""

import itertools
import re
from contextlib import suppress

import pytest
import torch

from interp import InterpError, ModelSpec
from interp.model.endpoint import digest
from interp.runner import endpoint
from interp.runner.endpoint import EndpointRunner
from interp.runner.models import with_each_model
from interp.runner.unfinished import whole_job
from interp.store import store_path
from interp.store.shards import Store
from tests.support.servers import completion, mock_server, replies_of, text_of, write

TEXTS = [f"a{number}" for number in range(12)]
OTHERS = [f"b{number}" for number in range(12)]


@pytest.fixture
def server():
    """It replies with `weights(text, times)` under the name `model`, and fails on the texts in `fails`."""

    def answer(body, times):
        text = text_of(body)
        return (500, {}) if text in served.fails else completion(served.weights(text, times), model=served.model)

    with mock_server(answer) as served:
        served.weights, served.fails, served.model = lambda text, _: f"old {text}", (), "m"
        yield served


def interrupt(server):
    """Leaves replies to the first ten texts in the store."""
    server.fails = TEXTS[10:]
    with pytest.raises(InterpError, match="status 500"):
        replies_of(server, TEXTS, concurrency=1)
    server.fails = ()


def said(replies):
    return [reply.text for reply in replies]


def runner_of(server):
    return EndpointRunner(ModelSpec("m", endpoint=server.url, retries=0, concurrency=1))


def test_a_finished_job_is_asked_anew_so_that_any_change_shows(server, tmp_path):
    first, same = (replies_of(server, TEXTS)[1].identify() for _ in range(2))
    server.weights = lambda text, _: "new" if text == "a5" else f"old {text}"
    replies, runner = replies_of(server, TEXTS)
    assert said(replies)[4:6] == ["old a4", "new"] and runner.prompts_cached == 0 and len(server.bodies) == 36
    assert first == same and first["fingerprint"] != runner.identify()["fingerprint"]
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_revision_vouches_for_the_weights(server):
    replies_of(server, TEXTS, revision="one")
    assert replies_of(server, TEXTS, revision="one")[1].prompts_cached == len(server.bodies) == 12
    assert replies_of(server, TEXTS, revision="two")[1].prompts_cached == 0


def test_an_unfinished_job_resumes_once_whatever_finished_meanwhile(server):
    interrupt(server)
    replies_of(server, TEXTS[:4])
    server.bodies.clear()
    replies, runner = replies_of(server, TEXTS)
    assert said(replies) == [f"old {text}" for text in TEXTS] and runner.prompts_cached == 10
    assert len(server.bodies) == 6 + 2
    later = replies_of(server, TEXTS)[1]
    assert later.prompts_cached == 0 and later.identify() == runner.identify()


@pytest.mark.parametrize("changed", [TEXTS, TEXTS[::2], TEXTS[1::3]], ids=["all", "one of two", "one of three"])
def test_a_server_that_changed_during_the_pause_is_asked_everything(server, monkeypatch, changed):
    monkeypatch.setattr(endpoint, "_WINDOW", 8)
    interrupt(server)
    server.weights = lambda text, _: f"{'new' if text in changed else 'old'} {text}"
    interrupt(server)
    replies, runner = replies_of(server, TEXTS)
    assert said(replies) == [server.weights(text, 0) for text in TEXTS] and runner.prompts_cached == 10


def test_replies_that_fail_the_check_serve_the_revision_that_the_warning_names_and_no_other(server, caplog):
    interrupt(server)
    server.weights = lambda text, _: "new" if text == "a0" else f"old {text}"
    assert said(replies_of(server, TEXTS)[0])[0] == "new"
    (revision,) = re.findall(r"--revision (\S+)", caplog.text)
    assert [replies_of(server, TEXTS, revision=other)[1].prompts_cached for other in (None, "mine")] == [0, 0]
    replies, runner = replies_of(server, TEXTS, revision=revision)
    assert said(replies) == [f"old {text}" for text in TEXTS] and runner.prompts_cached == 10


def test_another_name_for_the_model_is_a_change(server):
    interrupt(server)
    server.model = "n"
    assert replies_of(server, TEXTS)[1].prompts_cached == 0


def test_a_server_that_strays_now_and_then_resumes(server):
    interrupt(server)
    server.weights = lambda text, times: f"stray {times}" if text == "a0" or times == 1 else f"old {text}"
    assert replies_of(server, TEXTS)[1].prompts_cached == 10


@pytest.mark.parametrize(
    "before, after, cached",
    [("m", "m", 0), ("m-2025-08-07", "m-2025-08-07", 10), ("m-2025-08-07", "m-2025-11-13", 0)],
)
def test_a_server_that_never_repeats_itself_resumes_only_as_a_dated_snapshot(server, before, after, cached):
    draws = itertools.count()
    server.weights, server.model = lambda *_: f"draw {next(draws)}", before
    interrupt(server)
    server.model = after
    assert replies_of(server, TEXTS)[1].prompts_cached == cached


def in_two_calls(server):
    runner = runner_of(server)
    with runner.job(24):
        return said(write(runner, TEXTS) + write(runner, OTHERS)), runner.prompts_cached


def test_a_job_of_several_calls_resumes_them_all(server):
    server.fails = OTHERS[10:]
    with pytest.raises(InterpError):
        in_two_calls(server)
    server.fails = ()
    assert [in_two_calls(server)[1] for _ in range(2)] == [22, 0]


def test_a_change_that_only_a_later_call_shows_voids_the_earlier_ones(server):
    server.fails = OTHERS[10:]
    with pytest.raises(InterpError):
        in_two_calls(server)
    server.fails, server.weights = (), lambda text, _: "new" if text in ("a6", *OTHERS) else f"old {text}"
    with pytest.raises(InterpError, match="has changed"):
        in_two_calls(server)
    replies, cached = in_two_calls(server)
    assert replies.count("new") == 13 and cached == 0


@pytest.mark.parametrize("stop", [KeyboardInterrupt, InterpError("It failed.")])
@pytest.mark.parametrize("studies", [[["first", "last"]], [["first"], ["last"]]], ids=["models", "studies"])
def test_earlier_parts_of_a_job_resume_when_a_later_one_stops(server, studies, stop):
    def command(stop=None):
        cached = []

        def job(runner, spec):
            if stop and spec.model == "last":
                raise stop
            write(runner, TEXTS)
            cached.append(runner.prompts_cached)

        with suppress(KeyboardInterrupt), whole_job():
            for names in studies:
                with suppress(InterpError):
                    with_each_model([(ModelSpec(name, endpoint=server.url), None) for name in names], job, None)
        return cached

    assert [command(stop), command(), command()] == [[0], [12, 0], [0, 0]]


@pytest.mark.parametrize("revision, first", [(None, "old a0"), ("one", "stored")])
def test_a_store_of_the_first_release_serves_only_whole_replies_that_a_revision_vouches_for(server, revision, first):
    entries = {}
    for text, reply, cut_off in (("a0", b"stored", False), ("a1", b"", True), ("a2", b"sto", True)):
        body = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_completion_tokens": 512}
        entries[digest(body)] = {"text": torch.tensor(list(reply), dtype=torch.uint8), "cut_off": torch.tensor(cut_off)}
    Store(store_path(None), f"endpoint-{digest([server.url, 'm', revision])}").put(entries)
    for _ in range(2):
        replies, runner = replies_of(server, TEXTS[:3], revision=revision)
        assert said(replies) == [first, "old a1", "old a2"]
    assert runner.prompts_cached == (3 if revision else 0)
