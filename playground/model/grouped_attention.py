"""Grouped-query attention (GQA; arXiv 2305.13245), as in Llama, Qwen3 and Granite.

Query head h reads the keys and values of head h // (heads / kv_heads). RoPE turns the whole of each head.
"""

import torch
from torch import Tensor, nn

from playground.common.local import local, region
from playground.model.architecture import Architecture
from playground.model.attention import Layout
from playground.model.cache import LayerCache
from playground.model.kernels.attend import attend
from playground.model.kernels.linear import Linear
from playground.model.layers import Norm
from playground.model.rope import rotate, softmax_scale


class GroupedAttention(nn.Module):
    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.arch = arch
        self.scale = softmax_scale(arch)
        self.query = Linear(arch.hidden, arch.heads * arch.head_dim)
        self.key = Linear(arch.hidden, arch.kv_heads * arch.head_dim)
        self.value = Linear(arch.hidden, arch.kv_heads * arch.head_dim)
        self.query_norm = Norm(arch.head_dim, arch.norm_eps) if arch.qk_norm else nn.Identity()
        self.key_norm = Norm(arch.head_dim, arch.norm_eps) if arch.qk_norm else nn.Identity()
        self.out = Linear(arch.heads * arch.head_dim, arch.hidden)

    def forward(self, x: Tensor, layout: Layout, cache: LayerCache | None = None) -> tuple[Tensor, Tensor | None]:
        """(B, T, H) -> (B, T, H), and the largest logits (B, heads, T) if they are tracked."""
        q, k, v = (linear(x).unflatten(-1, (-1, self.arch.head_dim)) for linear in (self.query, self.key, self.value))
        q = rotate(self.query_norm(q), layout.rotation, interleaved=False)
        k = rotate(self.key_norm(k), layout.rotation, interleaved=False)
        kv = torch.cat([k, v], dim=2)  # (B, T, 2 · kv_heads, head_dim)
        if cache is None:
            assert layout.mask is not None
            k, v = layout.join(kv).transpose(1, 2).chunk(2, dim=1)
            mixed, peaks = attend(q.transpose(1, 2), k, v, layout.mask, self.scale, layout.track_logits)
            mixed = mixed.transpose(1, 2)
        else:
            cache.write(kv.flatten(0, 1))
            mixed, peaks = cache.attend(q.flatten(0, 1), self.scale), None
        return self.out(mixed.reshape(*x.shape[:2], -1)), peaks

    @torch.no_grad()
    def scale_logits(self, gamma: Tensor) -> None:
        """Multiply every logit of head h by gamma[h]. Other heads share its key, so its query takes the whole factor.

        QK-norm undoes any scaling of the projections. Only its gains set the size of a logit, and all heads share
        those, so all heads take the smallest factor.
        """
        if self.arch.qk_norm:
            for norm in (self.query_norm, self.key_norm):
                local(norm.weight).mul_(gamma.min().sqrt())
        else:
            weight = self.query.weight
            local(weight).mul_(gamma.repeat_interleave(self.arch.head_dim)[region(weight)[0], None])
