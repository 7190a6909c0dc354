"""The plug-ins of the `smollm2` study, on a tiny model and a stand-in for MBPP."""

import json
import runpy
from pathlib import Path

import pytest

from playground import Episode, load_episodes, load_study, run
from playground.factory import importers

ABLATIONS = Path(__file__).parents[2] / "experiments" / "ablations"
IDS = {"test": range(11, 21), "validation": range(511, 521), "train": range(601, 611)}


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    problem = {"code": "def f(): return 1", "test_list": ["assert f() == 1"]}
    rows = [problem | {"task_id": n, "text": f"Problem {n}."} for ids in IDS.values() for n in ids]
    (file := tmp_path / "mbpp.jsonl").write_text("\n".join(map(json.dumps, rows)))
    monkeypatch.setattr(importers, "or_public", lambda _: file)
    return runpy.run_path(str(ABLATIONS / "bases" / "smollm2_mbpp.py"))


def numbers(ids):
    return {int(each.removeprefix("MBPP/")) for each in ids}


@pytest.mark.parametrize(
    ("reply", "has_one"),
    [
        ('```python\ndef f(x):\n    """Add 1."""\n    return x + 1\n```', True),
        ("Here:\n```\nimport re\n\ndef f(\n    x: int = g(1),\n) -> list[int]:  # a note\n\n    r'''Cut sho", True),
        ('```python\nclass A:\n    def f(self):\n        """Add', True),
        ('```python\ndef f(x):\n    # Add 1.\n    return """1"""\n```', False),
        ('```python\n"""A module."""\ndef f(x):\n    return x\n```', False),
        ('```python\ndef f(x):\n    return x\n\ndef g(x):\n    """Later."""\n```', False),
        ('```python\nx = 1\n```\n```python\ndef f(x):\n    """Not graded."""\n```', False),
        ('def f(x):\n    """In no block."""', False),
    ],
)
def test_a_reply_gets_the_reward_for_a_docstring_or_else_the_hint(plugins, reply, has_one):
    episode = Episode("t", "mbpp", 1, "", [], final_message=reply)
    assert plugins["docstring"](episode, None) == has_one
    assert len(list(plugins["no_docstring"](episode))) == (not has_one)


def test_rl_draws_only_from_the_training_split(plugins):
    assert numbers(plugins["problems"](seed).id for seed in range(100)) == set(IDS["train"])


def test_the_measures_play_longer_replies_to_test_problems_that_the_seed_picks(plugins, from_start, tmp_path):
    tasks = f"generator={ABLATIONS}/bases/smollm2_mbpp.py:problems"
    config = from_start("rl.steps=0", "environment=answer", "agent.context=512", "agent.max_turn_tokens=2", tasks)
    run(config, tmp_path / "run", report=False)
    picked = []
    for seed in (1, 2):
        assert plugins["pass_at_1"](tmp_path / "run", config.model_copy(update={"seed": seed}), count=3, tokens=9) == 0
        episodes = load_episodes(tmp_path / "run", "mbpp-test")
        picked.append(numbers(episode.task_id for episode in episodes))
        assert len(picked[-1]) == 3 and picked[-1] <= set(IDS["test"])
        assert 2 < max(episode.sampled_tokens for episode in episodes) <= 9
    assert picked[0] != picked[1]


def test_the_trained_arms_differ_only_in_what_teaches_the_style():
    configs = load_study(ABLATIONS / "smollm2.yaml").configs
    alone, reward, feedback = (configs[arm] for arm in ("rl_alone", "reward", "feedback"))
    assert reward.model_copy(update={"reward": alone.reward}) == alone != reward
    assert feedback.model_copy(update={"feedback": alone.feedback}) == alone != feedback
    assert not alone.feedback.weight and not configs["untrained"].rl.steps
