"""A name for each stage of a run, such that two stages of the same name compute the same bits."""

import hashlib
import json
from typing import Any

import torch

from playground.common.shipped import PACKAGE
from playground.config import Config, plugins
from playground.config.loading import flatten
from playground.config.plugin_names import KINDS
from playground.config.plugins.code import files_hash
from playground.config.schema import StageName
from playground.data.corpus.mix import Corpus
from playground.data.demonstrations import generator_demonstrates
from playground.data.supply import TaskSupply
from playground.parallel.layout import check_layout
from playground.runs.fingerprint import EPISODES, fingerprint
from playground.runs.inputs import hash_inputs
from playground.runs.models import Source
from playground.train.preflight import check_plugins

TRAINS_NOTHING = ("cli", "experiments", "report", "study")

# A fingerprint lets these change within one run. Between two arms they can change a stage, if only by rounding.
ALWAYS = ("parallel", "callbacks", "logger")
# Outside the toy world, the tokenizer and the warm start are made from demonstrations of RL's tasks.
OWN_WORLD = (*EPISODES, "warm_start.demonstrations", "rl.tasks", "eval.tasks", "toy.levels")
BEYOND_FINGERPRINT: dict[StageName, tuple[str, ...]] = {
    "pretrain": (),
    "warm_start": (),
    "rl": ("eval", "remote", "rl.engine"),
}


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
    for key in KINDS:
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
