"""The cache: all that attention needs of the past, one row per sequence. That is latents, or keys and values.

A call feeds its tokens packed, a few for some rows and just one for most. Only attention needs rectangles, so rows
that feed about equally many tokens are put in a bucket and padded to each other alone.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from playground.model.architecture import Architecture
from playground.model.kernels.attend import attend


@dataclass(frozen=True)
class Bucket:
    """R cache rows with up to Q new tokens each, which see up to S positions."""

    rows: Tensor  # (R,)
    sources: Tensor  # (R·Q,) where each query lies among the N packed tokens; padding repeats the row's last
    targets: Tensor  # (R·Q,) where each result goes; padding goes to a spare place, N
    mask: Tensor  # (R, 1, Q, S) added to the logits
    span: slice | None = None  # the same rows, if they are neighbours and so can be read without a copy
    is_whole: bool = False  # whether its queries are just the N packed tokens, in their order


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
        if self.buckets[0].is_whole:
            return self._attend(q, self.buckets[0], scale)
        mixed = q.new_empty(len(q) + 1, *q.shape[1:])
        for bucket in self.buckets:
            mixed.index_copy_(0, bucket.targets, self._attend(q.index_select(0, bucket.sources), bucket, scale))
        return mixed[:-1]

    def _attend(self, q: Tensor, bucket: Bucket, scale: float) -> Tensor:
        """(R·Q, query heads, width) -> the same."""
        past, (rows, _, queries, _) = self.read(bucket), bucket.mask.shape
        if q.is_cpu and past.shape[1] == 1 and queries == 1:  # for so little, two products beat the fused kernel
            latents = past[:, 0]
            return torch.bmm(torch.baddbmm(bucket.mask[:, 0], q, latents.mT, alpha=scale).softmax(-1), latents)
        keys, values = past.chunk(2, dim=1) if past.shape[1] > 1 else (past, past)  # a latent is both
        mixed, _ = attend(q.unflatten(0, (rows, queries)).transpose(1, 2), keys, values, bucket.mask, scale)
        return mixed.transpose(1, 2).flatten(0, 1)


class Cache:
    """With a cache, a token's segment id names its row. A row's tokens lie together, and there is no padding."""

    def __init__(self, arch: Architecture, device: torch.device, dtype: torch.dtype) -> None:
        heads, width = arch.cached_shape
        self.latents = torch.zeros(arch.layers, 0, heads, 0, width, device=device, dtype=dtype)

    def open(self, positions: Tensor, segments: Tensor) -> list[LayerCache]:
        """Make room for one call's tokens, and plan its attention once for all layers, on the host."""
        places, owners = (column.cpu().numpy().ravel() for column in (positions, segments))
        self.reserve(int(owners.max()) + 1, int(places.max()) + 1)
        edges = np.concatenate([[0], (owners[1:] != owners[:-1]).nonzero()[0] + 1, [len(owners)]])
        starts, counts = edges[:-1], edges[1:] - edges[:-1]
        sizes = np.ceil(np.log2(counts) / 2)  # 1 token, 2 to 4, 5 to 16, 17 to 64, ...
        members = [sizes == size for size in sorted(set(sizes.tolist()))]
        buckets = [self._bucket(owners[starts[m]], starts[m], counts[m], places) for m in members]
        heads, length = self.latents.shape[2:4]
        slots = self._send((owners[:, None] * heads + np.arange(heads)) * length + places[:, None])
        return [LayerCache(latents, slots, buckets) for latents in self.latents.unbind()]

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

    def _bucket(self, rows: np.ndarray, starts: np.ndarray, counts: np.ndarray, positions: np.ndarray) -> Bucket:
        steps, span = np.arange(counts.max()), slice(int(rows.min()), int(rows.max()) + 1)
        # Copying a row takes longer than attending to it once. So the rows in between join in, as padding.
        in_place = len(steps) == 1 and span.stop - span.start <= 2 * len(rows)
        if in_place:
            spread = np.repeat([starts[:1], [0]], span.stop - span.start, axis=1)
            spread[:, rows - span.start] = starts, counts
            rows, (starts, counts) = np.arange(span.start, span.stop), spread
        sources = starts[:, None] + np.minimum(steps, np.maximum(counts - 1, 0)[:, None])
        targets = np.where(steps < counts[:, None], sources, len(positions))
        now = positions[sources][:, None, :, None]
        future = torch.arange(int(now.max()) + 1, device=self.latents.device) > self._send(now).view(now.shape)
        mask = self.latents.new_zeros(future.shape).masked_fill_(future, -torch.inf)
        is_whole = np.array_equal(targets.ravel(), np.arange(len(positions)))
        send = self._send
        return Bucket(send(rows), send(sources), send(targets), mask, span if in_place else None, is_whole)

    def _send(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(indices.ravel().astype(np.int64, copy=False)).to(self.latents.device)
