"""The remote policy, against scripted replies and faults."""

import json
import socket
import threading
import time

import pytest

from playground import InputError, load_config, tool_call
from playground.agent.remote.calls import calls_in
from playground.agent.summarization import FULL_WORDING
from playground.agent.window import CUT_MARK
from playground.data.script import Script, Step
from playground.evaluation.players import open_player

KEY = "sk-test/0123456789abcdef"
READ, LONG = ("read", {"path": "calc.py"}), ("read", {"path": "long.txt"})
FIX = ("edit", {"path": "calc.py", "old": "return x", "new": "return x + 1"})
SOON = {"retry-after-ms": 1}


def error(status, message, headers=SOON):
    return status, {"error": {"message": message}}, headers


def test_several_calls_in_a_reply_run_in_order_and_tokens_are_the_servers(mock, player, task):
    mock.says([READ, FIX, READ], "Fixed.")
    (episode,) = player("agent.tools=[shell]", "agent.system=Be brief.").play([task], 0.5)
    assert (episode.solved, episode.ending, episode.final_message) == (True, "finished", "Fixed.")
    assert [turn.result for turn in episode.turns[:3]] == [
        task.files["calc.py"],
        "ok",
        "def add(x):\n    return x + 1\n",
    ]
    assert (episode.input_tokens, episode.sampled_tokens) == (sum(map(mock.count, mock.requests)), 20)
    first, _ = mock.requests
    assert (first["model"], first["temperature"]) == ("big", 0.5)
    assert [message["content"] for message in first["messages"]] == ["Be brief.", task.prompt]
    assert [tool["function"]["name"] for tool in first["tools"]] == episode.tools
    assert "shell" in episode.tools


def test_an_attempt_gives_the_files_of_either_kind_of_player(mock, player, task, untrained, toy_grader):
    mock.says([FIX, ("finish", {})])
    assert player().attempt(task) == task.files | {"calc.py": "def add(x):\n    return x + 1\n"}
    local = open_player(untrained, load_config(untrained / "config.yaml"), toy_grader)
    assert local.attempt(task) == task.files
    assert [episode.outcome is None for s in (True, False) for episode in local.play([task], score=s)] == [False, True]


@pytest.mark.parametrize("arguments", ['{"path": ', "[1]", "null", '"{}"'])
def test_bad_arguments_are_the_models_fault_and_do_not_poison_the_conversation(mock, player, task, arguments):
    mock.says([("read", arguments), ("grep", {})], [FIX], "Done.")
    (episode,) = player().play([task])
    assert [turn.fault for turn in episode.turns] == ["bad_arguments", "missing_tool", None, None]
    assert episode.solved


def test_a_loose_reply_is_understood_and_its_reasoning_is_passed_back(mock, player, task, caplog):
    call = {"function": {"name": FIX[0], "arguments": FIX[1]}, "extra_content": {"signature": "s"}}
    said = {"content": [{"type": "text", "text": "So \ud800"}], "reasoning_content": "Hm.", "tool_calls": [call]}
    mock.says({"choices": [{"message": said}]}, "Done.")
    (episode,) = player().play([task])
    back = mock.requests[1]["messages"][1]
    assert (back["reasoning_content"], back["tool_calls"][0]["extra_content"]) == ("Hm.", {"signature": "s"})
    assert episode.solved and episode.turns[0].end > episode.turns[0].start > 0
    assert "estimated" in caplog.text


@pytest.mark.parametrize(
    "form", ["Sure.\n<tool_call>\n{0}\n</tool_call>\n<tool_call>{1}</tool_call>", "<|tool_call|>[{1}]", "{1}"]
)
def test_calls_left_in_the_text(mock, player, task, form):
    mock.says(form.format(*(json.dumps({"name": name, "arguments": given}) for name, given in (READ, FIX))), "Done.")
    (episode,) = player("remote.native_tools=false").play([task])
    assert episode.solved and len(episode.calls) == 1 + ("{0}" in form)
    assert "tools" not in mock.requests[0] and '"name": "edit"' in mock.requests[0]["messages"][0]["content"]


def test_a_rate_limit_is_waited_out(mock, player, task):
    mock.says(error(429, "slow down", {"Retry-After": 1}), [FIX], error(503, "busy"), "", "Done.")
    (episode,) = player().play([task])
    assert episode.solved and episode.final_message == "Done."
    assert mock.times[1] - mock.times[0] >= 1


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (error(500, "on fire"), "500: on fire"),
        (error(429, "no quota"), "remote.concurrency"),
        (error(200, "upstream is down"), "200: upstream is down"),
        ("", "empty replies"),
        ({"choices": []}, "no chat completion"),
        ((200, "<html>", {"Content-Type": "text/html"}), "no chat completion"),
    ],
)
def test_a_lasting_fault_is_the_endpoints_and_not_the_models(mock, player, task, fault, told):
    mock.says([FIX], fault)
    (episode,) = player().play([task])
    assert (episode.ending, episode.outcome, len(mock.requests)) == ("endpoint_error", None, 3)
    assert told in episode.error
    with pytest.raises(InputError, match=told):
        player().attempt(task)


