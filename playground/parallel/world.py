"""The ranks of a run. Every collective goes through this object, and on one process each is the identity."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import torch
from torch import Tensor

from playground.config import Config
from playground.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    device: torch.device
    precision: str
    rank: int = 0
    size: int = 1

    @classmethod
    def launched(cls, config: Config) -> Self:
        """The world that this process was started in."""
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise InputError("This release trains on one process, but several were launched. Start just one.")
        for key in ("cp", "ep", "dense_shard", "expert_shard"):
            if (ranks := getattr(config.parallel, key)) > 1:
                raise InputError(f"parallel.{key}={ranks} needs {ranks} ranks, and this run has one. Set it to 1.")
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        best = "bf16" if device.type == "cuda" and torch.cuda.is_bf16_supported() else "fp32"
        return cls(device, best if config.precision == "auto" else config.precision)

    def autocast(self) -> torch.autocast:
        """The context for forward passes."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's part of a list that every rank holds."""
        return items[self.rank :: self.size]

    def gather(self, items: list[T]) -> list[T]:
        """Every rank's items."""
        return items

    def sum(self, values: Tensor) -> Tensor:
        return values

    def max(self, values: Tensor) -> Tensor:
        return values
