"""The latent cache: all that attention needs of the past, one row per sequence.

A call feeds its tokens packed, a few for some rows and just one for most. Only attention needs rectangles, so rows
that feed about equally many tokens are put in a bucket and padded to each other alone.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from playground.model.architecture import Architecture


@dataclass(frozen=True)
class Bucket:
    """R cache rows with up to Q new tokens each, which see up to S positions."""

    rows: Tensor  # (R,)
    sources: Tensor  # (R·Q,) where each query lies among the N packed tokens; padding repeats the row's last
    targets: Tensor  # (R·Q,) where each result goes; padding goes to a spare place, N
    mask: Tensor  # (R, 1, Q, S) added to the logits


@dataclass(frozen=True)
class LayerCache:
    """One layer's part of the cache, during one call."""

    latents: Tensor  # (rows, length, kv_rank + rope_dim)
    slots: Tensor  # (N,) row · length + position of each new token
    buckets: list[Bucket]

    def write(self, latents: Tensor) -> None:
        self.latents.flatten(0, 1).index_copy_(0, self.slots, latents.to(self.latents.dtype))

    def read(self, bucket: Bucket) -> Tensor:
        """(R, 1, S, kv_rank + rope_dim): one head, which all query heads share."""
        return self.latents[:, None, : bucket.mask.shape[-1]].index_select(0, bucket.rows)


class Cache:
    """With a cache, a token's segment id names its row. A row's tokens lie together, and there is no padding."""

    def __init__(self, arch: Architecture, device: torch.device, dtype: torch.dtype) -> None:
        self.latents = torch.zeros(arch.layers, 0, 0, arch.kv_rank + arch.rope_dim, device=device, dtype=dtype)

    def open(self, positions: Tensor, segments: Tensor) -> list[LayerCache]:
        """Make room for one call's tokens, and plan its attention once for all layers."""
        positions, segments = positions.flatten(), segments.flatten()
        self.reserve(int(segments.max()) + 1, int(positions.max()) + 1)
        rows, counts = segments.unique_consecutive(return_counts=True)
        starts = counts.cumsum(0) - counts
        sizes = (counts.log2() / 2).ceil()  # 1 token, 2 to 4, 5 to 16, 17 to 64, ...
        members = [sizes == size for size in sizes.unique()]
        buckets = [self._bucket(rows[m], starts[m], counts[m], positions) for m in members]
        slots = segments * self.latents.shape[2] + positions
        return [LayerCache(latents, slots, buckets) for latents in self.latents]

    def reserve(self, rows: int, length: int) -> None:
        """Grow by at least half, so that copying stays rare."""
        more_rows, more_length = (
            max(need - have, have // 2) if need > have else 0
            for need, have in zip((rows, length), self.latents.shape[1:3], strict=True)
        )
        if more_rows or more_length:
            self.latents = F.pad(self.latents, (0, 0, 0, more_length, 0, more_rows))

    def copy_row(self, source: int, target: int, length: int) -> None:
        self.reserve(target + 1, length)
        self.latents[:, target, :length] = self.latents[:, source, :length]

    def _bucket(self, rows: Tensor, starts: Tensor, counts: Tensor, positions: Tensor) -> Bucket:
        steps = torch.arange(int(counts.max()), device=rows.device)
        sources = starts[:, None] + steps.minimum(counts[:, None] - 1)
        targets = sources.where(steps < counts[:, None], len(positions))
        now = positions[sources][:, None, :, None]
        future = torch.arange(int(now.max()) + 1, device=rows.device) > now
        mask = self.latents.new_zeros(future.shape).masked_fill_(future, -torch.inf)
        return Bucket(rows, sources.flatten(), targets.flatten(), mask)
