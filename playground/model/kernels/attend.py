"""Masked softmax attention, in whichever way is fastest for the shapes and the device."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from playground.model.kernels.blockwise import Blockwise, Mask, formula
from playground.model.kernels.by_hand import is_transformed

Join = Callable[[Tensor], Tensor]  # (B, T, …) of this rank's tokens -> (B, S, …) of the whole rows

PEAK_BLOCK = 512  # queries
SHORT = 512  # keys; beyond this, keeping the probabilities for the backward pass takes too much memory


def whole_rows(part: Tensor) -> Tensor:
    """The `Join` of a rank that holds all of its rows."""
    return part


def causal_mask(positions: Tensor, segments: Tensor, dtype: torch.dtype, join: Join = whole_rows) -> Tensor:
    """(B, 1, T, S). A token sees its own segment up to its own position. So padding sees itself, and stays finite."""
    hidden = (segments[:, :, None] != join(segments)[:, None]) | (positions[:, :, None] < join(positions)[:, None])
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)[:, None]


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | Mask, scale: float, track_logits: bool = False
) -> tuple[Tensor, Tensor | None]:
    """softmax(scale · q kᵀ + mask) v and, if asked, each query's largest logit (B, heads, T).

    q is (B, heads, T, D). k and v are (B, heads, S, ·), or have fewer heads, each shared by a group of query heads.
    """
    mask = mask if isinstance(mask, Mask) else Mask(mask)
    shared = k.shape[1] != q.shape[1]
    if q.is_cpu and not shared and k.shape[2] <= SHORT:
        if is_transformed():
            return formula(scale * q, k, v, mask), _peaks(q, k, mask.bias, scale) if track_logits else None
        return Blockwise.apply((scale * q).contiguous(), k.contiguous(), v.contiguous(), mask, track_logits)
    peaks = _peaks(q, k, mask.bias, scale) if track_logits else None
    if shared and q.shape[2] == 1:  # posing as the queries of one head, the heads read the keys only once
        mixed = F.scaled_dot_product_attention(q.reshape(*k.shape[:2], -1, q.shape[3]), k, v, mask.bias, scale=scale)
        return mixed.reshape(*q.shape[:3], -1), peaks
    missing = q.shape[-1] - v.shape[-1]
    wide = F.pad(v, (0, missing)) if missing > 0 else v  # the kernel wants equal widths
    # Given a mask, a GPU has no fused kernel for groups. A single head needs none, since it expands without a copy.
    if k.shape[1] == 1 or not q.is_cpu:
        k, wide = (x[:, :, None].expand(-1, -1, q.shape[1] // x.shape[1], -1, -1).flatten(1, 2) for x in (k, wide))
    mixed = F.scaled_dot_product_attention(q, k, wide, mask.bias, scale=scale, enable_gqa=k.shape[1] != q.shape[1])
    return mixed[..., : v.shape[-1]], peaks


@torch.no_grad()
def _peaks(q: Tensor, k: Tensor, mask: Tensor, scale: float) -> Tensor:
    """The fused kernel keeps its logits to itself, so they are computed a second time, a few queries at once."""
    by_group = q.unflatten(1, (k.shape[1], -1))  # (B, key heads, heads in a group, T, D)
    blocks = zip(by_group.split(PEAK_BLOCK, 3), mask.split(PEAK_BLOCK, 2), strict=True)
    return torch.cat([(scale * part @ k[:, :, None].mT).flatten(1, 2).add_(m).amax(-1) for part, m in blocks], 2)
