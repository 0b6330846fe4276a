"""The official client, set up so that records and keys reach only the server that they are meant for."""

import ipaddress
import os
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from interp.errors import InterpError
from interp.model.spec import ModelSpec

if TYPE_CHECKING:
    from openai import OpenAI


def open_client(spec: ModelSpec, host: str) -> "OpenAI":
    try:
        import openai
    except ImportError as error:
        raise InterpError('Endpoints need the endpoint extra: pip install ".[endpoint]" in the checkout.') from error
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
        trust_env=not is_loopback(host),
        event_hooks={"request": [] if is_openai else [set_headers]},
    )
    return openai.OpenAI(
        base_url=spec.endpoint, api_key=key, max_retries=spec.retries, timeout=spec.timeout, http_client=http
    )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
