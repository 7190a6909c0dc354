"""The checkpoint format: tensors in safetensors, keyed by name, and everything else in JSON. There is no pickle."""

import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch.distributed.checkpoint as dcp
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.optim import Optimizer

from playground.config.schema import STAGES, StageName
from playground.errors import InputError
from playground.files import read_text, write_text
from playground.model.architecture import Architecture
from playground.parallel import World
from playground.runs.optimizer_state import state_tensors

FORMAT = 1
STATE_FILE = "state.json"


class RunState(BaseModel):
    """All that a run has achieved, besides its tensors. Whatever a folder holds beyond its last state is redone."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: int = FORMAT
    architecture: Architecture
    stage: StageName
    step: int = 0
    """Steps of `stage` that are done."""
    fingerprints: dict[StageName, dict[str, Any]] = {}
    """For each stage that has begun, the config keys that affect it."""
    files: dict[str, int] = {}
    """The size of each file of tensors."""
    metrics_lines: int = 0
    seconds: float = 0.0
    results: dict[str, Any] = {}
    """The sections of `summary.json` that are known so far."""
    optimizer: dict[str, Any] = {}
    """The part of the optimizer's state that is not tensors."""
    stage_state: dict[str, Any] = {}
    """What the stage has learnt besides weights, such as the curriculum's pass rates."""
    callbacks: dict[str, str] = {}
    """The `state_dict` of each of the user's callbacks, as JSON."""

    @property
    def position(self) -> tuple[int, int]:
        return STAGES.index(self.stage), self.step


def named_tensors(modules: dict[str, nn.Module], optimizer: Optimizer | None = None) -> dict[str, Tensor]:
    """Views of the live tensors, so that loading fills them in place. The optimizer's belong to modules["model"]."""
    tensors = {
        f"{owner}.{name}": tensor.detach()
        for owner, module in modules.items()
        for name, tensor in [*module.named_parameters(), *module.named_buffers()]  # a tied weight comes once
    }
    if optimizer is not None:
        tensors |= state_tensors(modules["model"], optimizer)
    return {name.replace("_orig_mod.", ""): tensor for name, tensor in tensors.items()}  # torch.compile's wrapper


def save_checkpoint(folder: Path, state: RunState, tensors: dict[str, Tensor], world: World) -> None:
    """Each rank writes its own shards. They count once the folder is renamed, so a crash leaves only a hidden one."""
    partial = folder.with_name(f".{folder.name}.partial")
    writer = dcp.HuggingFaceStorageWriter(str(partial), save_distributed=world.size > 1)
    _quietly(dcp.save, tensors, storage_writer=writer, no_dist=world.size == 1)

    def publish() -> None:
        state.files = _file_sizes(partial)
        write_text(partial / STATE_FILE, state.model_dump_json(indent=2))
        partial.rename(folder)

    world.on_first(publish)


def delete_checkpoint(folder: Path) -> None:
    """Hide it first, so that a crash cannot leave half a checkpoint under a whole one's name."""
    shutil.rmtree(folder.rename(folder.with_name(f".{folder.name}.partial")))


def load_tensors(folder: Path, tensors: dict[str, Tensor]) -> None:
    """Fill `tensors` in place, however the run that saved them was laid out. Each rank reads only its own parts."""
    if _file_sizes(folder) != read_state(folder).files:  # the reader would leave a lost shard's rows as they are
        raise _damaged(folder)
    try:
        _quietly(dcp.load, tensors, storage_reader=dcp.HuggingFaceStorageReader(str(folder)), no_dist=True)
    except (dcp.CheckpointException, SafetensorError, OSError) as error:
        raise _damaged(folder) from error


def read_state(folder: Path) -> RunState:
    path = folder / STATE_FILE
    text = read_text(path, "checkpoint state")
    try:
        if _Versioned.model_validate_json(text).format > FORMAT:
            raise InputError(f"{path}: a newer release wrote this checkpoint. Upgrade composer-playground.")
        return RunState.model_validate_json(text)
    except ValidationError:
        raise _damaged(folder) from None


class _Versioned(BaseModel):
    format: int


def _file_sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in sorted(folder.glob("[!.]*.safetensors"))}


def _damaged(folder: Path) -> InputError:
    return InputError(f"{folder}: this checkpoint is damaged. Move it away to use the one before it.")


def _quietly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is .*single process")
        function(*args, **kwargs)