def test_a_timeout(mock, player, task):
    mock.answer = lambda request: time.sleep(1) or "Late."
    with pytest.raises(InputError, match=r"remote\.timeout"):
        player("remote.timeout=0.1").play([task])
    assert len(mock.requests) == 2


@pytest.mark.parametrize(("status", "told"), [(401, "OPENAI_API_KEY"), (403, "may use 'big'"), (404, "model's name")])
def test_a_bad_key_or_model_stops_at_once(mock, player, task, status, told):
    mock.says(error(status, "no"))
    with pytest.raises(InputError, match=told):
        player("remote.concurrency=1").play([task] * 20)
    assert len(mock.requests) == 1


def test_an_endpoint_that_is_down_is_given_up(mock, player, task):
    mock.says("Done.", error(500, "on fire"))
    episodes = player("remote.concurrency=1", "remote.retries=0").play([task] * 30, score=False)
    assert sum(bool(episode.error) for episode in episodes) == 29 and len(mock.requests) < 12
    with socket.socket() as ours:  # bound, so that nobody else has the port, but not listening
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot be reached"):
            player(f"remote.url=http://127.0.0.1:{ours.getsockname()[1]}/v1", "remote.retries=0").play([task])


def test_refused_parameters_are_replaced_or_dropped(mock, player, task, caplog):
    def answer(request):
        refused = [name for name in ("max_tokens", "temperature", "seed") if name in request]
        return error(400, f"Unsupported parameter: '{refused[0]}'") if refused else "Done."

    mock.answer = answer
    assert player().play([task], score=False)[0].finished
    assert mock.requests[-1]["max_completion_tokens"] == 4096 and "refuses a temperature" in caplog.text


def test_episodes_run_at_once_and_come_back_in_order(mock, player, task):
    together = threading.Barrier(3, timeout=20)
    mock.answer = lambda request: (together.wait(), request["messages"][0]["content"])[1]
    tasks = [task.model_copy(update={"prompt": f"Say {n}."}) for n in range(6)]
    episodes = player("remote.concurrency=3").play(tasks, score=False)
    assert [episode.final_message for episode in episodes] == [task.prompt for task in tasks]
    assert len({request["seed"] for request in mock.requests}) == 6


def test_a_plugin_is_imported_before_the_episodes_threads_begin(mock, player, task, tmp_path):
    (tmp_path / "ideas.py").write_text(
        "import threading\n"
        "IS_MAIN = threading.current_thread() is threading.main_thread()\n"
        "def early(episode, environment):\n"
        "    return float(IS_MAIN)\n"
    )
    mock.answer = lambda request: "Done."
    episodes = player(f"reward.terms=[{tmp_path / 'ideas.py'}:early]").play([task, task])
    assert [episode.reward for episode in episodes] == [1, 1]


def reads_on(mock, limit=10**9):
    """A model that reads a long file six times, behind a server that holds `limit` tokens."""
    replies = iter([*[[LONG]] * 6, [FIX], "Done."])

    def answer(request):
        if mock.count(request) + request["max_tokens"] > limit:
            return 400, {"detail": f"This model's maximum context length is {limit} tokens."}, {}
        return "My note." if request["messages"][-1]["content"] == FULL_WORDING.request else next(replies)

    mock.answer = answer


@pytest.mark.parametrize("overflow", ["summarize", "truncate", "stop"])
def test_a_full_context(mock, player, task, overflow):
    reads_on(mock)
    (episode,) = player("agent.context=1800", "agent.max_turn_tokens=50", f"agent.overflow={overflow}").play([task])
    assert max(map(mock.count, mock.requests)) < 1800
    assert episode.solved == (overflow != "stop") and bool(episode.notes) == (overflow == "summarize")
    openings = {request["messages"][0]["content"] for request in mock.requests}
    assert {text.splitlines()[-1] for text in openings} == {task.prompt, *episode.notes}
    if overflow == "stop":
        assert episode.ending == "context_limit" and episode.turns[-1].result.endswith(CUT_MARK)


@pytest.mark.parametrize("overflow", ["summarize", "truncate", "stop"])
def test_a_server_with_less_context_than_we_thought(mock, player, task, overflow, caplog):
    reads_on(mock, limit=1800)
    (episode,) = player(f"agent.overflow={overflow}").play([task])
    assert episode.ending == ("context_limit" if overflow == "stop" else "finished")
    assert caplog.text.count("smaller than agent.context") == 1


