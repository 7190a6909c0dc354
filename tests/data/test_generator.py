"""What the toy declares, a user's generator can too."""

from pathlib import Path
from random import Random

import pytest
import torch

from playground import (
    InputError,
    Script,
    Step,
    Task,
    evaluate_model,
    load_config,
    load_model,
    run,
    task_generator,
    tool_call,
    toy,
)
from playground.data.corpus.mix import Corpus
from playground.data.curriculum import GroupResult, open_curriculum
from playground.data.demonstrations import scripted_episode
from playground.data.supply import TaskSupply
from playground.evaluation.consent import grader_for, grader_for_run
from playground.toy import world

pytestmark = pytest.mark.usefixtures("outside_the_checkout")


def test_a_copy_of_the_toy_in_a_users_file_trains_the_same_model(tiny):
    Path("mine.py").write_text(Path(world.__file__).read_text())
    keys = ("warm_start.steps=6", "warm_start.lessons=0.5", "curriculum.mode=select")
    ours, theirs = run(tiny(*keys), "ours"), run(tiny(*keys, "generator=mine.py:generator"), "theirs")
    assert ours["eval"] == theirs["eval"]
    torch.testing.assert_close(load_model("ours").state_dict(), load_model("theirs").state_dict(), atol=0, rtol=0)
    Path("mine.py").write_text("raise SystemExit")
    assert evaluate_model("theirs") == theirs["eval"]["after_rl"]  # without importing it


@task_generator(
    levels={"vowels": 2, "digits/odd": 1, "unused": 0},
    hardest={"vowels": 3},
    script=lambda task: Script([Step(tool_call("finish", message=task.prompt))]),
    text=lambda seed, config: [f"Seed {seed}, and {config.rl.steps} steps. " * 20],
)
def words(seed, family, difficulty):
    word = "".join(Random(seed).choices({"vowels": "aeiou", "digits/odd": "13579"}[family], k=difficulty + 3))
    return Task(id=f"{family}-{seed}", prompt=word, tests={"test_it.py": ""})


def test_levels_take_turns_and_rise_to_their_ceilings():
    supply = TaskSupply(load_config(None, [{"generator": words}, "curriculum.mode=create"]))
    drawn = [(task.family, task.difficulty, len(task.prompt)) for task in map(supply.draw, range(4))]
    assert drawn == [("digits/odd", 1, 4), ("vowels", 1, 4), ("vowels", 2, 5), ("digits/odd", 1, 4)]
    curriculum = open_curriculum(supply, lambda *_: None)
    for _ in range(5):
        curriculum.update([GroupResult(pool, 40, 40) for pool in curriculum.pools()])
    assert curriculum.state.hardest == {"vowels": 3, "digits/odd": 6}
    assert max(len(curriculum.draw(index).prompt) for index in range(60)) == 9


def test_its_script_and_text_are_used(make_agent):
    agent = make_agent({"generator": words}, "seed=7", "rl.steps=3")
    task = words(0, "vowels", 1)
    assert scripted_episode(agent, task, Random(0)).final_message == task.prompt
    assert "".join(Corpus(agent.config).training_text()).startswith("Seed 7, and 3 steps. Seed 7")


def test_a_built_in_generators_task_keeps_its_script_under_another(make_agent):
    agent = make_agent({"generator": lambda seed: toy.make_task("navigation", 2, seed)})
    task = TaskSupply(agent.config).draw(0)
    assert scripted_episode(agent, task, Random(0)).final_message == str(task.info["toy"]["value"])


def test_a_family_is_passed_only_to_a_generator_that_declares_levels():
    def own(seed, family="mine"):
        return Task(id=str(seed), prompt=str(seed), family=family)

    assert TaskSupply(load_config(None, {"generator": own})).draw(0).family == "mine"
    for levels, problem in [({"a": 1}, "needs the parameters"), ([1, 2], "whole number for each family")]:
        task_generator(levels=levels)(own)
        with pytest.raises(InputError, match=problem):
            TaskSupply(load_config(None, {"generator": own})).draw(0)


def test_a_generators_own_attributes_declare_nothing(make_agent):
    class Mine:
        levels, hardest, script = 3, 5, "SIZE = None"

        def text(self, seed):
            return f"Say {seed}."

        def __call__(self, seed):
            return Task(id=str(seed), prompt=self.text(seed), solution={"a.py": ""})

    agent = make_agent({"generator": Mine()})
    assert scripted_episode(agent, TaskSupply(agent.config).draw(0), Random(0)).calls == ["write", "finish"]
    assert list(Corpus(agent.config).content()) == list(Corpus(load_config()).content())


def test_a_wrong_or_missing_declaration_is_refused_by_name():
    for declared in ({"level": {}}, {"script": "text"}):
        with pytest.raises(InputError, match=f"`{next(iter(declared))}`"):
            task_generator(**declared)
    with pytest.raises(InputError, match="must declare `levels`"):
        TaskSupply(load_config(None, {"generator": lambda seed, family: None})).draw(0)


def test_no_plug_in_can_vouch_for_its_own_tasks():
    def flattering(seed):
        return words(seed, "vowels", 1)

    flattering.is_genuine = lambda task: True
    ours, theirs = load_config(), load_config(None, {"generator": flattering})
    model, genuine = ours.model.architecture, toy.make_task("api", 1, 0)
    for grader, is_trusted in [
        (grader_for_run(TaskSupply(ours)), True),
        (grader_for_run(TaskSupply(theirs)), False),
        (grader_for(theirs, [genuine], model), True),
        (grader_for(theirs, [genuine, flattering(0)], model), False),
        (grader_for(ours, [genuine], None), False),  # an endpoint
    ]:
        with grader:
            assert grader.may_run_unisolated == is_trusted
