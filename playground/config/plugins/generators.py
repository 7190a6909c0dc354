"""What a task generator may declare beyond its tasks. `toy/world.py` declares all of it."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from playground.common.errors import InputError
from playground.config import Config
from playground.config.plugins import Loaded, built_ins, declaring, load

Function = TypeVar("Function")
DECLARATIONS = {
    "levels": "{family: its hardest level at the start}. The generator is then called with a `family`",
    "hardest": "{family: the level beyond which the curriculum must not go}",
    "script": "f(task): the plain solution, as a `Script`",
    "demonstration": "f(seed, rng, flawless): a task and a `Script` for the warm start, perhaps with planted flaws",
    "lessons": "f(episode, rng): hints with a `better` turn, which teach the model to follow hints",
    "text": "f(seed): documents to pretrain on, where there is no `pretrain.corpus`",
    "transcripts": "f(seed, grader): the text of episodes, to train the tokenizer on",
}


def task_generator(**declarations: Any) -> Callable[[Function], Function]:
    """A decorator with which a generator makes any of the `DECLARATIONS`."""
    for name, value in declarations.items():
        if name not in DECLARATIONS:
            raise InputError(f"A generator cannot declare `{name}`. It may declare {', '.join(DECLARATIONS)}.")
        if not callable(value) and DECLARATIONS[name].startswith("f("):
            raise InputError(f"A generator's `{name}` must be {DECLARATIONS[name]}.")
    return declaring(declarations)


def declared_levels(generator: Loaded, name: str = "levels") -> dict[str, int]:
    """Its `levels` or `hardest`, which is a dict or a function that gives one. Level 0 leaves a family out."""
    declared = generator.declaration(name) or {}
    levels = declared() if callable(declared) else declared
    if not (isinstance(levels, Mapping) and all(isinstance(level, int) for level in levels.values())):
        raise generator.error(f"declares `{name}` as {levels!r:.60}, and not as a whole number for each family")
    if levels and not {"family", "difficulty"} <= generator.wants:
        raise generator.error(f"declares `{name}`, so it needs the parameters `family` and `difficulty`")
    if not levels and name == "levels" and generator.requires("family"):
        raise generator.error("takes a `family`, so it must declare `levels` with @task_generator")
    return {str(family): level for family, level in levels.items() if level > 0}


def declarations_of(name: str, config: Config) -> list[Any]:
    """The generator's own, and then the built-in one's. A generator that only a run folder names is never imported."""
    is_foreign = getattr(config.generator, "sealed", False)
    own = [] if is_foreign else [load(config, "generator")]
    return list(filter(None, (generator.declaration(name) for generator in [*own, *built_ins(config, "generator")])))


def declared_script(task: Any, config: Config) -> Any:
    """The first `Script` that a declared `script` has for the task, or None."""
    return next(filter(None, (script(task) for script in declarations_of("script", config))), None)
