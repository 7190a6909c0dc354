"""A name for each stage of a run, such that two stages of the same name compute the same bits."""

import ast
import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from playground.config import Config, plugins
from playground.config.loading import flatten
from playground.config.plugin_names import KINDS, Plugin
from playground.config.plugins.code import INSTALLED
from playground.config.schema import StageName
from playground.data.corpus.mix import Corpus
from playground.data.demonstrations import generator_demonstrates
from playground.data.supply import TaskSupply
from playground.parallel.layout import check_layout
from playground.runs.fingerprint import EPISODES, fingerprint
from playground.runs.inputs import hash_inputs
from playground.runs.models import Source
from playground.train.preflight import check_plugins

PACKAGE = Path(__file__).parent.parent
TRAINS_NOTHING = ("cli", "experiments", "report", "study")

# A fingerprint lets these change within one run. Between two arms they can change a stage, if only by rounding.
ALWAYS = ("parallel", "callbacks", "logger")
# Outside the toy world, the tokenizer and the warm start are made from demonstrations of RL's tasks.
OWN_WORLD = (*EPISODES, "warm_start.demonstrations", "rl.tasks", "eval.tasks", "toy.levels")
BEYOND_FINGERPRINT: dict[StageName, tuple[str, ...]] = {"pretrain": (), "warm_start": (), "rl": ("eval", "remote")}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def source_hash() -> str:
    """Of the part of this package that a run's numbers can depend on."""
    files = {path.relative_to(PACKAGE): path for path in sorted(PACKAGE.rglob("*.py"))}
    return digest({str(name): path.read_bytes() for name, path in files.items() if name.parts[0] not in TRAINS_NOTHING})


def stage_keys(config: Config, seeds: list[int], salt: str) -> dict[int, dict[StageName, str]]:
    """By seed and stage. This opens all that the config names, and so finds a fault there before any training."""
    check_plugins(config)
    source = Source.find(config.model.source) if config.model.source else None
    check_layout(config, 1, source.architecture() if source else config.model.architecture)
    contents = hash_inputs(config, Corpus(config), TaskSupply(config))
    for key in KINDS:  # a version leaves out the constants of the plug-in's module
        contents[key] = [contents[key], *map(files_hash, plugins.named(config, key))]
    writers = plugins.load_all(config, "feedback.writers").values()
    contents["warm_start.lesson_files"] = [files_hash(each.plugin) for each in writers if each.attribute("lessons")]
    if source and not source.hub_name:
        contents["model.source"] = [(file.name, file.stat().st_mtime_ns) for file in sorted(source.weights.iterdir())]
    if source:
        contents["model.weights"] = source.weights  # which holds the hub's revision, or the checkpoint's step

    values = flatten(config.model_dump(mode="json")) | contents
    stands_alone = generator_demonstrates(config) and plugins.load(config, "generator").plugin.home is None
    keys: dict[int, dict[StageName, str]] = {seed: {} for seed in seeds}
    so_far: list[Any] = [salt, torch.__version__]
    for stage in config.stages:
        names = ALWAYS + BEYOND_FINGERPRINT[stage] + (() if stands_alone else OWN_WORLD)
        sections = tuple(f"{name}." for name in names)
        beyond = {key: value for key, value in values.items() if f"{key}.".startswith(sections)}
        so_far.append(fingerprint(config, stage, contents) | beyond)
        for seed in seeds:
            keys[seed][stage] = f"{stage}-{digest([*so_far, seed])}"
    return keys


def files_hash(plugin: Plugin) -> str | None:
    """Of a user's plug-in's file and of the neighbours that it imports. A module must have been imported."""
    home = plugin.home or ""
    file = home if home.endswith(".py") else getattr(sys.modules.get(home), "__file__", None)
    if not file or (file != home and file.startswith(INSTALLED)):
        return None
    path = Path(file).resolve()
    depth = 0 if file == home else home.count(".") + (path.name == "__init__.py")
    return digest(list(_with_imports(path, path.parents[depth], set())))


def _with_imports(file: Path, root: Path, seen: set[Path]) -> Iterator[bytes]:
    if file in seen or not file.is_file():
        return
    seen.add(file)
    yield (source := file.read_bytes())
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for alias in node.names:
                at = file.parents[level - 1] if level else root
                for part in filter(None, f"{module}.{alias.name}".split(".")):
                    if (at := at / part) == PACKAGE.resolve():
                        break
                    yield from _with_imports(at.with_suffix(".py"), root, seen)
                    yield from _with_imports(at / "__init__.py", root, seen)
