"""What a resumed run settles before its keys are compared: where its source is now, and what its warm start plays."""

import hashlib
import logging
import os
from pathlib import Path

from playground.agent.rollout import uses_grader
from playground.common.errors import InputError
from playground.config import Config
from playground.model.architecture import Architecture
from playground.runs.checkpoint import RELEASE, RunState, read_state
from playground.runs.models import Source

log = logging.getLogger(__name__)

SAMPLES, SAMPLE_BYTES = 16, 2**16  # of each file. Reading all of a large model would take minutes


def open_state(checkpoint: Path | None, config: Config, architecture: Architecture) -> RunState:
    """The checkpoint's state, or that of a run which is only beginning."""
    if checkpoint:
        return read_state(checkpoint)
    source = weights_hash(config.model.source)
    return RunState(release=RELEASE, architecture=architecture, source_hash=source, stage=config.stages[0])


def reconcile(config: Config, state: RunState) -> Config:
    """The config under which the run goes on. The fingerprints in `state` are brought up to date."""
    if _is_same_source(config.model.source, state):
        for keys in state.fingerprints.values():
            keys["model.source"] = config.model.source
    if not _began_on_the_generator(config, state):
        return config
    log.warning("This run began without a warm start on rl.tasks, so it goes on with warm_start.from_generator=true.")
    if "warm_start" in state.fingerprints:
        state.fingerprints["warm_start"]["warm_start.from_generator"] = True
    return config.model_copy(update={"warm_start": config.warm_start.model_copy(update={"from_generator": True})})


def weights_hash(source: str | None) -> str | None:
    """What a model in a folder is known by, wherever that folder goes."""
    if not (source and os.path.isdir(source)):  # noqa: PTH112 (unlike pathlib's, it never raises)
        return None
    digest = hashlib.sha256()
    for path in sorted(Source.find(source).weights.glob("[!.]*.safetensors")):
        with path.open("rb") as file:
            for index in range(SAMPLES):
                file.seek(path.stat().st_size * index // SAMPLES)
                digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()[:16]


def _is_same_source(source: str | None, state: RunState) -> bool:
    """Whether `source` names the model that the run began from, even if that has since been moved or deleted."""
    before = next(iter(state.fingerprints.values()), {}).get("model.source")
    if not (source and before) or source == before:
        return False
    if not os.path.lexists(source):  # a path that does not exist has not been made absolute
        named = [part for part in Path(source).expanduser().parts if part != ".."]
        return not os.path.lexists(before) and list(Path(before).parts[-len(named) :]) == named
    try:
        if state.source_hash:
            return weights_hash(source) == state.source_hash
        return not os.path.lexists(before) and Source.find(source).architecture() == state.architecture
    except InputError:
        return False


def _began_on_the_generator(config: Config, state: RunState) -> bool:
    """The first release's warm start ignored rl.tasks, and so does one that began before they were given."""
    is_built_in = config.generator.home is None and uses_grader(config)
    if not (config.rl.tasks and is_built_in and "warm_start" in config.stages) or config.warm_start.from_generator:
        return False
    warm_start = state.fingerprints.get("warm_start")
    if warm_start and state.release > 1:
        return "warm_start.task_file" not in warm_start
    return state.release == 1
