from collections import Counter
from itertools import product
from pathlib import Path
from random import Random

import pytest
import torch
from forked import run_on_ranks
from lightning import Callback
from safetensors.torch import load_file

from playground import InputError, Outcome, Task, load_config, load_episodes, load_metrics, run, toy
from playground.common.errors import Stopped
from playground.data.curriculum import CurriculumState, GroupResult, open_curriculum
from playground.data.supply import TaskSupply
from playground.factory.deletion import combine, make_tasks
from playground.runs.checkpoint import read_state
from playground.tasks import save_tasks

LEVELS = "toy.levels={refactor: 3, api: 0, test_writing: 0, navigation: 0}"


def curriculum(*overrides, state=None, grader=None):
    supply = TaskSupply(load_config(None, overrides))
    return open_curriculum(supply, lambda a, b: combine(a, b, grader), state)


def test_without_it_tasks_come_as_they_always_did():
    off = curriculum(LEVELS)
    off.update([GroupResult("refactor/3", 99, 99)])
    assert [off.draw(i) for i in range(6)] == [off.supply.draw(i) for i in range(6)]


def test_a_level_is_drawn_by_its_chance_of_mixed_outcomes():
    selecting = curriculum(LEVELS, "curriculum.mode=select", "rl.group_size=4")
    selecting.update(
        [GroupResult("refactor/1", 40, 40), GroupResult("refactor/2", 20, 40), GroupResult("refactor/3", 4, 40)]
    )

    def mixed(p):  # by listing every group
        return sum(p ** sum(g) * (1 - p) ** (4 - sum(g)) for g in product([0, 1], repeat=4) if 0 < sum(g) < 4)

    weights = [0.1, mixed(0.5), mixed(0.1)]
    drawn = [selecting.draw(i) for i in range(1000)]
    counts = Counter(task.difficulty for task in drawn)
    assert [counts[level] / 1000 for level in (1, 2, 3)] == pytest.approx([w / sum(weights) for w in weights], abs=0.04)
    assert not any(map(toy.is_held_out, drawn))


def test_a_rate_is_a_mean_at_first_and_then_forgets():
    selecting = curriculum(LEVELS, "curriculum.mode=select", "curriculum.memory=8")
    rates = []
    for solved in (4, 0, 0, 0):
        selecting.update([GroupResult("refactor/1", solved, 4)])
        rates.append(selecting.state.records["refactor/1"].rate)
    assert rates == [1, 0.5, 0.25, 0.125]


def test_only_mastering_the_hardest_level_opens_the_next():
    creating = curriculum(LEVELS, "curriculum.mode=create")
    creating.update([GroupResult("refactor/1", 40, 40), GroupResult("refactor/3", 4, 4)])  # too few episodes to tell
    creating.update([GroupResult("refactor/3", 10, 20)])
    assert creating.state.hardest == {"refactor": 3}
    for _ in range(20):
        creating.update([GroupResult(creating.pools()[-1], 40, 40)])
    assert creating.state.hardest == {"refactor": 15}
    assert max(len(creating.draw(i).solution) for i in range(100)) == 15


def test_tasks_that_are_set_aside_never_come_back(task_file):
    for mode in ("off", "select"):
        drawing = curriculum(f"rl.tasks={task_file}", f"curriculum.mode={mode}")
        kept, *others = drawing.pools()
        drawing.update([], set_aside=others)
        assert {drawing.draw(i).id for i in range(30)} == {kept}
        drawing.update([], set_aside=[kept])
        with pytest.raises(InputError, match="every task aside"):
            drawing.draw(0)


def test_a_generator_needs_a_difficulty_to_be_steered():
    with pytest.raises(InputError, match="no `difficulty` parameter"):
        curriculum("curriculum.mode=select", {"generator": lambda seed: toy.make_task("api", 1, seed)})


@pytest.fixture(scope="module")
def deletions(tmp_path_factory, toy_grader):
    """A folder with tasks for three features in train.jsonl, and for a fourth in held.jsonl."""
    (repo := (folder := tmp_path_factory.mktemp("deletions")) / "repo").mkdir()
    (repo / "logo.png").write_bytes(b"\x89PNG\xff")
    for name, factor in {"double": 2, "triple": 3, "tenfold": 10, "negate": -1}.items():
        (repo / f"{name}.py").write_text(f'def {name}(x):\n    """Scale x."""\n    y = x * {factor}\n    return y\n')
        test = f"import {name}\n\ndef test_it():\n    assert {name}.{name}(1) == {factor}\n"
        (repo / f"test_{name}.py").write_text(test)
    held, *train = make_tasks(repo, 4, folder / "tasks.jsonl", toy_grader).tasks
    save_tasks([*train, combine(held, train[0], toy_grader)], folder / "train.jsonl")
    save_tasks([held], folder / "held.jsonl")
    return [f"rl.tasks={folder}/train.jsonl", f"eval.tasks={folder}/held.jsonl", "curriculum.mode=create"]


