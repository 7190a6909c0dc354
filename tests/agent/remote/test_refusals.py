"""Servers that refuse a part of a request, or never finish their reply."""

import gzip
import threading
import time

import pytest

from playground import InputError
from playground.agent.remote.endpoint import Question

LONG = ("read", {"path": "long.txt"})
READ = {"id": "a", "function": {"name": "read", "arguments": '{"path": "calc.py"}'}}
PARAMETERS = {"seed", "temperature", "max_tokens"}


def error(message, status=400):
    return status, {"error": {"message": message}}, {}


@pytest.mark.parametrize(
    ("refused", "refusal"),
    [
        ({"temperature"}, error("invalid temperature: only 1 is allowed for this model")),
        ({"temperature"}, error("Temperature must be greater than 0", 500)),
        ({"temperature"}, {"error": {"message": "bad temperature", "code": 400}}),
        ({"temperature"}, error("参数错误")),
        ({"seed"}, error("Extra inputs", 422)),
        ({"seed"}, error("bad request: {'temperature': 0, 'seed': 1, 'max_tokens': 9}")),
        ({"max_tokens"}, error("bad request: {'temperature': 0, 'seed': 1, 'max_tokens': 9}")),
        ({"max_tokens"}, error("No.")),
        ({"seed", "max_tokens"}, error("No.")),
    ],
)
def test_only_what_is_refused_is_left_out_whatever_the_words(mock, player, task, refused, refusal, caplog):
    mock.answer = lambda request: refusal if refused & request.keys() else " ".join(sorted(request))
    remote = player("remote.retries=0", "remote.concurrency=1")
    first, *_ = remote.play([task] * 2, 0.0, score=False)
    assert set(first.final_message.split()) >= PARAMETERS - refused - {"seed"}
    mock.requests.clear()
    remote.play([task], 0.0, score=False)
    (request,) = mock.requests
    assert PARAMETERS - request.keys() == refused and ("max_completion_tokens" in request) == ("max_tokens" in refused)
    assert ("refuses a temperature" in caplog.text) == ("temperature" in refused)


def test_a_temperature_may_be_refused_after_another_was_taken(mock, player, task):
    mock.answer = lambda request: "Done." if request.get("temperature", 1) == 1 else error("No.")
    remote = player()
    assert all(remote.play([task], temperature, score=False)[0].finished for temperature in (1.0, 0.0))


def test_a_server_that_refuses_its_own_reasoning(mock, player, task, caplog):
    def answer(request):
        if len(request["messages"]) == 1:
            return {"choices": [{"message": {"reasoning": "Hm.", "tool_calls": [READ]}}]}
        return error("No.") if "reasoning" in request["messages"][1] else "Done."

    mock.answer = answer
    assert player().play([task], score=False)[0].finished and "its own 'reasoning'" in caplog.text
    assert len(mock.requests) == 3 and mock.requests[-1].keys() >= PARAMETERS


def test_the_error_that_is_shown_is_the_one_without_a_cure(mock, player, task):
    mock.answer = lambda request: error("no temperature" if "temperature" in request else "no tools")
    with pytest.raises(InputError, match=r"no tools.*native_tools"):
        player().play([task])


@pytest.mark.parametrize(
    ("message", "is_probed"),
    [
        ("Invalid request: Your request exceeded model token limit: 1800", False),
        ("Input length (2000 tokens) exceeds the maximum allowed length (1800 tokens).", False),
        ("prompt token count of 2000 exceeds the limit of 1800", False),
        ("Please reduce the length of the messages or completion.", False),
        ("Prompt 超长", True),
        ("", True),
    ],
)
def test_an_overflow_is_known_by_its_words_or_else_by_trial(mock, player, task, message, is_probed, caplog):
    replies = iter([*[[LONG]] * 5, "Done."])

    def answer(request):
        if mock.count(request) > 1800:
            return error(message)
        return next(replies) if request["messages"][0]["content"] == task.prompt else "OK"

    mock.answer = answer
    (episode,) = player("agent.overflow=truncate").play([task], score=False)
    assert episode.final_message == "Done." and "smaller than agent.context" in caplog.text
    assert any(request["messages"][0]["content"] != task.prompt for request in mock.requests) == is_probed


@pytest.mark.parametrize(
    ("message", "refuses_all"),
    [("Your token quota is exceeded", True), ("Content risk", False), ("Tool name exceeds the length of 64", False)],
)
def test_other_refusals_are_no_overflow(mock, player, task, message, refuses_all):
    def answer(request):
        if len(mock.requests) > 1 and (refuses_all or len(request["messages"]) > 1):
            return error(message)
        return [LONG]

    mock.answer = answer
    (episode,) = player().play([task])
    assert episode.ending == "endpoint_error" and message in episode.error and len(mock.requests) <= 4


@pytest.mark.parametrize("opening", [b"HTTP/1.0 200 OK\r\n\r\n", b"HTTP/1.0 200 OK\r\nX-Wait: "])
def test_the_timeout_is_a_deadline_whatever_trickles(mock, player, opening):
    over, hung_up, gave_up = (threading.Event() for _ in range(3))

    def trickle(connection):
        try:
            connection.write(opening)
            for _ in range(2000):
                connection.write(b" ")
                if over.is_set():
                    return
                time.sleep(0.01)
            gave_up.set()
        except OSError:
            hung_up.set()

    mock.says(trickle)
    question = Question([{"role": "user", "content": "Hi."}], [], 9, False, 0)
    assert "remote.timeout" in player("remote.timeout=0.3", "remote.retries=0").endpoint.ask(question, 1.0, 0).reason
    assert not gave_up.is_set()
    assert not opening.endswith(b"\n") or hung_up.wait(10)
    over.set()


def test_a_compressed_reply_is_read(mock, player, task):
    body = gzip.compress(b'{"choices": [{"message": {"content": "Done."}}]}')
    mock.says(lambda connection: connection.write(b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + body))
    assert player().play([task], score=False)[0].final_message == "Done."
