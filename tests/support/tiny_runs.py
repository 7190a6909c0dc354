"""Runs of a second or two, and the examples of docs/extending.md, for tests that work outside the checkout."""

import re
import sys

import pytest

from playground import load_config, run

# The smoke config, cut to a second or two.
TINY = [
    *("model.hidden=32", "pretrain.steps=1", "pretrain.val_tokens=64", "warm_start.steps=2", "warm_start.episodes=4"),
    *("rl.steps=2", "rl.groups=2", "eval.count=2", "eval.every=0", "agent.max_episode_tokens=24"),
]


@pytest.fixture
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture(scope="session")
def tiny(experiments):
    return lambda *overrides: load_config(experiments / "smoke.yaml", [*TINY, *overrides])


@pytest.fixture(scope="session")
def start(tiny, tmp_path_factory):
    """A run with a short warm start, to save the other runs from making a tokenizer."""
    out = tmp_path_factory.mktemp("start")
    run(tiny("warm_start.steps=40", "warm_start.episodes=8", "rl.groups=6", "agent.max_episode_tokens=96"), out)
    return out


@pytest.fixture(scope="session")
def from_start(tiny, start):
    return lambda *overrides: tiny("stages=[rl]", f"model.source={start}", *overrides)


@pytest.fixture(scope="session")
def page(experiments):
    return (experiments.parent / "docs" / "extending.md").read_text(encoding="utf-8")


@pytest.fixture
def examples(page, tmp_path):
    """The page's files, saved in the current folder."""
    files = {name: code for code, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", page, re.DOTALL)}
    for name, code in files.items():
        (tmp_path / name).write_text(code)
    return files
