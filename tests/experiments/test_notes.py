"""The corridors behind the `notes` study: no arm is a straw man, and the cost is counted as a cache would."""

import runpy
from pathlib import Path
from random import Random

import pytest

from playground import load_config
from playground.agent.chat import Chat
from playground.agent.chat.tokenizer import train_tokenizer
from playground.agent.episode import Episode, Segment, Turn
from playground.agent.rollout import Agent
from playground.config.yaml_text import flatten
from playground.data.demonstrations import scripted_episode
from playground.study.loading import read_design

ABLATIONS = Path(__file__).parents[2] / "experiments" / "ablations"
CORRIDORS = runpy.run_path(str(ABLATIONS / "bases" / "notes_corridors.py"))
ARMS = read_design(ABLATIONS / "notes.yaml").arms


def keeps_the_code(grader, keys):
    """Whether, in a scripted walk of 64 rooms, the code is in view at every turn after its room."""
    keys = {key: str(value).replace("bases/", f"{ABLATIONS}/bases/") for key, value in flatten(keys).items()}
    config = load_config(ABLATIONS / "bases" / "notes.yaml", [f"{key}={value}" for key, value in keys.items()])
    texts = [f'walk {{"code": "{code}"}}' for code in CORRIDORS["CODES"]] + ["Find the code.", "Summarize", "unknown"]
    texts += [*CORRIDORS["THINGS"], "Exit.", *(f"The code is {code}." for code in CORRIDORS["CODES"]), "walk"]
    agent = Agent(config, Chat(train_tokenizer(texts * 9, config.model.vocab_size)), grader)
    tasks = [CORRIDORS["corridors"](seed, 60) for seed in range(6)]
    walks = [(task.info["code"], scripted_episode(agent, task, Random(0))) for task in tasks]
    assert all(walk.final_message == code for code, walk in walks)
    for code, walk in walks:
        shown = next(index for index, turn in enumerate(walk.turns) if code in (turn.result or ""))
        if not all(code in agent.chat.decode(walk.context(turn)) for turn in walk.turns[shown + 1 :]):
            return False
    return True


@pytest.mark.parametrize("arm", ARMS)
def test_every_arm_can_keep_the_code_in_view(toy_grader, arm):
    assert keeps_the_code(toy_grader, ARMS[arm])


def test_truncation_loses_the_code_unless_it_is_repeated(toy_grader):
    assert not keeps_the_code(toy_grader, {"agent.overflow": "truncate"})


def test_a_cache_spares_only_what_a_turn_shares_with_the_last():
    segments = [Segment([1, 2, 3, 4, 5, 6]), Segment([1, 5, 6, 7])]
    turns = [Turn(0, 2, 3, ""), Turn(0, 4, 6, ""), Turn(1, 3, 4, "")]
    assert CORRIDORS["_computed"](Episode("", "", 0, "", [], segments, turns)) == 6 + 3
