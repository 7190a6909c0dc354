"""A scripted endpoint on loopback, with a task and a model to play."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from playground.tasks import Task


class Mock(ThreadingHTTPServer):
    """An endpoint on loopback. Like a real one, it refuses a conversation whose calls and results do not pair up.

    A reply is text, a list of (tool, arguments), a whole body as a dict, or (status, body, headers). It may also be a
    function, which is given the connection and writes the whole response.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.keys, self.times, self.answer = [], [], [], lambda request: "Done."

    def says(self, *replies):
        """These in order, and then the last for ever."""
        left = list(replies)
        self.answer = lambda request: left.pop(0) if len(left) > 1 else left[0]

    def follows(self, *replies):
        """These in each conversation, however many are going on."""
        self.answer = lambda request: replies[sum(m["role"] == "assistant" for m in request["messages"])]

    def handle_error(self, *_):
        """A client that has timed out is no longer listening."""

    @staticmethod
    def count(request):
        return len(json.dumps([request["messages"], request.get("tools")])) // 4

    def respond(self, request):
        if problem := malformed(request["messages"]):
            return 400, {"error": {"message": problem}}, {}
        reply = self.answer(request)
        if callable(reply):
            return reply
        if isinstance(reply, tuple | dict):
            return reply if isinstance(reply, tuple) else (200, reply, {})
        message = {"role": "assistant", "content": reply if isinstance(reply, str) else None}
        for name, arguments in [] if isinstance(reply, str) else reply:
            function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
            calls = message.setdefault("tool_calls", [])
            calls.append({"id": f"id-{len(self.requests)}-{len(calls)}", "type": "function", "function": function})
        usage = {"prompt_tokens": self.count(request), "completion_tokens": 10 if reply else 0}
        return 200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}, {}


def malformed(messages):
    open_calls = []
    for before, message in zip([{"role": None}, *messages], messages, strict=False):
        if message["role"] == "tool":
            if not open_calls or open_calls.pop(0) != message["tool_call_id"]:
                return "a result answers no call"
        elif open_calls or before["role"] == message["role"]:
            return "a call has no result, or roles do not alternate"
        for call in message.get("tool_calls", []):
            open_calls.append(call["id"])
            if not call["function"]["arguments"].startswith("{") or not call["function"]["arguments"].endswith("}"):
                return "arguments are not an object"
    return "a call has no result" if open_calls else None


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.keys.append(self.headers["Authorization"])
        self.server.times.append(time.monotonic())
        if callable(response := self.server.respond(request)):
            response(self.wfile)
            return
        status, body, headers = response
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_real_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture
def mock():
    with Mock() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def task():
    return Task(
        id="add",
        prompt="Make add return x + 1.",
        files={"calc.py": "def add(x):\n    return x\n", "long.txt": "many words " * 150},
        tests={"test_calc.py": "from calc import add\n\n\ndef test_add():\n    assert add(1) == 2\n"},
    )


@pytest.fixture(scope="session")
def untrained(tmp_path_factory, experiments):
    """A run folder whose model has taken one step."""
    from playground import load_config, run

    out = tmp_path_factory.mktemp("untrained")
    run(load_config(experiments / "smoke.yaml", ["stages=[warm_start]", "warm_start.steps=1", "eval.count=4"]), out)
    return out
