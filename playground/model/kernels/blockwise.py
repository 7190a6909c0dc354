"""Attention on a CPU, a few queries at a time. It beats the fused kernel by skipping the keys that they cannot see."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from playground.model.kernels.by_hand import differentiable_gradients

BLOCK = 32  # queries


@dataclass(frozen=True)
class Mask:
    bias: Tensor  # (B, 1, T, S) added to the logits: 0 or −∞

    @cached_property
    def blocks(self) -> list[tuple[slice, slice]]:
        """Each block of queries, and the span of keys that any of them sees. Found once for all layers."""
        blocks = []
        for start in range(0, self.bias.shape[2], BLOCK):
            queries = slice(start, start + BLOCK)
            visible = (self.bias[:, 0, queries].amax(1).amax(0) == 0).nonzero()
            blocks.append((queries, slice(int(visible[0]), int(visible[-1]) + 1)))
        return blocks


def formula(q: Tensor, k: Tensor, v: Tensor, mask: Mask) -> Tensor:
    return (q @ k.mT + mask.bias).softmax(-1).to(v.dtype) @ v


class Blockwise(torch.autograd.Function):
    """`formula` for contiguous (B, heads, T or S, ·) tensors, and if asked each query's largest logit."""

    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, mask: Mask, track_logits: bool
    ) -> tuple[Tensor, Tensor | None]:
        outputs, peaks, probabilities = [], [], []
        columns = k.mT.contiguous()
        for queries, keys in mask.blocks:
            logits = (q[:, :, queries] @ columns[..., keys]).add_(mask.bias[:, :, queries, keys])
            if track_logits:
                peaks.append(logits.amax(-1))
            p = torch.softmax(logits, -1, out=logits)
            outputs.append(p @ v[:, :, keys])
            if any(ctx.needs_input_grad):
                probabilities.append(p)
        ctx.save_for_backward(q, k, v, *probabilities)
        ctx.mask = mask
        if track_logits:
            ctx.mark_non_differentiable(largest := torch.cat(peaks, 2))
        return torch.cat(outputs, 2), largest if track_logits else None

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        """With O = P V and P = softmax(L):  dV = Pᵀ dO,  dL = P ∘ (dP − Σ P ∘ dP),  dQ = dL K,  dK = dLᵀ Q."""
        (q, k, v, *probabilities), grad = ctx.saved_tensors, grads[0].contiguous()
        if torch.is_grad_enabled():
            return *differentiable_gradients(partial(formula, mask=ctx.mask), (q, k, v), grad), None, None
        dq, dk, dv, columns = [], torch.zeros_like(k), torch.zeros_like(v), v.mT.contiguous()
        for p, (queries, keys) in zip(probabilities, ctx.mask.blocks, strict=True):
            dv[:, :, keys].add_(p.mT @ grad[:, :, queries])
            dp = grad[:, :, queries] @ columns[..., keys]
            dlogits = torch.ops.aten._softmax_backward_data.out(dp, p, -1, p.dtype, grad_input=dp)
            dq.append(dlogits @ k[:, :, keys])
            dk[:, :, keys].add_(dlogits.mT @ q[:, :, queries])
        return torch.cat(dq, 2), dk, dv, None, None
