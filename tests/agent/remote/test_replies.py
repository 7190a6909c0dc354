"""What a reply holds besides its text and calls: reasoning, thinking, and why it ended."""

import json

import pytest

from playground.agent.chat.thinking import without_thinking
from playground.agent.remote.calls import Answer

READ = {"id": "a", "type": "function", "function": {"name": "read", "arguments": '{"path": "calc.py"}'}}
IN_TEXT = '<tool_call>{"name": "read", "arguments": {"path": "calc.py"}}</tool_call>'


def reply(content=None, reason="stop", read=50, **fields):
    choice = {"message": {"content": content, **fields}, "finish_reason": reason}
    return {"choices": [choice], "usage": {"prompt_tokens": read, "completion_tokens": 20}}


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "Hm."},
        {"reasoning_content": ""},
        {"reasoning": "Hm.", "reasoning_details": [{"type": "reasoning.encrypted", "data": "x" * 200_000}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]},
        {"reasoning_text": "Hm.", "reasoning_opaque": "s"},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
        {"content": [{"type": "reasoning", "text": "Hm."}]},
        {"content": "<think>Hm.</think>"},
        {"tool_calls": [READ | {"thought_signature": "s"}]},
    ],
)
def test_reasoning_goes_back_as_it_came_and_is_not_said(mock, player, task, fields):
    message = {"content": "", "tool_calls": [READ]} | fields
    mock.says(reply(**message, annotations=[], audio=None, thought=None), "Done.")
    (episode,) = player().play([task], score=False)
    assert mock.requests[1]["messages"][1] == {"role": "assistant", **message}
    assert [turn.text for turn in episode.turns] == ["", "Done."]


@pytest.mark.parametrize(
    "text",
    [
        "<think>\nHm.\n</think>\n\nYes.",
        'Say "no"? Or `no`?\n</think>\n\nYes.',
        "Hm.</think>Yes.",
        " Hm. </think> Yes.",
        "<think>One.</think>\n<think>Two.</think>Yes.",
        "<think>Is `</think>` a tag?</think>Yes.",
        '<think>An odd " and ``` here.</think>Yes.',
        "Yes.\n<think>Or is it",
        "<thinking>Hm.</thinking>Yes.",
        "<seed:think>Hm.</seed:think>Yes.",
        "[THINK]Hm.[/THINK]Yes.",
        "◁think▷Hm.◁/think▷Yes.",
        "<|START_THINKING|>Hm.<|END_THINKING|>Yes.",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
    ],
)
def test_thinking_is_not_said(text):
    assert without_thinking(text) == "Yes."


@pytest.mark.parametrize(
    "text",
    [
        "The parser now strips `<think>` and `</think>`.",
        "It strips <think> tags.\nAll tests pass.",
        "It strips <think>...</think> from replies, and a stray </think> too.",
        "It splits at '</think>' now.",
        'Done: TAG = "</think>"',
        "As in:\n```\n<think>\nHm.\n</think>\n```\nThat is all.",
    ],
)
def test_a_tag_that_is_talked_about_is_said(text):
    assert without_thinking(text) == without_thinking(f"<think>Hm.</think>{text}") == text


@pytest.mark.parametrize(
    ("first", "note", "reason", "kept"),
    [
        ("", "<think>Hm.</think>\n\nMy note.", "stop", "My note."),
        ("", "<think>Hm.", "length", ""),
        ("So.</think>", "Hm.", "length", ""),  # the template opens each thought
        ("So.</think>", "Hm.</think>My no", "length", "My no"),
        ("", "My no", "length", "My no"),
    ],
)
def test_notes_and_final_messages_hold_no_thinking(mock, player, task, first, note, reason, kept):
    mock.says(reply(first, read=3300, tool_calls=[READ]), reply(note, reason), reply(note, reason))
    (episode,) = player("agent.context=4000", "agent.note_preamble=''").play([task], score=False)
    assert (episode.notes, episode.final_message) == ([kept], kept)
    assert mock.requests[2]["messages"] == [{"role": "user", "content": kept or task.prompt}]


def test_a_call_within_a_thought_runs_only_if_the_turn_ends_on_it():
    def calls(text, reason="stop"):
        return Answer.read(reply(text, reason)).calls

    assert not calls(f"[THINK]{IN_TEXT}[/THINK]No.") and not calls(f"<think>{IN_TEXT} or", "length")
    assert calls(f"<think>Hm.\n{IN_TEXT}") == calls(f"[THINK]Hm.[/THINK]{IN_TEXT}") == calls(IN_TEXT) != []
    arguments = {"path": "p", "text": "a\n</think>\nB\n<think>C</think>"}
    (call,) = calls(f"<tool_call>{json.dumps({'name': 'write', 'arguments': arguments})}</tool_call>")
    assert json.loads(call.arguments) == arguments


@pytest.fixture
def no_wait(monkeypatch):
    monkeypatch.setattr("playground.agent.remote.endpoint.time.sleep", lambda _: None)


@pytest.mark.parametrize("reason", ["error", "abort", "content_filter", "insufficient_system_resource", "preempted"])
def test_a_reply_that_was_broken_off_is_retried_and_never_judged(mock, player, task, reason, no_wait):
    broken = reply("I will now", reason, tool_calls=[READ])
    mock.says(broken, "Done.")
    assert [turn.text for turn in player().play([task], score=False)[0].turns] == ["Done."]
    mock.says(broken)
    (episode,) = player().play([task])
    assert (episode.ending, episode.outcome, episode.turns) == ("endpoint_error", None, []) and reason in episode.error


def test_an_error_beside_a_reply_breaks_it_off():
    body = reply("I will now")
    assert Answer.read(body | {"error": "died"}).error == "died"
    assert Answer.read({"choices": [body["choices"][0] | {"error": {"code": 502}}]}).error == {"code": 502}


def test_the_models_own_endings():
    for reason in (None, "", "STOP", "eos", "eos_token", "stop_sequence", "end_turn", "tool_use", "function_call"):
        answer = Answer.read(reply("Done.", reason))
        assert not (answer.error or answer.was_cut)
    for reason in ("length", "MAX_TOKENS", "model_length", "max_output_tokens"):
        answer = Answer.read(reply("Do", reason))
        assert answer.was_cut and not answer.error
