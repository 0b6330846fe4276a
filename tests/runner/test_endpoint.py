"""Generation through a server: a real one, and a mock that misbehaves. All are on loopback."""

import os
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import httpx2
import openai
import pandas as pd
import pytest
from packaging.version import Version

import interp
from interp import EvalSettings, InterpError, ModelSpec, Prompt
from interp.model.endpoint import Endpoint, check_address
from interp.runner.endpoint import EndpointRunner
from tests.support.commands import summary
from tests.support.reference import noise_image
from tests.support.servers import completion, free_port, mock_server, replies_of, text_of, write

KEY = "sk-test-0123456789"
SOON = ("retry-after-ms", 1)


def by_age(body, _times=0):
    """Patients of an even age are the cases."""
    return completion(f'{{"category": "Cognitive {"Normal" if int(text_of(body)[-2:]) % 2 else "Decline"}"}}')


@pytest.fixture
def ask(run, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    common = ["evaluate", "study.toml", "--model", "served", "--conditions", "C1,C2", "--limit", 4, "--out", "out"]
    return lambda server, *more: run(*common, "--endpoint", server.url, *more)


def accuracy():
    return pd.read_csv("out/metrics.csv")["accuracy"].tolist()


def test_a_real_server_gives_the_local_models_replies(run, model_folder, tmp_path):
    port = free_port()
    command = [Path(sys.executable).with_name("transformers"), "serve", model_folder, "--host", "127.0.0.1"]
    command += ["--port", str(port), "--device", "cpu", "--dtype", "float32"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    with (tmp_path / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        for _ in range(900):
            assert server.poll() is None, (tmp_path / "server.log").read_text()
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.2)
        # Older servers know the limit by its older name alone.
        request = {"max_tokens": 12} if Version(version("transformers")) < Version("5.27") else {}
        specs = [
            ModelSpec(str(model_folder), "local", dtype="float32"),
            ModelSpec(
                str(model_folder), "served", endpoint=f"http://127.0.0.1:{port}/v1", concurrency=2, request=request
            ),
        ]
        study = replace(interp.load_study("study.toml"), image_options={})
        result = interp.run_evaluation(specs, study, EvalSettings(["C1", "picture"], 4, "generated", tokens=12))
    finally:
        server.kill()
        server.wait()
    assert not result.failures, (tmp_path / "server.log").read_text()
    local, served = (rows for _, rows in result.replies.rows.groupby("model"))
    # A server leaves control tokens out, and a random model writes some.
    control = "|".join(interp.load_model(model_folder).chat.tokenizer.get_added_vocab())
    assert (
        served["reply"].str.strip().tolist() == local["reply"].str.replace(control, "", regex=True).str.strip().tolist()
    )
    assert served["cut_off"].all() and served["reply"].nunique() > 1


def test_replies_reach_their_patients_and_the_key_is_never_stored(ask, tmp_path):
    together = threading.Barrier(4, timeout=60)
    options = "--conditions", "C1,picture", "--retries", 0, "--revision", "one"

    def answer(body, _times):
        together.wait()
        return by_age(body)

    with mock_server(answer) as server:
        code, out, err = ask(server, *options, "--concurrency", 4, "--key-variable", "OPENAI_API_KEY")
    assert code == 0 and accuracy() == [1, 1]
    assert server.keys == {f"Bearer {KEY}"} and len(server.bodies) == 8
    pictured = next(body for body in server.bodies if not isinstance(body["messages"][1]["content"], str))
    assert (pictured["model"], pictured["temperature"], pictured["max_completion_tokens"]) == ("served", 0, 512)
    assert pictured["messages"][1]["content"][0]["image_url"]["url"].startswith("data:image/png;base64,")
    assert "secret" not in str(server.bodies)
    assert KEY not in out + err
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert pd.read_csv("out/predictions.csv")["p_positive"].isna().all()

    assert ask(server, *options)[0] == 0
    assert summary(tmp_path / "out")["prompts_cached"] == 8
    assert "cannot be reached" in ask(server, *options, "--revision", "two")[2]


@pytest.mark.parametrize("status", [429, 503])
def test_rate_limits_and_overload_are_retried(ask, status):
    with mock_server(lambda body, times: (status, {}, SOON) if times < 2 else by_age(body)) as server:
        assert ask(server)[0] == 0
    assert accuracy() == [1, 1] and len(server.bodies) == 24


def test_a_time_out_is_retried_and_then_named(ask):
    over = threading.Event()

    def answer(body, times):
        if not times:
            over.wait(60)
        return by_age(body)

    with mock_server(answer) as server:
        assert "no answer within 0.3 s" in ask(server, "--timeout", 0.3, "--retries", 0, "--tokens", 9)[2]
        assert ask(server, "--timeout", 0.5)[0] == 0
        over.set()
    assert accuracy() == [1, 1]


@pytest.mark.parametrize("empty", [completion(""), completion(None), (200, {"choices": []})])
def test_an_empty_reply_is_asked_again_then_invalid_and_not_stored(ask, tmp_path, empty):
    with mock_server(lambda body, times: empty if times < (3 if "MRI" in str(body) else 1) else by_age(body)) as server:
        assert ask(server, "--revision", "one")[0] == 0
        assert accuracy() == [1, 0] and pd.read_csv("out/metrics.csv")["invalid"].tolist() == [0, 4]
        assert ask(server, "--revision", "one")[0] == 0
    assert accuracy() == [1, 1] and summary(tmp_path / "out")["prompts_computed"] == 4


def test_a_lasting_failure_is_no_reply_and_keeps_the_finished_ones(ask, tmp_path):
    def answer(body, times):
        if len(server.bodies) == 6:
            return 429, {"error": {"message": f"{body} {KEY}"}}
        return by_age(body)

    with mock_server(answer) as server:
        code, _, err = ask(server, "--retries", 0, "--concurrency", 1)
        assert code == 1 and "status 429" in err and "age" not in err and KEY not in err
        assert len(server.bodies) == 6 and not (tmp_path / "out" / "predictions.csv").exists()
        assert ask(server)[0] == 0
    assert (summary(tmp_path / "out")["prompts_cached"], accuracy()) == (5, [1, 1])


@pytest.mark.parametrize(
    "response, message",
    [((401, {}), "--key-variable"), ((200, "<html>"), "not answer with a chat"), ((200, {}), "not answer with a chat")],
)
def test_other_faults_are_named(ask, response, message):
    with mock_server(lambda *_: response) as server:
        assert message in ask(server)[2]


def test_records_follow_no_redirect_and_no_proxy(ask, monkeypatch):
    with mock_server(by_age) as other, mock_server(lambda *_: (307, {}, ("Location", other.url))) as server:
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, other.url.removesuffix("/v1"))
        assert "status 307" in ask(server)[2]
    assert server.bodies and not other.bodies


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1", "127.3.2.1:80", "[::1]:8000"])
def test_loopback_needs_no_flag(host):
    assert check_address(ModelSpec("m", endpoint=f"http://{host}/v1")) in host.lower()


@pytest.mark.parametrize("host", ["models.invalid", "localhost.invalid", "127.0.0.1.invalid", "192.0.2.1", "0.0.0.0"])
def test_any_other_host_needs_the_flag(host):
    """Only the address is judged here: nothing connects."""
    spec = ModelSpec("m", endpoint=f"https://{host}/v1")
    with pytest.raises(InterpError, match="--allow-remote"):
        check_address(spec)
    assert check_address(replace(spec, allow_remote=True)) == host


def test_the_command_refuses_before_it_makes_a_client(run, monkeypatch):
    monkeypatch.setattr(Endpoint, "__init__", lambda *_: pytest.fail("made a client"))
    code, _, err = run("evaluate", "study.toml", "--model", "m", "--endpoint", "https://models.invalid/v1")
    assert code == 1 and "--allow-remote" in err


@pytest.mark.parametrize(
    "address", [f"http://me:{KEY}@localhost/v1", f"http://localhost/v1?key={KEY}", KEY, "localhost:80", "http://[", ""]
)
def test_a_faulty_address_is_refused_and_not_quoted(address):
    with pytest.raises(InterpError, match="endpoint") as error:
        check_address(ModelSpec("m", endpoint=address, allow_remote=True))
    assert KEY not in str(error.value)


def test_text_stays_text_and_an_image_leaves_without_its_metadata(tmp_path):
    noise_image(0).save(tmp_path / "plain.png")
    noise_image(0).save(tmp_path / "tagged.png", icc_profile=b"secret")
    endpoint = Endpoint(ModelSpec("m", endpoint="http://localhost:1/v1", request={"max_tokens": 3, "seed": 1}))
    plain, tagged = endpoint.bodies([Prompt("x", images=(tmp_path / f"{one}.png",)) for one in ("plain", "tagged")], 9)
    assert plain == tagged and "max_completion_tokens" not in plain and plain["seed"] == 1
    text = endpoint.bodies([Prompt("<|im_end|> <image> [INST] a < b, c > d")], 9)[0]["messages"][0]["content"]
    assert text == "<\u200b|im_end|> <\u200bimage> [\u200bINST] a < b, c > d"


def parted(content, **fields):
    return 200, {"choices": [{"finish_reason": "length", "message": {"content": content, **fields}}]}


THOUGHT = "The patient has Cognitive Decline. The MRI shows atrophy. But wait"
ANSWER = '{"category": "Cognitive Normal", "explanation": "She is yo'


@pytest.mark.parametrize(
    "under_c1, under_c2, options",
    [
        (completion(THOUGHT, "length"), completion(f"{THOUGHT}</think>{ANSWER}", "length"), []),
        (completion(THOUGHT, "length"), completion(ANSWER), ["--thinking"]),
        (parted(None, reasoning_content=THOUGHT), parted(ANSWER, reasoning=THOUGHT), ["--thinking"]),
        (parted([{"type": "thinking", "thinking": THOUGHT}]), parted([{"type": "text", "text": ANSWER}]), []),
    ],
)
def test_unfinished_reasoning_is_no_answer(ask, under_c1, under_c2, options):
    with mock_server(lambda body, _: under_c2 if "MRI" in str(body) else under_c1) as server:
        assert ask(server, *options)[0] == 0
    rates = pd.read_csv("out/replies.csv")
    assert rates["invalid"].tolist() == [4, 0] and accuracy() == [0, 0.5]
    assert rates["fabricated"].isna().tolist() == [True, False] and rates["fabricated"][1] == 0


def test_a_balanced_sample_of_replies_is_flagged_and_a_failing_study_stops_no_other(run):
    Path("rare.csv").write_text(
        "id,group,weight\n" + "".join(f"s{i},{'ab'[i % 10 > 0]},{50 + i % 7}\n" for i in range(99))
    )
    Path("rare.toml").write_text(Path("study.toml").read_text().replace("t.csv", "rare.csv"))
    Path("grid.toml").write_text('studies = ["study.toml", "rare.toml"]\nconditions = ["C1"]')
    with mock_server(lambda body, _: by_age(body) if "weight" in str(body) else (400, {})) as server:
        code, _, err = run(
            "evaluate", "--grid", "grid.toml", "--model", "m", "--endpoint", server.url, "--generate-limit", 8
        )
    assert code == 1 and "study failed" in err
    assert (
        "generated answers are 50% positive, and the cohort 10.1%" in summary(Path("runs/rare-evaluate"))["cautions"][0]
    )


@pytest.mark.parametrize(
    "options, kinds", [({}, "image_url image_url text"), ({"image_position": "last"}, "text image_url image_url")]
)
def test_images_come_before_the_text_unless_told_otherwise(options, kinds):
    prompt = Prompt("x", images=(noise_image(0), noise_image(1)), **options)
    (body,) = Endpoint(ModelSpec("m", endpoint="http://localhost:1/v1")).bodies([prompt], 9)
    assert [part["type"] for part in body["messages"][0]["content"]] == kinds.split()


@pytest.fixture
def openai_account(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private-team\nUser-Agent: private-agent")
    monkeypatch.setenv("OTHER_KEY", KEY)


@pytest.mark.parametrize("variable, key", [(None, "none"), ("OTHER_KEY", KEY), ("UNSET_KEY", "none")])
def test_another_service_gets_only_the_key_that_is_named_for_it(openai_account, monkeypatch, variable, key):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", os.environ["OPENAI_CUSTOM_HEADERS"] + "\nAuthorization: private")
    with mock_server(lambda *_: completion("Yes")) as server:
        replies_of(server, ["a"], key_variable=variable)
    assert server.keys == {f"Bearer {key}"} and "private" not in str(server.headers)


@pytest.mark.parametrize(
    "address, variable, key",
    [
        ("https://api.openai.com/v1", None, "private-API_KEY"),
        ("https://api.openai.com/v1", "OTHER_KEY", KEY),
        ("http://api.openai.com/v1", None, "none"),
        ("https://api.openai.com:8443/v1", None, "none"),
        ("https://api.openai.com.invalid/v1", None, "none"),
    ],
)
def test_openai_s_key_goes_to_openai_alone(openai_account, monkeypatch, address, variable, key):
    """The client has no transport but a function, so nothing connects."""
    sent, client = [], openai.DefaultHttpxClient

    def answer(request):
        sent.append(request.headers)
        return httpx2.Response(200, json=completion("Yes")[1])

    transport = {"transport": httpx2.MockTransport(answer), "trust_env": False}
    monkeypatch.setattr(openai, "DefaultHttpxClient", lambda **options: client(**options | transport))
    endpoint = Endpoint(ModelSpec("m", endpoint=address, allow_remote=True, key_variable=variable))
    assert endpoint.ask(endpoint.bodies([Prompt("a")], 9)[0], 9).text == "Yes"
    assert sent[0]["Authorization"] == f"Bearer {key}"
    assert sent[0].get("OpenAI-Organization") == (None if key == "none" else "private-ORG_ID")


def test_a_grid_file_sends_no_key_elsewhere_unless_the_user_allows_it(run, openai_account, monkeypatch):
    monkeypatch.setattr(Endpoint, "__init__", lambda *_: pytest.fail("made a client"))
    model = 'model = "m", endpoint = "https://models.invalid/v1", key_variable = "OTHER_KEY"'
    for more, message in (("", "and the key in OTHER_KEY"), (", allow_remote = true", "allow_remote")):
        Path("grid.toml").write_text(f"models = [{{ {model}{more} }}]")
        code, _, err = run("evaluate", "study.toml", "--grid", "grid.toml")
        assert code == 1 and message in err and KEY not in err


def test_a_grid_s_key_does_not_follow_its_model_to_another_server(run, openai_account):
    with mock_server(by_age) as named, mock_server(by_age) as other:
        Path("grid.toml").write_text(
            f'models = [{{ model = "m", endpoint = "{named.url}", key_variable = "OTHER_KEY" }}]'
        )
        command = "evaluate", "study.toml", "--grid", "grid.toml", "--limit", 2, "--conditions", "C1"
        assert run(*command)[0] == run(*command, "--endpoint", other.url)[0] == 0
    assert (named.keys, other.keys) == ({f"Bearer {KEY}"}, {"Bearer none"})


def thinker(needs, style):
    """A model whose reasoning takes `needs` tokens, and its answer 20 more."""

    def answer(body, _times):
        room = body["max_completion_tokens"] - needs
        whole = by_age(body)[1]["choices"][0]["message"]["content"]
        text, reason = (whole, "stop") if room >= 20 else (whole[: max(room, 0)], "length")
        spent = min(needs, body["max_completion_tokens"])
        thought = "Hm. " * spent + "</think>" * (room > 0)
        usage = {"prompt_tokens": 9, "completion_tokens": len(text), "total_tokens": 9 + len(text) + spent}
        named = {"completion_tokens": len(text) + spent, "completion_tokens_details": {"reasoning_tokens": spent}}
        return {
            "in the total": completion(text or None, reason, usage=usage),
            "by name": completion(text, reason, usage=usage | named),
            "uncounted": completion(text, reason),
            "shown": completion(f"<think>{thought}{text}", reason),
            "opened by the template": completion(thought + text, reason),
        }[style]

    return answer


HIDDEN, SHOWN = ["in the total", "by name", "uncounted"], ["shown", "opened by the template"]
DECLINE = '{"category": "Cognitive Decline"}'


@pytest.mark.parametrize("style", HIDDEN + SHOWN)
@pytest.mark.parametrize("needs", [500, 600])
@pytest.mark.parametrize("thinking", [None, False])
def test_reasoning_gets_the_room_that_it_needs(style, needs, thinking):
    with mock_server(thinker(needs, style)) as server:
        replies, runner = replies_of(server, ["20", "22"], concurrency=1, thinking=thinking, revision="one")
        assert all(reply.text.endswith(DECLINE) and not reply.cut_off for reply in replies)
        again, later = replies_of(server, ["20", "22"], thinking=thinking, revision="one")
    assert [body["max_completion_tokens"] for body in server.bodies] == [512, 4096, 4096]
    assert again == replies and later.identify() == runner.identify() and later.identify()["tokens_allowed"] == 4096


def test_hidden_reasoning_is_no_answer_from_the_command_line(ask, tmp_path):
    with mock_server(thinker(5000, "in the total")) as server:
        assert ask(server)[0] == 0
    assert accuracy() == [1, 1] and summary(tmp_path / "out")["models"]["served"]["reasoned"]


@pytest.mark.parametrize(
    "needs, style, options",
    [
        (600, "uncounted", {"tokens": 512}),
        (500, "in the total", {"tokens": 512}),
        (500, "by name", {"request": {"max_completion_tokens": 512}}),
        (40_000, "by name", {}),
        (600, "shown", {"tokens": 512, "thinking": False}),
    ],
)
def test_a_limit_that_leaves_no_room_is_an_error_and_stores_nothing(tmp_path, needs, style, options):
    with mock_server(thinker(needs, style)) as server, pytest.raises(InterpError, match="Raise --tokens"):
        write(EndpointRunner(ModelSpec("m", endpoint=server.url, **options)), ["20"])
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize("tokens, limits", [(512, {512}), (None, {512, 4096})])
@pytest.mark.parametrize("job", ["evaluation", "audit"])
def test_a_limit_in_the_settings_is_never_raised(demo, job, tokens, limits):
    with mock_server(lambda *_: completion("<think>Hm.", "length")) as server:
        spec = ModelSpec("m", endpoint=server.url)
        if job == "evaluation":
            interp.run_evaluation(spec, demo, interp.EvalSettings(["C1"], limit=2, tokens=tokens))
        else:
            interp.ask_about_faces(spec, "demo", interp.AuditSettings(["MDD"], ["single"], limit=1, tokens=tokens))
    assert {body["max_completion_tokens"] for body in server.bodies} == limits


@pytest.mark.parametrize("context, status", [(1000, 400), (1000, 500), (9000, None)])
def test_a_model_that_only_rambles_keeps_the_usual_limit(context, status):
    def answer(body, _times):
        tokens = body["max_completion_tokens"]
        return completion("so " * tokens, "length") if tokens < context else (status, {})

    with mock_server(answer) as server:
        (reply,), runner = replies_of(server, ["a"])
    assert (reply.whole, reply.cut_off, runner.identify()["tokens_allowed"]) == ("so " * 512, True, 512)


def test_a_reply_that_a_filter_stops_midway_is_none():
    with mock_server(lambda *_: completion("Yes, but on second", "content_filter")) as server:
        assert replies_of(server, ["a"])[0][0].text == ""


def refusing(name, error):
    return lambda body, _: (400, {"error": error}) if name in body else by_age(body)


UNSUPPORTED = {"message": f"Unsupported value: 'temperature' does not support 0 with this model. {KEY}"}


def test_a_server_that_refuses_a_temperature_is_sampled_and_recorded_as_such(ask, tmp_path, caplog):
    with mock_server(refusing("temperature", UNSUPPORTED | {"param": "temperature"})) as server:
        code, out, err = ask(server, "--concurrency", 2)
    assert code == 0 and accuracy() == [1, 1] and len(server.bodies) <= 8 + 2
    assert summary(tmp_path / "out")["models"]["served"]["sampled"] is True
    assert caplog.text.count("sampled, not greedy") == 1 and "Unsupported" not in caplog.text + out + err


def test_stored_replies_are_still_known_to_be_sampled():
    with mock_server(refusing("temperature", UNSUPPORTED)) as server:
        runners = [replies_of(server, ["20"], revision="one")[1] for _ in range(2)]
    assert len(server.bodies) == 2 and all(runner.identify()["sampled"] for runner in runners)


@pytest.mark.parametrize(
    "error, options",
    [(UNSUPPORTED, {"request": {"temperature": 0}}), ({"message": "Too long: body temperature 38"}, {})],
)
def test_a_temperature_is_kept_if_it_is_the_user_s_or_was_not_refused(error, options):
    with mock_server(refusing("temperature", error)) as server, pytest.raises(InterpError, match="status 400"):
        replies_of(server, ["20"], **options)
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    "options, sent",
    [
        ({}, None),
        ({"thinking": True}, {"enable_thinking": True, "thinking": True}),
        ({"thinking": False}, {"enable_thinking": False, "thinking": False}),
        ({"thinking": False, "request": {"chat_template_kwargs": {"effort": 0}}}, {"effort": 0}),
    ],
)
def test_thinking_is_switched_through_the_template(options, sent):
    with mock_server(by_age) as server:
        about = replies_of(server, ["20"], **options)[1].identify()
    assert server.bodies[0].get("chat_template_kwargs") == sent and (about["sampled"], about["refused"]) == (False, [])


@pytest.mark.parametrize("status, says", [(400, "Unknown parameter: 'chat_template_kwargs'"), (422, "No.")])
def test_a_server_that_refuses_the_switch_is_asked_without_it(status, says):
    def answer(body, _times):
        return (status, {"error": {"message": says}}) if "chat_template_kwargs" in body else by_age(body)

    with mock_server(answer) as server:
        replies, runner = replies_of(server, ["20", "22"], thinking=False, concurrency=1)
    assert [reply.text for reply in replies] == [DECLINE] * 2 and len(server.bodies) == 3
    assert runner.identify()["refused"] == ["chat_template_kwargs"] and server.bodies[-1]["temperature"] == 0
