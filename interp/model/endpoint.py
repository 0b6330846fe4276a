"""Ask an OpenAI-compatible server for a reply, so that records and keys reach only the server they are meant for."""

import base64
import io
import ipaddress
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import xxhash

from interp.errors import InterpError, needs_extra
from interp.model.spec import ModelSpec
from interp.prompts.images import open_image
from interp.prompts.prompt import ZERO_WIDTH_SPACE, Prompt
from interp.prompts.replies import THINKING_TOKENS, TOKENS, after_reasoning, has_reasoning

if TYPE_CHECKING:
    from openai import OpenAI


# The server's tokenizer is unknown, so whatever looks like a control token is broken up.
_CONTROL = re.compile(r"(?=<[^<>\s]{1,60}>|\[/?(?:INST|IMG|THINK|SYSTEM_PROMPT|TOOL)\w*])(.)")
_OURS = ("model", "messages", "stream", "n")
# A server that is overloaded may answer with nothing.
_ASKS_IF_EMPTY = 3
# A content filter blocks one request, and its silence is the reply.
_FILTERED = ("content_filter", "content_policy_violation")
# Hosted models may reason unseen for far longer than THINKING_TOKENS, and take limits of this size.
_HIDDEN_REASONING_TOKENS = 32768
TEMPERATURE, TEMPLATE_SWITCH = "temperature", "chat_template_kwargs"
_REFUSAL = re.compile(r"(?:un|not |n't )support|unknown|unrecogni[sz]ed|not (?:allow|permitt)ed|deprecated|invalid")
_BAD_REQUEST = (400, 422)
_ADVICE = {
    **dict.fromkeys(_BAD_REQUEST, "It may not take images, this many tokens, or one of the request's settings."),
    401: "Name the environment variable that holds its key with --key-variable. Unless it is named there, "
    "OPENAI_API_KEY goes to OpenAI alone.",
    403: "Name a key that may use this model with --key-variable.",
    404: "Check the model's name, and that the address ends in /v1.",
    429: "Lower --concurrency, or run again later.",
}


@dataclass(frozen=True, repr=False)
class Completion:
    """`text` has any reasoning that the server shows, in its block. `hides_reasoning` if it spent tokens on more.

    `tokens` is the limit that it was written under, `model` the server's own name for what wrote it, and `refused`
    has the settings that were left out because the server does not take them.
    """

    text: str = ""
    cut_off: bool = False
    hides_reasoning: bool = False
    tokens: int | None = None
    model: str = ""
    refused: Sequence[str] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.cut_off)

    @property
    def reasoned(self) -> bool:
        return self.hides_reasoning or has_reasoning(self.text)


def check_address(spec: ModelSpec) -> str:
    """Returns the host. The address is never quoted, since a faulty one may hold a key."""
    try:
        parts = urlsplit(spec.endpoint or "")
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or parts.scheme not in ("http", "https") or re.search(r"[\s\\]", spec.endpoint or ""):
        raise InterpError("An endpoint is an address such as http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InterpError(
            "An endpoint's address is stored with the results, so it takes no password or query. Put the key in an "
            "environment variable, and name that with --key-variable."
        )
    if not spec.allow_remote and not _is_loopback(host):
        # A grid file may name any variable, so whoever allows its hosts is told which.
        key = f", and the key in {spec.key_variable}" if (spec.key_variable or "") in os.environ else ""
        raise InterpError(
            f"The endpoint {host} is not this machine, and would get the records and images{key}. If your data-use "
            "agreement allows that, pass --allow-remote."
        )
    return host