def test_mastered_deletions_are_combined_and_come_back_without_running_tests(deletions, toy_grader, caplog):
    creating = curriculum(*deletions, grader=toy_grader)
    tasks = creating.supply.training
    assert len(tasks) == 3 and "another repository" in caplog.text  # the fourth holds the held-out feature
    creating.update([GroupResult(task.id, 2, 8) for task in tasks])
    assert len(creating.pools()) == 3
    for _ in range(2):
        creating.update([GroupResult(task.id, 24, 24) for task in tasks])
    made = [creating.tasks[name] for name in creating.pools()[3:]]
    assert len(made) == 2 and all(task.difficulty > max(t.difficulty for t in tasks) for task in made)
    assert all(len(task.solution) == 2 and toy_grader.grade(task, task.files | task.solution).solved for task in made)

    resumed = curriculum(*deletions, state=CurriculumState.model_validate_json(creating.state.model_dump_json()))
    assert resumed.tasks == creating.tasks
    assert [resumed.draw(i) for i in range(20)] == [creating.draw(i) for i in range(20)]


def test_a_run_on_deletions_resumes_with_the_tasks_that_it_created(deletions, tmp_path):
    config = lambda *more: growing(*deletions, "rl.steps=6", "rl.groups=3", "agent.context=999", *more)  # noqa: E731
    own = f"environment={__file__}:LenientCoding"
    run(config(own), whole := tmp_path / "whole")
    with pytest.raises(Stopped):
        run(config(own, f"callbacks+={__file__}:StopAtFour"), halves := tmp_path / "halves")
    assert read_state(halves / "checkpoints/rl-000004").stage_state["created"]
    run(config(own), halves)
    columns = ["loss", "difficulty", "grad_norm"]
    assert load_metrics(whole)[columns].equals(load_metrics(halves)[columns])


def copying(seed, difficulty):
    word = "".join(Random(seed).choices("abcdefgh", k=difficulty + 2))
    return Task(id=str(seed), prompt=word, info={"word": word})


class Lenient:
    """Most episodes pass, whatever the model, so levels open quickly."""

    def __init__(self, task):
        self.tools = {}

    def judge(self, episode):
        passed = sum(episode.tokens(episode.turns[0])) % 6 > 0
        return Outcome(passed, {"goal": passed})


class LenientCoding(Lenient):
    def __init__(self, task, grader):
        super().__init__(task)


class StopAtFour(Callback):
    def __init__(self, folder):
        self.stop = folder / "STOP"

    def on_train_batch_end(self, trainer, module, outputs, step, _):
        if step == 3:
            self.stop.touch()


def growing(*overrides):
    own = [f"generator={__file__}:copying", f"environment={__file__}:Lenient", "stages=[rl]", "precision=fp32"]
    sizes = ["model.hidden=16", "rl.steps=8", "rl.groups=5", "eval.count=2", "agent.max_turn_tokens=3"]
    return load_config(None, [*own, *sizes, "curriculum={mode: create, memory: 8, mastered: 0.6}", *overrides])


@pytest.mark.charts
def test_a_run_creates_harder_tasks_and_resumes_to_the_same_weights(tmp_path):
    run(growing(), whole := tmp_path / "whole")
    with pytest.raises(Stopped):
        run(growing(f"callbacks+={__file__}:StopAtFour"), halves := tmp_path / "halves")
    assert read_state(halves / "checkpoints/rl-000004").stage_state["hardest"][""] > 1
    run(growing(), halves)

    hardest = load_metrics(whole).max_difficulty.tolist()
    assert hardest[0] == 1 and hardest[-1] >= 3
    assert max(len(episode.prompt) for episode in load_episodes(whole, "rl-*")) == max(hardest) + 2
    ends = [load_file(next(Path(out, "checkpoints/rl-000008").glob("*.safetensors"))) for out in (whole, halves)]
    torch.testing.assert_close(*ends, atol=0, rtol=0)
    assert "The curriculum" in (whole / "report.html").read_text()


def test_two_ranks_keep_the_curriculum_of_one(tmp_path):
    config = growing("rl.lr=0", "balance.bias_rate=0")  # so that rounding cannot change an episode
    run(config, tmp_path / "one")
    run_on_ranks(2, config, tmp_path / "two")
    states = [read_state(tmp_path / name / "checkpoints/rl-000008").stage_state for name in ("one", "two")]
    assert states[0] == states[1] and states[0]["hardest"][""] > 2
    played = [[episode.task_id for episode in load_episodes(tmp_path / name, "rl-*")] for name in ("one", "two")]
    assert played[0] == played[1]
