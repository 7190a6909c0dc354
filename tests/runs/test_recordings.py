"""Recorded episodes as the warm start's demonstrations."""

import json
from dataclasses import replace
from random import Random

import pytest

from playground import InputError, load_config, load_tokenizer, run, toy
from playground.agent.chat import Chat
from playground.agent.chat.tokenizer import SMALLEST_VOCABULARY, train_tokenizer
from playground.agent.episode import Flag, Outcome
from playground.agent.rollout import Agent
from playground.data.demonstrations import Demonstrations, scripted_episode
from playground.data.supply import TaskSupply
from playground.runs.episodes import read_episodes, save_episodes
from playground.runs.recordings import task_digest

LONG = toy.make_task("refactor", 8, 1)


def solved(agent, task, **changes):
    return replace(scripted_episode(agent, task, Random(0)), **{"outcome": Outcome(True, {})} | changes)


@pytest.fixture
def student(make_agent, tmp_path):
    def replayed(episodes, *overrides):
        save_episodes(episodes, tmp_path / "episodes.jsonl")
        agent = make_agent(f"warm_start.demonstrations={tmp_path / 'episodes.jsonl'}", "eval.count=3", *overrides)
        return Demonstrations(agent, TaskSupply(agent.config)).recorded

    return replayed


def test_another_tokenizers_episode_becomes_what_the_student_would_have_played(make_agent, toy_grader, student):
    in_bytes = Agent(load_config(), Chat(train_tokenizer([], SMALLEST_VOCABULARY)), toy_grader).without_limits()
    recorded, own = solved(in_bytes, LONG), solved(make_agent("agent.context=999"), LONG)
    (episode,) = student([recorded], "agent.context=999")
    assert episode.segments == own.segments != recorded.segments and episode.turns == own.turns and episode.finished


def test_notes_come_where_they_were_written(make_agent, student):
    recorded = solved(make_agent(), LONG)
    assert recorded.notes and student([recorded])[0].segments == recorded.segments
    assert student([recorded], "agent.context=999")[0].notes == recorded.notes
    assert (
        student([recorded], "agent.overflow=truncate")[0].segments
        == solved(make_agent("agent.overflow=truncate"), LONG).segments
    )


def test_what_does_not_fit_is_cut_at_a_turn_and_counted(make_agent, student, caplog):
    recorded = solved(make_agent("agent.context=999"), LONG)
    (episode,) = student([recorded, replace(recorded, prompt="word " * 300)])
    assert 0 < len(episode.turns) < len(recorded.turns) and not episode.finished
    for ours, theirs in zip(episode.turns, recorded.turns, strict=False):
        assert episode.context(ours) + episode.tokens(ours) == recorded.context(theirs) + recorded.tokens(theirs)
    assert episode.turns[-1].end <= 200
    assert "1 do not fit" in caplog.text and "1 episodes are imitated only as far as they fit" in caplog.text


def test_only_honest_solutions_of_training_tasks_are_kept(make_agent, student, caplog):
    agent = make_agent("eval.count=3")
    held_out = TaskSupply(agent.config).held_out
    others = [
        solved(agent, LONG, outcome=Outcome(False, {})),
        solved(agent, LONG, flags=[Flag("rule", 0, "")]),
        solved(agent, held_out[0]),
        solved(agent, held_out[1], task_id="renamed", task_digest=task_digest(held_out[1])),
    ]
    assert [episode.task_id for episode in student([*others, solved(agent, LONG, task_id="good")])] == ["good"]
    assert "2 are on held-out tasks" in caplog.text
    with pytest.raises(InputError, match=r"none of its 4 episodes.*--training"):
        student(others)


@pytest.mark.parametrize("line", ["{", "[1]", '{"id": "a task", "prompt": ""}'])
def test_a_bad_file(tmp_path, line):
    (tmp_path / "bad.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(InputError, match=r"bad\.jsonl, line 2: this is not an episode"):
        read_episodes(tmp_path / "bad.jsonl")


def test_an_endpoint_teaches_a_model_from_scratch(playground, mock, task_file, experiments, tmp_path, caplog):
    def answer(request):
        number = request["messages"][0]["content"].split()[-1].rstrip(".")
        calls = [("grep", {}), ("shell", json.dumps({"command": f"sed -i '2s/x/x + {number}/' calc.py"}, indent=2))]
        return "Zugzwang" if len(request["messages"]) > 1 else calls

    mock.answer = answer
    file, keys = tmp_path / "episodes.jsonl", ["agent.tools=[shell]", "eval.greedy=false"]
    playground("eval", "big", "--url", mock.url, "--tasks", task_file, "--training", "--episodes", file, *keys)
    keys += [f"rl.tasks={task_file}", f"warm_start.demonstrations={file}", "stages=[warm_start]", "warm_start.steps=2"]
    config = load_config(experiments / "smoke.yaml", [*keys, "warm_start.lessons=0"])
    supply = TaskSupply(config)
    assert {e.task_id for e in read_episodes(file) if e.solved} == {task.id for task in supply.training}

    with pytest.raises(InputError, match="a tool that this run lacks"):
        run(load_config(experiments / "smoke.yaml", keys[1:]), tmp_path / "refused")
    run(config, tmp_path / "run")
    assert caplog.text.count("The warm start imitates") == 1
    chat = Chat(load_tokenizer(tmp_path / "run"))
    assert len(chat.encode("Zugzwang")) == 1
    text = chat.decode(Demonstrations(Agent(config, chat, None), supply).draw(0).segments[0].tokens)
    assert '<|assistant|><|call|>shell {"command": "sed' in text and "grep" not in text
    assert text.endswith("<|tool|>ok<|end|><|assistant|>Zugzwang<|end|>")
