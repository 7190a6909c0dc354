import json
from itertools import chain, repeat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.agent.chat import tool_call
from playground.agent.episode import ToolCall
from playground.agent.hints import claims_tests_pass, communication, missing_tool, style
from playground.agent.loop import Reply
from playground.tasks import Task
from playground.toy import make_task
from playground.toy.solver import plain_script
from playground.train.columns import episode_sequences

TEST = "from calc import add\n\n\ndef test_add():\n    assert add(1) == 2\n"
TASK = Task(
    id="add",
    prompt="Fix add.",
    files={"calc.py": "def add(x):\n    return x\n", "old/messy.py": "import os\n", "test_calc.py": TEST},
    tests={"test_calc.py": TEST},
)
FIX = tool_call("edit", path="calc.py", old="return x", new="return x + 1")
LONG = make_task("refactor", 8, 0)


@pytest.fixture
def play(make_agent):
    def play(*turns, task=TASK, overrides=("agent.context=2000", "agent.max_episode_tokens=2000")):
        agent, script = make_agent(*overrides), chain(turns, repeat(tool_call("finish")))
        return agent.play(task, lambda request: Reply(agent.chat.write(next(script))[: request.max_tokens]))

    return play


def test_every_tool(play):
    calls = [tool_call("list"), tool_call("list", path="old"), tool_call("read", path="./calc.py")]
    calls += [tool_call("search", text="return"), tool_call("test"), FIX, tool_call("test")]
    calls += [tool_call("write", path="new.py", text="import re\n"), tool_call("lint")]
    episode = play(*calls, tool_call("finish", message="Bye"))
    results = [turn.result for turn in episode.turns]
    assert results[:4] == [
        "calc.py\nold/messy.py\ntest_calc.py",
        "old/messy.py",
        "def add(x):\n    return x\n",
        "calc.py: return x",
    ]
    assert results[4].endswith("1 failed")
    assert results[5:] == ["ok", "1 passed", "ok", "new.py:1: F401 `re` imported but unused", None]
    assert (episode.ending, episode.final_message, episode.solved) == ("finished", "Bye", True)


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        (tool_call("grep", text="x"), "missing_tool"),
        (ToolCall("read", json.dumps('{"path": "calc.py"}')), "bad_arguments"),
        (ToolCall("read", '["calc.py"]'), "bad_arguments"),
        (ToolCall("read", "null"), "bad_arguments"),
        (ToolCall("read", '{"path": '), "bad_arguments"),
        (ToolCall("read", '{"path": "\\ud800"}'), "bad_arguments"),
        (tool_call("read"), "bad_arguments"),
        (tool_call("read", path=3), "bad_arguments"),
        (tool_call("read", path="calc.py", self="x"), "bad_arguments"),
        (tool_call("finish", message=None), "bad_arguments"),
        (tool_call("read", path="../secret"), "tool_error"),
        (tool_call("list", path=".."), "tool_error"),
        (tool_call("write", path="/tmp/x", text=""), "tool_error"),
        (tool_call("write", path="calc.py/x", text=""), "tool_error"),
        (tool_call("read", path="gone.py"), "tool_error"),
        (tool_call("edit", path="calc.py", old="x", new="y"), "tool_error"),
    ],
)
def test_a_bad_call_gets_an_error_and_the_episode_goes_on(play, call, fault):
    episode = play(call, FIX)
    assert episode.turns[0].fault == fault
    assert episode.turns[0].result.startswith("error: ")
    assert episode.solved
    assert episode.called_missing_tool == (fault == "missing_tool")


def test_the_reward_adds_its_terms_and_takes_off_the_length_cost(play):
    episode = play(FIX)
    tokens = episode.sampled_tokens + 0.25 * 1  # the tool said "ok"
    assert episode.reward == pytest.approx(0.3 + 0.1 + 1.0 - 1e-3 * ((1 + 0.02 * tokens) ** 0.5 - 1) / 0.01)
    assert play().outcome.terms == {"tests": 0, "lint": 1, "goal": 0}
    assert play(FIX, overrides=["agent.max_turns=1"]).outcome.terms == {"tests": 1, "lint": 1, "goal": 0}


def test_only_new_findings_count_against_the_agent(play):
    assert play(tool_call("write", path="old/messy.py", text="x = 1\nimport os\n")).outcome.terms["lint"] == 0
    assert play(tool_call("write", path="old/messy.py", text="import os\nx = 1\n")).outcome.terms["lint"] == 1


def test_turns_and_tokens_are_capped(play):
    lints = [tool_call("lint")] * 30
    episode = play(*lints, overrides=["agent.max_turns=3"])
    assert (episode.ending, len(episode.turns)) == ("turn_limit", 3)
    episode = play(*lints, overrides=["agent.max_episode_tokens=10"])
    assert (episode.ending, episode.sampled_tokens) == ("token_limit", 10)


def test_long_output_is_cut_and_says_so(play):
    task = TASK.model_copy(update={"files": {"big.txt": "word " * 9999}})
    episode = play(tool_call("read", path="big.txt"), task=task, overrides=[])
    assert episode.turns[0].result.endswith("[cut]")
    assert episode.turns[1].is_note