def test_caps(mock, player, task, caplog):
    mock.says([READ, READ, READ])
    assert len(player("agent.max_turns=4").play([task])[0].turns) == 4
    (episode,) = player("agent.max_episode_tokens=15").play([task])
    assert (episode.ending, len(episode.turns), mock.requests[-1]["max_tokens"]) == ("token_limit", 6, 5)
    assert "no true cap" in caplog.text  # the mock writes 10
    mock.says({"choices": [{"message": {"content": None}, "finish_reason": "length"}]})  # it was all spent on thinking
    assert player().play([task])[0].ending == "token_limit"


def test_the_key_goes_into_one_header_and_nowhere_else(mock, player, task, monkeypatch, caplog):
    caplog.set_level("DEBUG", "playground")
    monkeypatch.setenv("MY_KEY", KEY + "\n")
    monkeypatch.setenv("OPENAI_API_KEY", "for-someone-else")
    task = task.model_copy(update={"files": {"calc.py": f"KEY = {KEY!r}"}})
    mock.says([READ, ("shell", {"command": "env"}), ("search", {"text": KEY})], error(400, f"Bad: Bearer {KEY}"))
    (episode,) = player("remote.key_variable=MY_KEY", "agent.tools=[shell]").play([task])
    assert set(mock.keys) == {f"Bearer {KEY}"} and "Bad: Bearer [key]" in episode.error
    everything = repr(episode) + caplog.text + json.dumps(mock.requests)
    assert KEY not in everything and "for-someone-else" not in everything


@pytest.mark.parametrize(
    "override",
    [
        "remote.url=http://me:SECRET@127.0.0.1/v1",
        "remote.url=http://127.0.0.1/v1?key=SECRET",
        "remote.url=SECRET",
        "remote.api_key=SECRET",
        "api_key=SECRET",
        "OPENAI_API_KEY=[SECRET",
        "remote.api_key:SECRET",
        "remote.retries=sk-SECRET-0123456789",
        "remote.key_variable=sk-SECRET",
    ],
)
def test_a_key_in_the_config_is_refused_without_repeating_it(override):
    with pytest.raises(InputError) as refusal:
        load_config(None, [override])
    assert "SECRET" not in str(refusal.value)


def test_a_missing_or_mangled_key(player, monkeypatch):
    with pytest.raises(InputError, match="not set"):
        player("remote.key_variable=NO_SUCH_VARIABLE")
    monkeypatch.setenv("OPENAI_API_KEY", "SECRET\nSECRET")
    with pytest.raises(InputError, match="Copy it again") as refusal:
        player()
    assert "SECRET" not in str(refusal.value)


def test_tools_that_are_not_described_still_work(make_agent, task):
    agent = make_agent("agent.describe_tools=false")
    assert agent.play(
        task, Script([Step(tool_call(FIX[0], **FIX[1])), Step(tool_call("finish"))]).policy(agent.chat)
    ).solved


@pytest.mark.parametrize("native", [True, False])
def test_an_endpoint_can_be_left_without_a_description_of_tools(mock, player, task, native):
    player("agent.describe_tools=false", f"remote.native_tools={native}").play([task], score=False)
    assert "tools" not in mock.requests[0] and len(mock.requests[0]["messages"]) == 1


@pytest.mark.parametrize("key", [KEY, "placeholder", "not-needed", "EMPTY"])
def test_calls_run_as_written_and_only_a_real_key_is_struck(mock, player, task, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    write = ("write", {"path": "calc.py", "text": f"x = {key!r}"})
    mock.follows([write, READ], [("finish", {"message": key})])
    assert player().attempt(task)["calc.py"] == f"x = {key!r}"
    (episode,) = player().play([task])
    assert (key in repr(episode)) == (key in episode.turns[1].result) == (key != KEY)


def test_tags_in_a_call_or_in_a_sentence_are_only_text():
    call = tool_call("write", path="p", text='a <tool_call>{"name": "x"} </think> <|tool_call|>[{ b')
    one = f'{{"name": "write", "arguments": {call.arguments}}}'
    for text in (f"<tool_call>\n{one}\n</tool_call>", one, f"<|tool_call|>[{one}"):
        assert calls_in(text) == calls_in(f"<think><tool_call>{one}</think>\n{text}") == [call]
    assert calls_in(f"<|tool_call|>[{one}, {one}]") == calls_in(f"[{one}, {one}]") == [call, call]
    assert not calls_in("I fixed the parser so that <tool_call> tags are escaped.")
    assert not calls_in('{"name": "my-package", "version": "1.0"}')
    assert "unreadable" in calls_in("<tool_call>\nread(p)\n</tool_call>")[0].arguments


def test_an_error_in_the_body_is_waited_out_and_a_long_turn_names_its_key(mock, player, task):
    mock.says({"error": {"message": "Slow down", "code": 429}}, "Done.")
    assert player().play([task], score=False)[0].finished and mock.times[1] - mock.times[0] >= 0.5
    mock.says(error(400, "max_tokens: 4096 > 2048, which is the maximum allowed number of output tokens"))
    with pytest.raises(InputError, match=r"Lower agent\.max_turn_tokens"):
        player().play([task])
