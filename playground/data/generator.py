"""The levels, scripts and text that a generator declares. `config/plugins/generators.py` lists what it may."""

from collections.abc import Iterable, Mapping
from typing import Any

from playground.config import Config
from playground.config.plugins.generators import declarations_of, declared_script
from playground.data.script import Script, solution_script
from playground.tasks import Task


def level_in_turn(levels: Mapping[Any, int], index: int) -> tuple[str, int]:
    """A family and a level. They take turns, because a family that misses a few steps of RL can drift."""
    turns = [(family, level) for family, hardest in sorted(levels.items()) for level in range(1, hardest + 1)]
    return turns[index % len(turns)]


def script_for(task: Task, config: Config) -> Script | None:
    """The task's plain solution: a declared `script`, or else one that writes its `solution`."""
    return declared_script(task, config) or solution_script(task)


def default_text(config: Config) -> Iterable[str]:
    """What a run pretrains on when it is given no corpus."""
    text = declarations_of("text", config)[0](config.seed)
    return [text] if isinstance(text, str) else text
