"""What a task generator may declare. Each declaration is an optional attribute, and `toy/world.py` makes them all.

levels                              {family: its hardest level at the start}. It is then called with a `family`
hardest                             {family: the level beyond which the curriculum must not go}
script(task)                        the plain solution, as a `Script`
demonstration(seed, rng, flawless)  a task and a `Script` for the warm start, which may have planted flaws
lessons(episode, rng)               hints with a `better` turn, which teach the model to follow hints
text(seed)                          documents to pretrain on, where there is no `pretrain.corpus`
transcripts(seed, grader)           the text of episodes, to train the tokenizer on
"""

from collections.abc import Iterable, Mapping
from typing import Any

from playground.config import Config
from playground.config.plugins import Loaded, built_ins, load
from playground.data.script import Script, solution_script
from playground.tasks import Task


def declared_levels(generator: Loaded, name: str = "levels") -> dict[str, int]:
    """Its `levels` or `hardest`, which is a dict or a function that gives one. Level 0 leaves a family out."""
    declared = generator.attribute(name) or {}
    levels = declared() if callable(declared) else declared
    if not (isinstance(levels, Mapping) and all(isinstance(level, int) for level in levels.values())):
        raise generator.error(f"declares `{name}` as {levels!r:.60}, and not as a whole number for each family")
    if levels and not {"family", "difficulty"} <= generator.wants:
        raise generator.error(f"declares `{name}`, so it needs the parameters `family` and `difficulty`")
    return {str(family): level for family, level in levels.items() if level > 0}


def level_in_turn(levels: Mapping[Any, int], index: int) -> tuple[str, int]:
    """A family and a level. They take turns, because a family that misses a few steps of RL can drift."""
    turns = [(family, level) for family, hardest in sorted(levels.items()) for level in range(1, hardest + 1)]
    return turns[index % len(turns)]


def script_for(task: Task, config: Config) -> Script | None:
    """The task's plain solution: a declared `script`, or else one that writes its `solution`."""
    for script in _declarations("script", config):
        if found := script(task):
            return found
    return solution_script(task)


def default_text(config: Config) -> Iterable[str]:
    """What a run pretrains on when it is given no corpus."""
    return _declarations("text", config)[0](config.seed)


def _declarations(name: str, config: Config) -> list[Any]:
    """The generator's own, and then the built-in one's. A generator that only a run folder names is never imported."""
    own = [] if getattr(config.generator, "sealed", False) else [load(config, "generator")]
    return list(filter(None, (generator.attribute(name) for generator in [*own, *built_ins(config, "generator")])))