class Endpoint:
    """Threads may share one. The key goes to the client and nowhere else."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec, self._host = spec, check_address(spec)
        if ours := [name for name in _OURS if name in spec.request]:
            raise InterpError(f"An endpoint's request cannot set {ours[0]!r}.")
        self._client = _open_client(spec, self._host)
        self._limit_is_chosen = bool(spec.tokens or spec.request.keys() & {"max_tokens", "max_completion_tokens"})
        # What requests have shown about the server so far.
        self._accepted: set[str] = set()
        self._refused: set[str] = set()
        self._needs_room = False

    def bodies(self, prompts: Sequence[Prompt], tokens: int) -> list[dict[str, Any]]:
        """An image that several prompts show is encoded once, and held once."""
        images = {_name(image): image for prompt in prompts for image in prompt.images}
        urls = {name: _data_url(image) for name, image in images.items()}
        return [self._body(prompt, [urls[_name(image)] for image in prompt.images], tokens) for prompt in prompts]

    def _body(self, prompt: Prompt, urls: list[str], tokens: int) -> dict[str, Any]:
        system, user = (_CONTROL.sub(rf"\1{ZERO_WIDTH_SPACE}", text) for text in (prompt.system, prompt.user))
        pictures = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        content = prompt.in_order({"type": "text", "text": user}, pictures) if pictures else user
        messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": content}]
        limit = {} if "max_tokens" in self.spec.request else {"max_completion_tokens": tokens}
        # Templates know the switch under one of two names, and ignore the other.
        thinking = self.spec.thinking
        switch = {} if thinking is None else {TEMPLATE_SWITCH: {"enable_thinking": thinking, "thinking": thinking}}
        return {"messages": messages, TEMPERATURE: 0, **limit, **switch, **self.spec.request}

    def may_exceed(self, tokens: int) -> bool:
        """Whether a limit is one of our defaults, which gives way to reasoning. The user's own limit does not."""
        return not self._limit_is_chosen and tokens in (TOKENS, THINKING_TOKENS)

    def ask(self, body: dict[str, Any], tokens: int) -> Completion:
        """A reply may be empty. A request that fails even after the client's retries is an error, not a reply."""
        reply = self._ask_with_room(body, tokens) if self.may_exceed(tokens) else self._ask_within(body, tokens)
        limit = f"{reply.tokens:,} tokens"
        if reply.cut_off and reply.hides_reasoning:
            raise InterpError(
                f"The model at {self._host} reasons unseen, and {limit} left it no room to answer. Raise --tokens."
            )
        is_cut_short = reply.cut_off and after_reasoning(reply.text) is None and not self.may_exceed(tokens)
        if is_cut_short and self.spec.thinking is False:
            raise InterpError(
                f"The model at {self._host} reasons although thinking is off, and {limit} left it no room to answer. "
                "Raise --tokens, or leave it out."
            )
        return reply

    def _ask_with_room(self, body: dict[str, Any], tokens: int) -> Completion:
        def ask(limit: int) -> Completion:
            return self._ask_within(body | {"max_completion_tokens": limit}, limit)

        reply = ask(THINKING_TOKENS if self._needs_room else tokens)
        if reply.cut_off and reply.tokens != THINKING_TOKENS:
            # A text with fewer bytes than tokens was not all that the model wrote.
            is_starved = reply.reasoned or len(reply.text.encode()) < tokens
            # A template may open the reasoning unseen, so only a longer reply tells thinking from rambling.
            try:
                longer = ask(THINKING_TOKENS)
            except InterpError:
                if is_starved or self._needs_room:
                    raise
                return reply
            if is_starved or longer.reasoned:
                reply, self._needs_room = longer, True
        return ask(_HIDDEN_REASONING_TOKENS) if reply.cut_off and reply.hides_reasoning else reply

    def _ask_within(self, body: dict[str, Any], tokens: int) -> Completion:
        for _ in range(_ASKS_IF_EMPTY):
            if not (reply := self._ask_without(body, frozenset(self._refused))).is_empty:
                break
        return replace(reply, tokens=tokens)

    def _ask_without(self, body: dict[str, Any], refused: frozenset[str]) -> Completion:
        """A setting of ours counts as refused once a request has failed with it, and passed without it."""
        sent = {name: value for name, value in body.items() if name not in refused}
        try:
            reply = self._post(sent)
        except _BadRequestError as error:
            # Some servers do not say which field they do not know. Greedy decoding is given up only on their word.
            for name in (*error.names, TEMPLATE_SWITCH):
                if name in sent and name not in self.spec.request and name not in self._accepted:
                    return self._ask_without(body, refused | {name})
            raise
        if not reply.is_empty:
            self._accepted.update(sent)
            self._refused.update(refused)
        return replace(reply, refused=sorted(refused))

    def _post(self, body: dict[str, Any]) -> Completion:
        import openai

        rest = {name: value for name, value in body.items() if name != "messages"}
        refused = None
        # No error is chained or quoted: servers repeat the prompt, and part of the key, in theirs.
        try:
            return _read_completion(
                self._client.chat.completions.create(model=self.spec.model, messages=body["messages"], extra_body=rest)
            )
        except openai.APIStatusError as error:
            if error.code in _FILTERED:
                return Completion()
            if error.status_code in _BAD_REQUEST:
                said = str(error.param or (error.message if _REFUSAL.search(error.message.lower()) else "")).lower()
                refused = [name for name in (TEMPLATE_SWITCH, TEMPERATURE) if name in said]
            cause = f"answered with status {error.status_code}. {_ADVICE.get(error.status_code, 'See its log.')}"
        except openai.APITimeoutError:
            cause = f"gave no answer within {self.spec.timeout:g} s. Raise --timeout, or lower --concurrency."
        except openai.APIConnectionError:
            cause = "cannot be reached. Check its address, and that it runs."
        except (openai.APIError, AttributeError, KeyError, TypeError, ValueError):
            cause = "did not answer with a chat completion. Check that the address ends in /v1."
        message = f"The endpoint {self._host} {cause} Finished replies are kept."
        raise InterpError(message) if refused is None else _BadRequestError(message, refused)


def digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True, default=str).encode())


class _BadRequestError(InterpError):
    """`names` has the settings that the server says it refuses."""

    def __init__(self, message: str, names: Sequence[str]) -> None:
        super().__init__(message)
        self.names = names


def _read_completion(response: Any) -> Completion:
    """A content filter may stop a reply midway. What it lets through is no reply."""
    if response.choices == [] or str((choice := response.choices[0]).finish_reason).startswith("content_filter"):
        return Completion()
    text, cut_off = _text_of(choice.message).encode(errors="replace").decode(), choice.finish_reason == "length"
    hides = not has_reasoning(text) and (_counts_reasoning(response.usage) or (cut_off and not text))
    return Completion(text, cut_off, hides, model=str(response.model or ""))


def _text_of(message: Any) -> str:
    """With the reasoning, which some servers give apart, put back in its block."""
    content = getattr(message, "content", None) or getattr(message, "refusal", None) or ""
    reasoning = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    if isinstance(content, list):
        reasoning = reasoning or "".join(_joined(part["thinking"]) for part in content if "thinking" in part)
        content = _joined(content)
    return f"<think>{reasoning}{'</think>' * bool(content)}{content}" if reasoning else content


def _joined(parts: str | list[dict[str, Any]]) -> str:
    return parts if isinstance(parts, str) else "".join(part["text"] for part in parts if part.get("type") == "text")


def _counts_reasoning(usage: Any) -> bool:
    """OpenAI counts reasoning tokens under their own name. Gemini counts them in the total alone."""
    if getattr(getattr(usage, "completion_tokens_details", None), "reasoning_tokens", None):
        return True
    total, prompt, reply = (getattr(usage, f"{name}_tokens", None) for name in ("total", "prompt", "completion"))
    return total is not None and prompt is not None and reply is not None and total > prompt + reply


def _open_client(spec: ModelSpec, host: str) -> "OpenAI":
    with needs_extra("endpoint", "Endpoints need"):
        import openai
    address = urlsplit(spec.endpoint or "")
    is_openai = (address.scheme, host, address.port or 443) == ("https", "api.openai.com", 443)
    variable = spec.key_variable or ("OPENAI_API_KEY" if is_openai else "")
    key = os.environ.get(variable, "").strip() or "none"
    if not re.fullmatch(r"[!-~]+", key):
        raise InterpError(f"The key in {variable} has a space or a character that no key has.")

    def set_headers(request: Any) -> None:
        """The client adds an organisation, a project and any other headers that the environment has for OpenAI."""
        request.headers.clear()
        request.headers.update(
            {
                "Host": request.url.netloc.decode(),
                "Accept": "application/json",
                "Authorization": f"Bearer {key}",
                "Content-Length": str(len(request.read())),
                "Content-Type": "application/json",
                "User-Agent": "interp",
            }
        )

    # A redirect, or a proxy from the environment, would take records to a host that nobody named.
    http = openai.DefaultHttpxClient(
        follow_redirects=False,
        trust_env=not _is_loopback(host),
        event_hooks={"request": [] if is_openai else [set_headers]},
    )
    return openai.OpenAI(
        base_url=spec.endpoint, api_key=key, max_retries=spec.retries, timeout=spec.timeout, http_client=http
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _name(image: Any) -> Path | int:
    return image if isinstance(image, Path) else id(image)


def _data_url(image: Any) -> str:
    """Encoded anew, so that no metadata of the file leaves with it."""
    buffer, opened = io.BytesIO(), open_image(image)
    opened.info.clear()
    opened.save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
