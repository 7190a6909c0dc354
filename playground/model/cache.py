"""The cache: all that attention needs of the past, one row per sequence. That is latents, or keys and values.

A call feeds its tokens packed, a few for some rows and just one for most. Only attention needs rectangles, so rows
that feed about equally many tokens are put in a bucket and padded to each other alone.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from playground.model.architecture import Architecture
from playground.model.attend import attend


@dataclass(frozen=True)
class Bucket:
    """R cache rows with up to Q new tokens each, which see up to S positions."""

    rows: Tensor  # (R,)
    sources: Tensor  # (R·Q,) where each query lies among the N packed tokens; padding repeats the row's last
    targets: Tensor  # (R·Q,) where each result goes; padding goes to a spare place, N
    mask: Tensor  # (R, 1, Q, S) added to the logits
    span: slice | None = None  # the same rows, if they are neighbours and so can be read without a copy


@dataclass(frozen=True)
class LayerCache:
    """One layer's part of the cache, during one call."""

    latents: Tensor  # (rows, heads, length, width): one head of latents, or the key heads and then the value heads
    slots: Tensor  # (N · heads,) where each head of each new token goes, among rows · heads · length places
    buckets: list[Bucket]

    def write(self, latents: Tensor) -> None:
        self.latents.flatten(0, 2).index_copy_(0, self.slots, latents.flatten(0, -2).to(self.latents.dtype))

    def read(self, bucket: Bucket) -> Tensor:
        """(R, heads, S, width)"""
        past = self.latents[:, :, : bucket.mask.shape[-1]]
        return past[bucket.span] if bucket.span else past.index_select(0, bucket.rows)

    def attend(self, q: Tensor, scale: float) -> Tensor:
        """(N, query heads, width) -> the same. Each new token attends to its row, once all have been written."""
        mixed = q.new_empty(len(q) + 1, *q.shape[1:])
        for bucket in self.buckets:
            queries = q.index_select(0, bucket.sources).unflatten(0, (len(bucket.rows), -1))
            past = self.read(bucket)
            keys, values = past.chunk(2, dim=1) if past.shape[1] > 1 else (past, past)  # a latent is both
            result, _ = attend(queries.transpose(1, 2), keys, values, bucket.mask, scale)
            mixed.index_copy_(0, bucket.targets, result.transpose(1, 2).flatten(0, 1))
        return mixed[:-1]


class Cache:
    """With a cache, a token's segment id names its row. A row's tokens lie together, and there is no padding."""

    def __init__(self, arch: Architecture, device: torch.device, dtype: torch.dtype) -> None:
        heads, width = arch.cached_shape
        self.latents = torch.zeros(arch.layers, 0, heads, 0, width, device=device, dtype=dtype)
        self._read_in_place = not arch.is_latent  # copying keys and values takes longer than attending to them

    def open(self, positions: Tensor, segments: Tensor) -> list[LayerCache]:
        """Make room for one call's tokens, and plan its attention once for all layers."""
        positions, segments = positions.flatten(), segments.flatten()
        self.reserve(int(segments.max()) + 1, int(positions.max()) + 1)
        rows, counts = segments.unique_consecutive(return_counts=True)
        starts = counts.cumsum(0) - counts
        sizes = (counts.log2() / 2).ceil()  # 1 token, 2 to 4, 5 to 16, 17 to 64, ...
        members = [sizes == size for size in sizes.unique()]
        buckets = [self._bucket(rows[m], starts[m], counts[m], positions) for m in members]
        heads, length = self.latents.shape[2:4]
        slots = (segments[:, None] * heads + torch.arange(heads, device=rows.device)) * length + positions[:, None]
        return [LayerCache(latents, slots.flatten(), buckets) for latents in self.latents]

    def reserve(self, rows: int, length: int) -> None:
        """Grow by at least half, so that copying stays rare."""
        more_rows, more_length = (
            max(need - have, have // 2) if need > have else 0
            for need, have in zip((rows, length), self.latents.shape[1::2], strict=True)
        )
        if more_rows or more_length:
            self.latents = F.pad(self.latents, (0, 0, 0, more_length, 0, 0, 0, more_rows))

    def copy_row(self, source: int, target: int, length: int) -> None:
        self.reserve(target + 1, length)
        self.latents[:, target, :, :length] = self.latents[:, source, :, :length]

    def _bucket(self, rows: Tensor, starts: Tensor, counts: Tensor, positions: Tensor) -> Bucket:
        steps = torch.arange(int(counts.max()), device=rows.device)
        span = self._span(rows) if len(steps) == 1 else None
        if span:  # the rows in between join in, with nothing but padding
            places, rows = rows - span.start, torch.arange(span.start, span.stop, device=rows.device)
            starts = starts[:1].repeat(len(rows)).index_copy_(0, places, starts)
            counts = torch.zeros_like(rows).index_copy_(0, places, counts)
        sources = starts[:, None] + steps.minimum(counts[:, None] - 1).clamp(min=0)
        targets = sources.where(steps < counts[:, None], len(positions))
        now = positions[sources][:, None, :, None]
        future = torch.arange(int(now.max()) + 1, device=rows.device) > now
        mask = self.latents.new_zeros(future.shape).masked_fill_(future, -torch.inf)
        return Bucket(rows, sources.flatten(), targets.flatten(), mask, span)

    def _span(self, rows: Tensor) -> slice | None:
        """From the first of these rows to the last, unless most of that would be other rows."""
        if not self._read_in_place:
            return None
        start, stop = int(rows.min()), int(rows.max()) + 1
        return slice(start, stop) if stop - start <= 2 * len(rows) else None
