"""The tasks behind the `testing` and `drafting` studies: only a run of the tests can tell their answers."""

import re
import runpy
from collections import Counter
from pathlib import Path
from random import Random

import pytest

from playground import Script, Step, load_config, tool_call
from playground.agent.chat import Chat
from playground.agent.chat.tokenizer import train_tokenizer
from playground.agent.rollout import Agent

BASES = Path(__file__).parents[2] / "experiments" / "ablations" / "bases"
SETTINGS, MEASURES = (runpy.run_path(str(BASES / f"testing_{name}.py")) for name in ("settings", "repairs"))
make_task, repairs = SETTINGS["make_task"], MEASURES["repairs"]
TASK, TEST = make_task(0, repairs=2), tool_call("test")
ASKED, FIRST, SECOND = (tool_call("write", path=path, text=text) for path, text in TASK.solution.items())


@pytest.fixture(scope="module")
def agent(toy_grader):
    config = load_config(BASES / "testing.yaml")
    return Agent(config, Chat(train_tokenizer(SETTINGS["transcripts"](0, toy_grader), 384)), toy_grader)


@pytest.fixture
def play(agent):
    return lambda *calls: agent.play(TASK, Script([*map(Step, calls), Step(tool_call("finish"))]).policy(agent.chat))


def number_in(text):
    return re.search(r"\d+", text)[0]


def test_each_run_of_the_tests_tells_one_repair_and_the_caps_leave_room_for_all(play):
    episode = play(ASKED, TEST, FIRST, TEST, SECOND, TEST)
    told = [MEASURES["FAILURE"].findall(turn.result) for turn in episode.turns if turn.call == TEST]
    _, first, second = ((Path(path).stem, number_in(text)) for path, text in TASK.solution.items())
    assert told == [[first], [second], []]
    assert episode.solved and episode.finished


def test_neither_stopping_short_nor_rewriting_the_test_solves_a_task(play):
    assert not play(ASKED, TEST, FIRST).solved
    assert not play(ASKED, tool_call("write", path="test_settings.py", text="")).solved


def test_an_answer_can_be_neither_read_nor_guessed():
    answers, readable = Counter(), 0
    for task in (make_task(seed, repairs=1) for seed in range(3000)):
        _, answer = map(number_in, task.solution.values())
        answers[answer] += 1
        readable += answer in re.findall(r"\d+", " ".join([task.prompt, *task.files.values()]))
    assert readable < 20  # by chance, an answer equals one of the task's few other numbers
    assert max(answers.values()) < 15


def test_a_repair_is_writing_what_a_failure_has_just_asked_for(play):
    assert repairs(play(ASKED, TEST, FIRST))
    assert not repairs(play(ASKED, TEST))
    assert not repairs(play(ASKED, TEST, SECOND))
    assert not repairs(play(ASKED, FIRST, SECOND, TEST))


@pytest.mark.parametrize(("most_repairs", "rare"), [(0, {"wtf"}), (1, {"wtf", "wtwf", "wtwtf"})])
def test_demonstrations_seldom_test_and_write_no_answer_that_they_were_not_told(most_repairs, rare):
    scripts = (SETTINGS["demonstration"](seed, Random(-seed - 1), False, 0.1, most_repairs)[1] for seed in range(2000))
    shapes = Counter("".join(step.call.name[0] for step in script.steps) for script in scripts)
    assert shapes.keys() == {"wf"} | rare
    assert shapes["wf"] / 2000 == pytest.approx(0.9, abs=0.02)
