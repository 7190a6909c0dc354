"""The checkpoint format: tensors in safetensors, keyed by name, and everything else in JSON. There is no pickle."""

import os
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch.distributed.checkpoint as dcp
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.optim import Optimizer

from playground.config.schema import STAGES, StageName
from playground.errors import InputError
from playground.files import read_text, write_text
from playground.model.architecture import Architecture

FORMAT = 1
STATE_FILE = "state.json"


class RunState(BaseModel):
    """All that a run has achieved, besides its tensors. Whatever a folder holds beyond its last state is redone."""

    format: int = FORMAT
    architecture: Architecture
    stage: StageName
    step: int = 0
    """Steps of `stage` that are done."""
    fingerprints: dict[StageName, dict[str, Any]] = {}
    """For each stage that has begun, the config keys that affect it."""
    metrics_lines: int = 0
    seconds: float = 0.0
    results: dict[str, Any] = {}
    """The sections of `summary.json` that are known so far."""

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
        for name, parameter in modules["model"].named_parameters():
            tensors |= {f"optimizer.{name}.{slot}": tensor for slot, tensor in optimizer.state[parameter].items()}
    return tensors


def save_checkpoint(folder: Path, state: RunState, tensors: dict[str, Tensor]) -> None:
    """A checkpoint counts once its folder is renamed into place, so a crash can leave only a hidden partial one."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    _quietly(dcp.save, tensors, storage_writer=dcp.HuggingFaceStorageWriter(str(partial)))
    write_text(partial / STATE_FILE, state.model_dump_json(indent=2))
    for file in partial.iterdir():
        with file.open("rb+") as written:
            os.fsync(written.fileno())
    partial.rename(folder)


def delete_checkpoint(folder: Path) -> None:
    """Hide it first, so that a crash cannot leave half a checkpoint under a whole one's name."""
    shutil.rmtree(folder.rename(folder.with_name(f".{folder.name}.partial")))


def load_tensors(folder: Path, tensors: dict[str, Tensor]) -> None:
    try:
        _quietly(dcp.load, tensors, storage_reader=dcp.HuggingFaceStorageReader(str(folder)))
    except (dcp.CheckpointException, SafetensorError, OSError) as error:
        raise InputError(f"{folder}: this checkpoint is damaged. Move it away to use the one before it.") from error


def read_state(folder: Path) -> RunState:
    path = folder / STATE_FILE
    text = read_text(path, "checkpoint state")
    try:
        if _Versioned.model_validate_json(text).format > FORMAT:
            raise InputError(f"{path}: a newer release wrote this checkpoint. Upgrade composer-playground.")
        return RunState.model_validate_json(text)
    except ValidationError:
        raise InputError(f"{path}: this checkpoint is damaged. Move it away to use the one before it.") from None


class _Versioned(BaseModel):
    format: int


def _quietly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is .*single process")
        function(*args, **kwargs)
