import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from grpo_jax.grading.judge import Judge, JudgeConfig

NAMED_KEY = {"api_key_variable": "OPENAI_API_KEY"}


class Endpoint(ThreadingHTTPServer):
    """A loopback mock. `script(request)` gives a reply's text, a whole choice, (status, body), or None to hang."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = None
        self.requests = []
        self.closing = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        system, user = (message["content"] for message in request["messages"])
        request |= {"system": system, "user": user, "authorization": self.headers["Authorization"]}
        self.server.requests.append(request)
        reply = self.server.script(request)
        if reply is None:
            self.server.closing.wait()
            return
        if isinstance(reply, str):
            reply = {"message": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
        status, body = (200, json.dumps({"choices": [reply]})) if isinstance(reply, dict) else reply
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def key(monkeypatch):
    value = "sk-test-4fQ9zR2m/Lw8Xc1Vb7Np"
    monkeypatch.setenv("OPENAI_API_KEY", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return value


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def new_judge(endpoint, tmp_path):
    return lambda **settings: Judge(JudgeConfig(**{"url": endpoint.url, "model": "m"} | NAMED_KEY | settings), tmp_path)
