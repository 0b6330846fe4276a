"""Servers on loopback: a mock of the chat API, and a free port for real ones."""

import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from interp import Answers, ModelSpec, Prompt
from interp.runner.endpoint import EndpointRunner


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def completion(text, reason="stop", **fields):
    choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": text}}
    return 200, {"choices": [choice], **fields}


@contextmanager
def mock_server(answer):
    """`answer(body, times)` gives a status, a body and any headers. `times` counts the same request before."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                times = server.bodies.count(body)
                server.bodies.append(body)
                server.keys.add(self.headers["Authorization"])
                server.headers.update(self.headers.items())
            status, reply, *headers = answer(body, times)
            data = reply.encode() if isinstance(reply, str) else json.dumps(reply).encode()
            self.send_response(status)
            for name, value in [("Content-Type", "application/json"), ("Content-Length", len(data)), *headers]:
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    server, lock = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False), threading.Lock()
    server.request_queue_size, server.handle_error = 64, lambda *_: None
    server.server_bind()
    server.server_activate()
    server.bodies, server.keys, server.url = [], set(), f"http://127.0.0.1:{server.server_port}/v1"
    server.headers = set()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def replies_of(server, texts, tokens=512, **options):
    """A new runner's replies to prompts with these texts, and the runner."""
    runner = EndpointRunner(ModelSpec("m", endpoint=server.url, retries=0, **options))
    return write(runner, texts, tokens), runner


def write(runner, texts, tokens=512):
    return runner.write(map(Prompt, texts), len(texts), Answers("Yes", "No"), tokens, free=True)


def text_of(body):
    content = body["messages"][-1]["content"]
    return content if isinstance(content, str) else next(part["text"] for part in content if "text" in part)
