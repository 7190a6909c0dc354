"""Context parallelism: a few ranks share the same rows of tokens, and each computes a part of every row."""

from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from playground.parallel.world import World

T = TypeVar("T")


@dataclass(frozen=True)
class ContextGroup:
    """The ranks that share their rows. Without a group, every method is the identity."""

    group: dist.ProcessGroup | None = None
    rank: int = 0
    size: int = 1

    @classmethod
    def of(cls, world: World) -> Self:
        """The group to which this rank belongs."""
        group = world.meshes.data.get_group("cp") if world.meshes else None
        return cls(group, group.rank(), group.size()) if group is not None and group.size() > 1 else cls()

    @property
    def chunks(self) -> int:
        """What the width of a row has to be a multiple of."""
        return 1 if self.group is None else 2 * self.size

    def pool(self, items: list[T]) -> list[T]:
        """The items of all ranks in the group."""
        if self.group is None:
            return items
        parts: list[Any] = [None] * self.size
        dist.all_gather_object(parts, items, self.group)
        return [item for part in parts for item in part]

    def split(self, rows: Tensor) -> Tensor:
        """This rank's (B, T / cp, …) of (B, T, …): an early and a late chunk, since late tokens attend to more."""
        if self.group is None:
            return rows
        chunks = rows.chunk(self.chunks, dim=1)
        return torch.cat([chunks[self.rank], chunks[-1 - self.rank]], dim=1)

    def join(self, part: Tensor) -> Tensor:
        """All-gather (B, T / cp, …) into (B, T, …): the reverse of `split`, with gradients."""
        if self.group is None:
            return part
        early, late = AllGather.apply(part, self.group).chunk(2, dim=2)
        return torch.cat([*early, *reversed(late.unbind())], dim=1)


class AllGather(torch.autograd.Function):
    """An all-gather with gradients: (…) -> (ranks, …). Every rank uses each part, so its gradient is their sum."""

    @staticmethod
    def forward(ctx: Any, part: Tensor, group: dist.ProcessGroup) -> Tensor:
        ctx.group = group
        parts = part.new_empty(group.size(), *part.shape)
        dist.all_gather(list(parts), part.contiguous(), group)
        return parts

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        total = grads[0].new_empty(grads[0].shape[1:])
        dist.reduce_scatter(total, list(grads[0].contiguous()), group=ctx.group)
        return total, None
