"""Attention to the cache, for tokens that come packed: a few for some rows, and just one for most.

Attention needs rectangles, so rows that feed about equally many tokens form a bucket, and are padded to each other.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from playground.model.kernels.attention import fast_attend

TWO_PRODUCTS = True  # for one query to a row of latents, they beat the fused kernel on a CPU


@dataclass(frozen=True)
class Bucket:
    """R cache rows with up to Q new tokens each, which see up to S positions."""

    rows: Tensor  # (R,)
    sources: Tensor  # (R·Q,) where each query lies among the N packed tokens; padding repeats the row's last
    targets: Tensor  # (R·Q,) where each result goes; padding goes to a spare place, N
    mask: Tensor  # (R, 1, Q, S) added to the logits
    span: slice | None = None  # the same rows, if they are neighbours and so can be read without a copy


def plan_call(latents: Tensor, rows: np.ndarray, positions: np.ndarray) -> tuple[Tensor, list[Bucket]]:
    """The slots and the buckets of N packed tokens, from the row and the position of each. It runs on the host."""
    heads, length = latents.shape[2:4]
    slots = (rows[:, None] * heads + np.arange(heads)) * length + positions[:, None]
    edges = np.concatenate([[0], (rows[1:] != rows[:-1]).nonzero()[0] + 1, [len(rows)]])
    starts, counts = edges[:-1], edges[1:] - edges[:-1]
    sizes = np.ceil(np.log2(counts) / 2)  # 1 token, 2 to 4, 5 to 16, 17 to 64, ...
    members = [sizes == size for size in sorted(set(sizes.tolist()))]
    return _send(slots, latents), [_bucket(latents, rows[starts[m]], starts[m], counts[m], positions) for m in members]


def _bucket(latents: Tensor, rows: np.ndarray, starts: np.ndarray, counts: np.ndarray, positions: np.ndarray) -> Bucket:
    steps, span = np.arange(counts.max()), slice(int(rows.min()), int(rows.max()) + 1)
    # Copying a long row takes longer than attending to it once. So the rows in between join in, as padding.
    in_place = len(steps) == 1 and span.stop - span.start <= 2 * len(rows)
    if in_place:
        spread = np.repeat([starts[:1], [0]], span.stop - span.start, axis=1)
        spread[:, rows - span.start] = starts, counts
        rows, (starts, counts) = np.arange(span.start, span.stop), spread
    sources = starts[:, None] + np.minimum(steps, np.maximum(counts - 1, 0)[:, None])
    targets = np.where(steps < counts[:, None], sources, len(positions))
    now = positions[sources][:, None, :, None]
    future = torch.arange(int(now.max()) + 1, device=latents.device) > _send(now, latents).view(now.shape)
    mask = latents.new_zeros(future.shape).masked_fill_(future, -torch.inf)
    sent = _send(rows, latents), _send(sources, latents), _send(targets, latents)
    return Bucket(*sent, mask, span if in_place else None)


def _send(indices: np.ndarray, beside: Tensor) -> Tensor:
    return torch.from_numpy(indices.ravel().astype(np.int64, copy=False)).to(beside.device)


def attend_in_buckets(q: Tensor, latents: Tensor, buckets: list[Bucket], scale: float) -> Tensor:
    """The attention of (N, query heads, width) packed queries to one layer's latents."""
    mixed = q.new_empty(len(q) + 1, *q.shape[1:])
    for bucket in buckets:
        mixed.index_copy_(0, bucket.targets, _attend(q.index_select(0, bucket.sources), latents, bucket, scale))
    return mixed[:-1]


def _attend(q: Tensor, latents: Tensor, bucket: Bucket, scale: float) -> Tensor:
    """(R·Q, query heads, width) -> the same."""
    rows, _, queries, length = bucket.mask.shape
    past = latents[bucket.span, :, :length] if bucket.span else latents[:, :, :length].index_select(0, bucket.rows)
    if TWO_PRODUCTS and q.is_cpu and past.shape[1] == 1 and queries == 1:
        return torch.bmm(torch.baddbmm(bucket.mask[:, 0], q, past[:, 0].mT, alpha=scale).softmax(-1), past[:, 0])
    keys, values = past.chunk(2, dim=1) if past.shape[1] > 1 else (past, past)  # a latent is both
    mixed, _ = fast_attend(q.unflatten(0, (rows, queries)).transpose(1, 2), keys, values, bucket.mask, scale)
    return mixed.transpose(1, 2).flatten(0, 1)
