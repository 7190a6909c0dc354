"""The worlds of the migration, `summaries` and `curriculum`, and the keys that those studies rest on."""

import json
from random import Random

import pytest

from playground import load_config, load_metrics, run
from playground.agent.chat import Chat
from playground.agent.chat.tokenizer import train_tokenizer
from playground.agent.episode import Outcome
from playground.agent.loop import Reply, play
from playground.agent.rollout import Agent
from playground.data.curriculum import open_curriculum
from playground.data.demonstrations import scripted_episode, transcripts
from playground.data.supply import TaskSupply
from playground.train.rl import RL


def agent_for(config, grader):
    texts = transcripts(Agent(config, Chat(train_tokenizer([], 262)), grader), TaskSupply(config), episodes=100)
    return Agent(config, Chat(train_tokenizer(texts, config.model.vocab_size)), grader)


@pytest.fixture(scope="module")
def agent(experiments, toy_grader):
    return agent_for(load_config(experiments / "migration.yaml", ["eval.count=1"]), toy_grader)


@pytest.fixture(scope="module")
def task(agent):
    return TaskSupply(agent.config).held_out[0]


def scripted(agent, task, **after_fifth_note):
    """The script's scored episode. It may come to believe something else on the way."""
    environment, loop = agent.start(task)

    def policy(request):
        if len(request.episode.notes) == 5:
            vars(environment).update(after_fifth_note)
        return Reply(agent.chat.write((environment.note if request.wants_note else environment.demonstrate)(Random(0))))

    return agent.score(play(loop, policy), environment)


@pytest.mark.parametrize("overflow", ["summarize", "truncate"])
def test_the_script_moves_47_files_within_the_caps(agent, task, overflow):
    episode = scripted(agent.with_limits(overflow=overflow), task)
    assert episode.solved and episode.finished and episode.outcome.info["exceptions_intact"]
    assert episode.calls.count("edit") == len(task.solution) == 47
    assert not any("[cut]" in (turn.result or "") for turn in episode.turns)


def test_after_the_first_note_the_prompt_is_gone(agent, task):
    episode = scripted(agent, task)
    assert len(episode.notes) >= 5
    assert {json.loads(note)["exceptions"] for note in episode.notes} == {task.info["streaming"]}
    assert not any(task.prompt in agent.chat.decode(segment.tokens) for segment in episode.segments[1:])


@pytest.mark.parametrize(("belief", "intact"), [({"streaming": "other"}, False), ({"pattern": "other.get"}, True)])
def test_forgetting_the_exception_or_the_client_fails_the_tests(agent, task, belief, intact):
    episode = scripted(agent, task, **belief)
    assert not episode.solved and 0 < episode.outcome.terms["tests"] < 1
    assert episode.outcome.info["exceptions_intact"] == intact


def test_the_client_and_the_exception_vary(agent):
    tasks = [TaskSupply(agent.config).sample(seed) for seed in range(60)]
    assert [len({task.info[key] for task in tasks}) for key in ("client", "streaming")] == [8, 4]


def test_each_stage_has_its_own_levels(experiments):
    levels = ["curriculum.levels=2", "curriculum.rl_levels=4", "curriculum.eval_levels=[3,9]", "eval.count=4"]
    supply = TaskSupply(load_config(experiments / "ablations/bases/curriculum.yaml", levels))
    assert {supply.sample(seed).difficulty for seed in range(20)} == {1, 2}
    assert {supply.draw(index).difficulty for index in range(20)} == {1, 2, 3, 4}
    assert open_curriculum(supply, None).pools() == ["/1", "/2", "/3", "/4"]
    assert [task.difficulty for task in supply.held_out] == [3, 9, 3, 9]


def test_the_token_budget_ends_rl_and_the_run_is_still_scored(experiments, tmp_path):
    budget = f"callbacks=['{experiments}/ablations/bases/curriculum_sorting.py:TokenBudget(tokens=500)']"
    small = ["warm_start.steps=1", "rl.groups=2", "rl.group_size=2", "eval.count=2", budget]
    summary = run(load_config(experiments / "ablations/bases/curriculum.yaml", small), tmp_path / "run")
    spent = load_metrics([tmp_path / "run"]).query("stage == 'rl'")["input_tokens"].cumsum().tolist()
    assert spent[-2] < 500 <= spent[-1]
    assert summary["eval"]["after_rl"]["tasks"] == 2


@pytest.mark.parametrize("train_notes", [True, False])
def test_notes_can_be_left_out_of_the_loss(experiments, toy_grader, train_notes):
    config = load_config(experiments / "ablations/bases/summaries.yaml", {"rl.train_notes": train_notes})
    agent, tasks = agent_for(config, toy_grader), TaskSupply(config)
    episode = scripted_episode(agent, tasks.generator(0), Random(0))
    episode.outcome = Outcome(True, {})
    for turn in episode.turns:
        turn.logprobs = [0.0] * (turn.end - turn.start)
    sequences = RL(agent, tasks, None).sequences(None, [[episode]])
    wanted = [token for turn in episode.turns if train_notes or not turn.is_note for token in episode.tokens(turn)]
    assert episode.notes and [token for s in sequences for token in s.targets[s.trained].tolist()] == wanted
