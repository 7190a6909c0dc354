"""Masked softmax attention, in whichever way is fastest for the shapes and the device."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Join = Callable[[Tensor], Tensor]  # (B, T, …) of this rank's tokens -> (B, S, …) of the whole rows

PEAK_BLOCK = 512  # queries
BLOCK = 64  # queries
SHORT = 512  # keys; beyond this, keeping the probabilities for the backward pass takes too much memory


def whole_rows(part: Tensor) -> Tensor:
    """The `Join` of a rank that holds all of its rows."""
    return part


def causal_mask(positions: Tensor, segments: Tensor, dtype: torch.dtype, join: Join = whole_rows) -> Tensor:
    """(B, 1, T, S). A token sees its own segment up to its own position. So padding sees itself, and stays finite."""
    hidden = (segments[:, :, None] != join(segments)[:, None]) | (positions[:, :, None] < join(positions)[:, None])
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)[:, None]


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float, track_logits: bool = False
) -> tuple[Tensor, Tensor | None]:
    """softmax(scale · q kᵀ + mask) v and, if asked, each query's largest logit (B, heads, T).

    q is (B, heads, T, D). k and v are (B, heads, S, ·), or have fewer heads, each shared by a group of query heads.
    """
    shared = k.shape[1] != q.shape[1]
    if q.is_cpu and not shared and k.shape[2] <= SHORT:
        return _attend_in_blocks(q, k, v, mask, scale, track_logits)
    peaks = _peaks(q, k, mask, scale) if track_logits else None
    if shared and q.shape[2] == 1:  # posing as the queries of one head, the heads read the keys only once
        mixed = F.scaled_dot_product_attention(_by_group(q, k)[:, :, :, 0], k, v, mask, scale=scale)
        return mixed.flatten(1, 2)[:, :, None], peaks
    missing = q.shape[-1] - v.shape[-1]
    wide = F.pad(v, (0, missing)) if missing > 0 else v  # the kernel wants equal widths
    # Given a mask, a GPU has no fused kernel for groups. A single head needs none, since it expands without a copy.
    if k.shape[1] == 1 or not q.is_cpu:
        k, wide = (x[:, :, None].expand(-1, -1, q.shape[1] // x.shape[1], -1, -1).flatten(1, 2) for x in (k, wide))
    mixed = F.scaled_dot_product_attention(q, k, wide, mask, scale=scale, enable_gqa=k.shape[1] != q.shape[1])
    return mixed[..., : v.shape[-1]], peaks


def _by_group(q: Tensor, k: Tensor) -> Tensor:
    """(B, heads, T, D) -> (B, key heads, heads in a group, T, D)"""
    return q.unflatten(1, (k.shape[1], -1))


@torch.no_grad()
def _peaks(q: Tensor, k: Tensor, mask: Tensor, scale: float) -> Tensor:
    """The fused kernel keeps its logits to itself, so they are computed a second time, a few queries at once."""
    blocks = zip(q.split(PEAK_BLOCK, 2), mask.split(PEAK_BLOCK, 2), strict=True)
    keys = k[:, :, None].mT
    return torch.cat([(_by_group(scale * part, k) @ keys).flatten(1, 2).add_(m).amax(-1) for part, m in blocks], 2)


def _attend_in_blocks(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float, track_logits: bool
) -> tuple[Tensor, Tensor | None]:
    """The formula as written, a few queries at a time. It beats the CPU's fused kernel by skipping unseen keys."""
    k, v = k.contiguous(), v.contiguous()
    outputs, peaks = [], []
    for queries, masks in zip((scale * q).contiguous().split(BLOCK, 2), mask.split(BLOCK, 2), strict=True):
        visible = (masks.amax((0, 1, 2)) == 0).nonzero()
        seen = slice(int(visible[0]), int(visible[-1]) + 1)
        logits = (queries @ k[:, :, seen].mT).add_(masks[..., seen])
        outputs.append(logits.softmax(-1) @ v[:, :, seen])
        if track_logits:
            peaks.append(logits.detach().amax(-1))
    return torch.cat(outputs, 2), torch.cat(peaks, 2) if track_logits else None
