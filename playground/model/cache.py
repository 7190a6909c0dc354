"""The KV cache: all that attention needs of the past, one row per sequence. That is latents, or keys and values."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from playground.model.architecture import Architecture
from playground.model.kernels import cache as kernels


@dataclass(frozen=True)
class LayerCache:
    """One layer's part of the cache, during one call."""

    latents: Tensor  # (rows, heads, length, width): one head of latents, or the key heads and then the value heads
    slots: Tensor  # (N · heads,) where each head of each new token goes, among rows · heads · length places
    buckets: list[kernels.Bucket]

    def write(self, latents: Tensor) -> None:
        """Store what the N new tokens leave for later ones."""
        self.latents.flatten(0, 2).index_copy_(0, self.slots, latents.flatten(0, -2).to(self.latents.dtype))

    def attend(self, q: Tensor, scale: float) -> Tensor:
        """Attend from each new token to its row so far, once all are written: (N, query heads, width) -> the same."""
        return kernels.attend_in_buckets(q, self.latents, self.buckets, scale)


class Cache:
    """The cache of all layers. A token's segment id names its row, a row's tokens lie together, and none is padding."""

    def __init__(self, arch: Architecture, device: torch.device, dtype: torch.dtype) -> None:
        heads, width = arch.cached_shape
        self.latents = torch.zeros(arch.layers, 0, heads, 0, width, device=device, dtype=dtype)

    def open(self, positions: Tensor, segments: Tensor) -> list[LayerCache]:
        """Make room for one call's tokens, and plan its attention once for all layers."""
        rows, places = segments.cpu().numpy().ravel(), positions.cpu().numpy().ravel()
        self.reserve(int(rows.max()) + 1, int(places.max()) + 1)
        slots, buckets = kernels.plan_call(self.latents, rows, places)
        return [LayerCache(latents, slots, buckets) for latents in self.latents.unbind()]

    def reserve(self, rows: int, length: int) -> None:
        """Make room for so many rows of this length. It grows by at least half, so that copying stays rare."""
        _, has_rows, _, has_length, _ = self.latents.shape
        more_rows = max(rows - has_rows, has_rows // 2) if rows > has_rows else 0
        more_length = max(length - has_length, has_length // 2) if length > has_length else 0
        if more_rows or more_length:
            self.latents = F.pad(self.latents, (0, 0, 0, more_length, 0, 0, 0, more_rows))

    def copy_row(self, source: int, target: int, length: int) -> None:
        """Copy the first `length` positions of one row to another."""
        self.reserve(target + 1, length)
        self.latents[:, target, :, :length] = self.latents[:, source, :, :length]
