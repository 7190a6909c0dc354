"""What listens to a run: the user's callbacks, and a logger. The built-in loggers are Lightning's own."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback
from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor

from playground.common.errors import InputError
from playground.common.files import read_text, write_text
from playground.config import Config
from playground.config.loading import flatten
from playground.config.plugins import Loaded, load, load_all
from playground.runs.checkpoint import RunState
from playground.runs.folder import RunFolder


def open_callbacks(config: Config, folder: RunFolder, state: RunState) -> dict[str, Callback]:
    """The config's `callbacks` by name, as `state` left them."""
    callbacks = {name: _build(plugin, Callback, folder) for name, plugin in load_all(config, "callbacks").items()}
    for name in callbacks.keys() & state.callbacks.keys():
        restore_callback(callbacks[name], state.callbacks[name])
    return callbacks


def callback_state(name: str, callback: Callback) -> str:
    """Its `state_dict` as JSON, in which ∞ survives and a tensor is marked as one."""

    def encode(value: Any) -> Any:
        if isinstance(value, Tensor):
            return {"tensor": value.tolist(), "dtype": str(value.dtype).removeprefix("torch.")}
        raise InputError(f"callbacks: cannot save a {type(value).__name__} in {name}'s state_dict. Use JSON's types.")

    return json.dumps(callback.state_dict(), default=encode)


def restore_callback(callback: Callback, state: str) -> None:
    def decode(value: dict[str, Any]) -> Any:
        is_tensor = value.keys() == {"tensor", "dtype"}
        return torch.tensor(value["tensor"], dtype=getattr(torch, value["dtype"])) if is_tensor else value

    if values := json.loads(state, object_hook=decode):
        callback.load_state_dict(values)


@contextmanager
def open_logger(config: Config, folder: RunFolder) -> Iterator[Logger | None]:
    """The config's `logger`, which has been given the config."""
    if not config.logger:
        yield None
        return
    plugin = load(config, "logger")
    try:
        logger = _build(plugin, Logger, folder)
        getattr(logger, "experiment", None)
        logger.log_hyperparams(flatten(config.model_dump(mode="json")))
    except TypeError as error:  # Lightning passes unknown arguments on, and they fail at first use
        raise plugin.error(f"failed: {error}") from error
    try:
        yield logger
    finally:
        if isinstance(logger, WandbLogger):  # Lightning leaves it open, and the next run would join it
            logger.experiment.finish()


def _build(plugin: Loaded, kind: type, folder: RunFolder) -> Any:
    built = plugin(folder=folder.path)
    if not isinstance(built, kind):
        raise plugin.error(f"gave {built!r:.60}")
    return built


def tensorboard(folder: Path, **options: Any) -> TensorBoardLogger:
    defaults: dict[str, Any] = {"name": "tensorboard", "version": "", "default_hp_metric": False}
    return TensorBoardLogger(folder, **defaults | options)


def wandb(folder: Path, **options: Any) -> WandbLogger:
    """The run's id is kept in the folder, so that a resumed run goes on with the same charts."""
    try:
        names = {"project": "composer-playground", "name": folder.resolve().name}
        defaults: dict[str, Any] = {**names, "id": _run_id(folder / "wandb" / "id")}
        return WandbLogger(save_dir=folder, **defaults | options)
    except ModuleNotFoundError:
        raise InputError("logger=wandb needs the wandb package. Run `pip install wandb`.") from None


@rank_zero_only
def _run_id(path: Path) -> str:
    if not path.exists():
        write_text(path, secrets.token_hex(8))
    return read_text(path, "wandb id").strip()
