"""A sharded model, written as a Hugging Face folder that a server can load. No rank ever holds all of it.

The files are dealt out to the ranks in rounds. In a round, each tensor is put together and kept by its file's rank
alone, and then all ranks write at once.
"""

import hashlib
import math
import shutil
import socket
import tempfile
import weakref
from itertools import count
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from playground.common.errors import InputError
from playground.model.huggingface import Part
from playground.model.huggingface.saving import describe, share_out, stored_parts
from playground.model.transformer import Transformer
from playground.parallel import World

FILE_BYTES = 10**9
CURE = "Give vllm(folder='…') one that all ranks and servers see under the same path, with room for the model twice."


class SharedFolder:
    """Where a run's weights wait for its servers. Each update has a new subfolder, so none changes under a reader."""

    def __init__(self, parent: str | None, urls: list[str], world: World) -> None:
        self.parent, self.world = Path(str(parent or tempfile.gettempdir())).expanduser().resolve(), world
        self.prefix = "playground-weights-" + hashlib.sha256(f"{socket.gethostname()}{urls}".encode()).hexdigest()[:8]
        self.path: Path | None = None
        self._updates = count()

    def create(self, run: str) -> None:
        """Servers have one run at a time, so any earlier folder for the same servers was left by a killed run."""

        def replace_earlier() -> Path:
            for earlier in self.parent.glob(f"{self.prefix}-*"):
                shutil.rmtree(earlier, ignore_errors=True)
            try:
                (path := self.parent / f"{self.prefix}-{run}").mkdir(parents=True)
            except OSError as error:
                raise InputError(f"rl.engine: cannot write to {self.parent}: {error.strerror}. {CURE}") from None
            return path

        self.path = self.world.on_first(replace_earlier)
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)  # for an engine that nobody closes
        if self.world.any(not self.path.is_dir()):
            raise InputError(f"rl.engine: the ranks do not share {self.parent}. {CURE}")

    def write(self, model: Transformer, dtype: torch.dtype) -> Path:
        assert self.path
        write_weights(model, folder := self.path / str(next(self._updates)), dtype, self.world)
        return folder

    def keep_only(self, update: Path) -> None:
        with self.world.patiently():
            for other in set(update.parent.glob("*")) - {update} if self.world.is_first else ():
                shutil.rmtree(other, ignore_errors=True)

    def remove(self) -> None:
        """On any rank, since one that fails may be the only one that gets to clean up."""
        if self.path:
            shutil.rmtree(self.path, ignore_errors=True)


def write_weights(model: Transformer, folder: Path, dtype: torch.dtype, world: World) -> None:
    """All ranks call it together, and `folder` is whole when any returns. A model on the meta device gives zeros."""
    parts = stored_parts(model)
    dtypes = {name: dtype if len(part.shape) > 1 else torch.float32 for name, part in parts.items()}  # biases need it
    sizes = {name: math.prod(part.shape) * dtypes[name].itemsize for name, part in parts.items()}
    total = sum(sizes.values())
    files = share_out(sizes, min(FILE_BYTES, total // world.size))

    world.on_first(lambda: folder.mkdir(parents=True, exist_ok=True))
    dealt = list(files)
    for start in range(0, len(dealt), world.size):
        mine: dict[str, Tensor] = {}
        for writer, file in enumerate(dealt[start : start + world.size]):
            for name in files[file]:
                tensor = _whole(parts[name], dtypes[name], world)
                if writer == world.rank:
                    mine[name] = tensor.cpu()
        with world.patiently():
            if mine:
                _save(mine, folder / dealt[start + world.rank])
    world.on_first(lambda: describe(folder, model.architecture, files, total, dtype, generation={}))


def _whole(part: Part, dtype: torch.dtype, world: World) -> Tensor:
    """Each rank fills in its rows and leaves −∞ elsewhere. Their maximum is the tensor, replicas or not."""
    if part.view.is_meta or 0 in part.shape:
        return torch.zeros(part.shape, dtype=dtype)
    tensor = torch.full(part.shape, -torch.inf, dtype=dtype, device=world.device)
    if part.view.numel():
        tensor[part.rows] = part.view
    return world.max(tensor)


def _save(tensors: dict[str, Tensor], path: Path) -> None:
    try:
        save_file(tensors, path, {"format": "pt"})
    except SafetensorError as error:
        raise InputError(f"rl.engine: cannot write {path}: {error}. {CURE}") from None