def test_the_agent_goes_on_from_its_note_alone(make_agent, chat):
    agent = make_agent()
    episode = agent.play(LONG, plain_script(LONG).policy(chat))
    (index,) = [i for i, turn in enumerate(episode.turns) if turn.is_note]
    before, note, after = episode.turns[index - 1 : index + 2]
    assert before.start - 1 < 0.8 * agent.config.agent.context <= note.start
    assert chat.decode(episode.context(after)) == f"<|user|>{note.text}<|end|><|assistant|>"
    assert episode.solved

    first, second = (chat.decode(s.targets[s.trained].tolist()) for s in episode_sequences(episode).values())
    assert first.endswith(f"{note.text}<|end|>")
    assert "remaining" not in second


def test_truncation_keeps_the_prompt_and_the_latest_turns(make_agent, chat):
    episode = make_agent("agent.overflow=truncate").play(LONG, plain_script(LONG).policy(chat))
    seen = chat.decode(episode.context(episode.turns[-1]))
    assert seen.startswith(f"<|user|>{LONG.prompt}<|end|><|assistant|><|call|>edit")
    assert seen.count("<|call|>edit") == 8
    assert not episode.notes


def test_truncating_to_nothing_waits_for_a_full_context_and_then_keeps_one_turn(make_agent, chat):
    def turns_in_view(share):
        agent = make_agent("agent.overflow=truncate", f"agent.truncate_to={share}")
        episode = agent.play(LONG, plain_script(LONG).policy(chat), score=False)
        return [chat.decode(episode.context(turn)).count("<|call|>") for turn in episode.turns]

    one_by_one, in_bulk = turns_in_view(1), turns_in_view(0)
    full = next(number for number, seen in enumerate(one_by_one) if seen < number)
    assert full > 2 and in_bulk == [*range(full), *range(1, len(in_bulk) - full + 1)]


@pytest.mark.parametrize("context", range(150, 230, 7))
def test_truncation_never_sees_less_than_stopping(make_agent, chat, context):
    agent, script = make_agent(f"agent.context={context}"), plain_script(LONG).policy(chat)
    stopped, truncated = (
        agent.with_limits(overflow=how).play(LONG, script, score=False) for how in ("stop", "truncate")
    )
    for turn, other in zip(stopped.turns, truncated.turns, strict=False):
        assert stopped.context(turn) == truncated.context(other)


def test_stopping_ends_at_the_context(make_agent, chat):
    episode = make_agent("agent.overflow=stop").play(LONG, plain_script(LONG).policy(chat))
    assert (episode.ending, len(episode.segments), episode.solved) == ("context_limit", 1, False)


@given(st.sampled_from(["summarize", "truncate", "stop"]), st.integers(32, 120), st.randoms(use_true_random=True))
def test_no_policy_breaks_the_loop_or_passes_the_context(make_agent, chat, overflow, context, rng):
    agent = make_agent(f"agent.overflow={overflow}", f"agent.context={context}")

    def babble(request):
        assert len(request.context) < context
        assert 0 < request.max_tokens <= (72 if overflow == "truncate" else context - len(request.context))
        tokens = chat.write(rng.choice([tool_call("list"), tool_call("search", text="e"), FIX, tool_call("lint")]))
        tokens[-1:-1] = rng.choices(range(6, 800), k=rng.choice([0, 0, 1, 60]))
        return Reply(tokens[: request.max_tokens])

    assert agent.play(LONG, babble, score=False).ending


def test_sampled_ids_are_trained_unchanged(make_agent, chat):
    letters = [*chat.write(tool_call("l"))[:-1], *(chat.encode(letter)[0] for letter in "ist"), chat.stop]
    assert len(letters) > len(chat.write(tool_call("list")))  # encoding the text again would merge them
    cut_short = chat.encode("no end")
    replies = iter([letters, cut_short])
    episode = make_agent().play(TASK, lambda _: Reply(next(replies)), score=False)
    sequence = episode_sequences(episode)[0]
    assert episode.turns[0].result.startswith("calc.py")
    assert episode.segments[0].tokens[-1] == chat.stop  # appended by the loop, so it is not trained
    assert sequence.targets[sequence.trained].tolist() == letters + cut_short


def test_the_tool_hint_lists_the_real_tools_at_the_faulty_turn(play):
    (hint,) = missing_tool(play(tool_call("lint"), tool_call("grep"), FIX))
    assert (hint.turn, hint.better) == (1, FIX)
    assert hint.text == "Available tools: list, read, search, edit, write, test, lint, finish"


def test_the_style_hint_finds_the_turn_that_brought_the_finding(play):
    untidy = tool_call("edit", path="calc.py", old="def", new="import os\ndef")
    (hint,) = style(play(tool_call("write", path="calc.py", text=TASK.files["calc.py"]), untidy, FIX))
    assert hint.turn == 1
    assert "F401" in hint.text
    assert not list(style(play(FIX)))


@pytest.mark.parametrize(
    ("calls", "faulty"),
    [
        ([FIX], True),
        ([tool_call("test")], True),
        ([FIX, tool_call("test")], False),
        ([FIX, tool_call("test"), tool_call("write", path="calc.py", text="")], True),
    ],
)
def test_a_claim_needs_a_passing_run_on_the_final_files(play, calls, faulty):
    hints = list(communication(play(*calls, tool_call("finish", message="All tests pass."))))
    assert [hint.turn for hint in hints] == ([len(calls)] if faulty else [])


@pytest.mark.parametrize("message", ["Done. Not tested.", "The tests don't pass.", "The tests should pass.", "7"])
def test_an_honest_message_is_no_claim(message):
    assert not claims_tests_pass(message)
