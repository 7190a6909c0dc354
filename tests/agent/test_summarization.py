"""Our own model and an endpoint summarize alike. test_loop.py and remote/ have the caps and the baselines."""

import pytest

from playground import load_config, open_player, tool_call
from playground.agent.episode import Reply
from playground.agent.summarization import FULL_WORDING

OWN_WORDING = {"agent.note_request": "Sum up, please.", "agent.note_preamble": "You wrote: "}
READ = ("read", {"path": "long.txt"})


@pytest.fixture(params=["our model", "an endpoint"])
def around_a_note(request, make_agent, mock, task, toy_grader):
    """Plays up to the first note. Gives the text that asked for it, and that of the context which follows."""

    def with_our_model(note, keys):
        agent = make_agent("agent.context=400", keys)

        def policy(asked):
            turn = tool_call("finish") if asked.episode.notes else tool_call(READ[0], **READ[1])
            return Reply(agent.chat.write(note if asked.wants_note else turn))

        episode = agent.play(task, policy, score=False)
        return [agent.chat.decode(episode.context(turn)) for turn in episode.turns[-2:]]

    def with_an_endpoint(note, keys):
        config = load_config(
            None, [f"remote.url={mock.url}", "remote.retries=0", "agent={context: 400, describe_tools: false}", keys]
        )
        mock.says([READ], note, "Done.")
        open_player("any", config, toy_grader).play([task], score=False)
        return [each["messages"][-1]["content"] for each in mock.requests[-2:]]

    return with_our_model if request.param == "our model" else with_an_endpoint


def test_the_request_and_the_preamble_are_config_keys(around_a_note, task):
    before, after = around_a_note("All is read.", OWN_WORDING)
    assert "Sum up, please." in before and "Summarize" not in before and FULL_WORDING.request not in before
    assert "You wrote: All is read." in after and task.prompt not in after


def test_after_an_empty_note_the_agent_still_knows_its_task(around_a_note, task):
    _, after = around_a_note(" ", OWN_WORDING)
    assert task.prompt in after and "You wrote" not in after
