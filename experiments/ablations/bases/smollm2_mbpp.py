"""Docstrings on MBPP: the problems, a reward and a hint for the style, and measures on problems that RL never sees."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from playground import Config, Episode, Hint, Task, evaluate_model, load_episodes
from playground.common.markdown import first_code_block
from playground.factory.importers import import_tasks
from playground.tasks import save_tasks

HINT = "Give the function a docstring."
SIGNATURE = re.compile(r"^[ \t]*def \w+\((?s:.*?)\)[ \t]*(->[^:\n]+)?:", re.MULTILINE)
OPENS_DOCSTRING = re.compile(r"""(\s|#.*\n)*r?("{3}|'{3})""")


@cache
def mbpp(split: str) -> list[Task]:
    return import_tasks("public:mbpp", split)


def problems(seed: int) -> Task:
    return Random(seed).choice(mbpp("train"))


def has_docstring(episode: Episode) -> bool:
    """Whether the first function of the graded block opens with one. The code may be cut short, so it is not parsed."""
    code = first_code_block(episode.final_message) or ""
    signature = SIGNATURE.search(code)
    return bool(signature and OPENS_DOCSTRING.match(code, signature.end()))


def docstring(episode: Episode, environment: object) -> float:
    """The reward for the style. It pays as much as a solved problem's `goal`."""
    return float(has_docstring(episode))


def no_docstring(episode: Episode) -> Iterator[Hint]:
    """A hint on each reply that `docstring` does not pay."""
    if not has_docstring(episode):
        yield Hint(0, HINT)


def docstring_rate(folder: Path, config: Config, **sample: Any) -> float:
    return fmean(map(has_docstring, replies(folder, config.seed, **sample)))


def pass_at_1(folder: Path, config: Config, **sample: Any) -> float:
    return fmean(episode.solved for episode in replies(folder, config.seed, **sample))


def cut_rate(folder: Path, config: Config, **sample: Any) -> float:
    """The cap came before the end of the first code block. A docstring leaves the code fewer tokens."""
    return fmean(not e.finished and e.final_message.count("```") < 2 for e in replies(folder, config.seed, **sample))


@cache
def replies(folder: Path, seed: int, split: str = "test", count: int = 48, tokens: int = 192) -> list[Episode]:
    """The final model's greedy, unhinted replies to problems that the seed picks. The run's folder keeps them."""
    tasks, episodes = folder / f"mbpp-{split}.jsonl", folder / "rollouts" / f"mbpp-{split}.jsonl"
    save_tasks(Random(seed).sample(mbpp(split), count), tasks)
    settings = {"eval.tasks": str(tasks), "eval.temperature": 0, "agent.max_turn_tokens": tokens}
    evaluate_model(folder, settings, episodes=episodes)
    return load_episodes(folder, episodes.stem)
