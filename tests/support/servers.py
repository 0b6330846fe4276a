"""Servers on loopback: a mock of the chat API, and a free port for real ones."""

import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def completion(text, reason="stop"):
    return 200, {"choices": [{"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": text}}]}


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
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
