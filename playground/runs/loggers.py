"""The built-in values of `logger`: Lightning's own loggers, writing into the run folder."""

import secrets
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from playground.common.errors import InputError
from playground.common.files import read_text, write_text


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
