"""Ask an OpenAI-compatible server for a reply, through the official client."""

import base64
import io
import ipaddress
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import xxhash

from interp.errors import InterpError
from interp.model.spec import ModelSpec
from interp.prompts.images import open_image
from interp.prompts.prompt import ZERO_WIDTH_SPACE, Prompt
from interp.prompts.replies import Written

# The server's tokenizer is unknown, so whatever looks like a control token is broken up.
_CONTROL = re.compile(r"(?=<[^<>\s]{1,60}>|\[/?(?:INST|IMG|THINK|SYSTEM_PROMPT|TOOL)\w*])(.)")
_OURS = ("model", "messages", "stream", "n")
# A server that is overloaded may answer with nothing.
_ASKS_IF_EMPTY = 3
# A content filter blocks one request, and its silence is the reply.
_FILTERED = ("content_filter", "content_policy_violation")
_ADVICE = {
    400: "It may not take images, a prompt this long, or one of the request's settings.",
    401: "Set {variable} to its key.",
    403: "Set {variable} to a key that may use this model.",
    404: "Check the model's name, and that the address ends in /v1.",
    429: "Lower --concurrency, or run again later.",
}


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
            f"An endpoint's address is stored with the results, so it takes no password or query. Put the key in "
            f"{spec.key_variable}."
        )
    if not spec.allow_remote and not _is_loopback(host):
        raise InterpError(
            f"The endpoint {host} is not this machine, and would get the records and images. If your data-use "
            "agreement allows that, pass --allow-remote."
        )
    return host


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Endpoint:
    """Threads may share one. The key goes to the client and nowhere else."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec, self._host = spec, check_address(spec)
        if ours := [name for name in _OURS if name in spec.request]:
            raise InterpError(f"An endpoint's request cannot set {ours[0]!r}.")
        try:
            import openai
        except ImportError as error:
            raise InterpError(
                'Endpoints need the endpoint extra: pip install ".[endpoint]" in the checkout.'
            ) from error
        key = os.environ.get(spec.key_variable, "").strip() or "none"
        if not re.fullmatch(r"[!-~]+", key):
            raise InterpError(f"The key in {spec.key_variable} has a space or a character that no key has.")
        # A redirect, or a proxy from the environment, would take records to a host that nobody named.
        http = openai.DefaultHttpxClient(follow_redirects=False, trust_env=not _is_loopback(self._host))
        self._client = openai.OpenAI(
            base_url=spec.endpoint, api_key=key, max_retries=spec.retries, timeout=spec.timeout, http_client=http
        )

    def describe(self) -> dict[str, Any]:
        spec = self.spec
        return {"name": spec.model, "revision": spec.revision, "endpoint": spec.endpoint, "request": spec.request}

    def fingerprint(self) -> str:
        """A server's weights cannot be seen, so its address and the model's name and revision stand for them."""
        spec = self.spec
        return digest([str(spec.endpoint).rstrip("/"), spec.model, spec.revision])

    def bodies(self, prompts: Sequence[Prompt], tokens: int) -> list[dict[str, Any]]:
        """An image that several prompts show is encoded once, and held once."""
        images = {_name(image): image for prompt in prompts for image in prompt.images}
        urls = {name: _data_url(image) for name, image in images.items()}
        return [self._body(prompt, [urls[_name(image)] for image in prompt.images], tokens) for prompt in prompts]

    def _body(self, prompt: Prompt, urls: list[str], tokens: int) -> dict[str, Any]:
        system, user = (_CONTROL.sub(rf"\1{ZERO_WIDTH_SPACE}", text) for text in (prompt.system, prompt.user))
        pictures = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        content = [{"type": "text", "text": user}, *pictures] if pictures else user
        messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": content}]
        limit = {} if "max_tokens" in self.spec.request else {"max_completion_tokens": tokens}
        return {"messages": messages, "temperature": 0, **limit, **self.spec.request}

    def ask(self, body: dict[str, Any]) -> Written:
        """A reply may be empty. A request that fails even after the client's retries is an error, not a reply."""
        for _ in range(_ASKS_IF_EMPTY):
            if not is_empty(reply := self._ask_once(body)):
                break
        return reply

    def _ask_once(self, body: dict[str, Any]) -> Written:
        import openai

        rest = {name: value for name, value in body.items() if name != "messages"}
        # No error is chained or quoted: servers repeat the prompt, and part of the key, in theirs.
        try:
            response = self._client.chat.completions.create(
                model=self.spec.model, messages=body["messages"], extra_body=rest
            )
            if response.choices == []:
                return Written("")
            choice = response.choices[0]
            text = _text_of(choice.message)
            return Written(text.encode(errors="replace").decode(), cut_off=choice.finish_reason == "length")
        except openai.APIStatusError as error:
            if error.code in _FILTERED:
                return Written("")
            advice = _ADVICE.get(error.status_code, "See its log.").format(variable=self.spec.key_variable)
            cause = f"answered with status {error.status_code}. {advice}"
        except openai.APITimeoutError:
            cause = f"gave no answer within {self.spec.timeout:g} s. Raise --timeout, or lower --concurrency."
        except openai.APIConnectionError:
            cause = "cannot be reached. Check its address, and that it runs."
        except (openai.APIError, AttributeError, KeyError, TypeError, ValueError):
            cause = "did not answer with a chat completion. Check that the address ends in /v1."
        raise InterpError(f"The endpoint {self._host} {cause} Finished replies are kept.")


def is_empty(reply: Written) -> bool:
    """One that was cut off is not: the server may have spent its tokens on reasoning that it does not show."""
    return not (reply.text.strip() or reply.cut_off)


def _text_of(message: Any) -> str:
    """With the reasoning, which some servers give apart, put back in its block."""
    content = message.content or getattr(message, "refusal", None) or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    reasoning = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    return f"<think>{reasoning}{'</think>' * bool(content)}{content}" if reasoning else content


def digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True, default=str).encode())


def _name(image: Any) -> Path | int:
    return image if isinstance(image, Path) else id(image)


def _data_url(image: Any) -> str:
    """Encoded anew, so that no metadata of the file leaves with it."""
    buffer, opened = io.BytesIO(), open_image(image)
    opened.info.clear()
    opened.save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
