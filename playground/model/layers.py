"""The two small layers from which the others are built."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from playground.model.kernels.by_hand import differentiable_gradients, is_transformed
from playground.model.kernels.linear import Linear


class Norm(nn.RMSNorm):
    """y = weight · x · r, where r = 1 / √(mean(x²) + ε)."""

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if x.is_cpu and x.dtype == weight.dtype == torch.float32 and self.eps and not is_transformed():
            if torch.is_grad_enabled():
                return CpuNorm.apply(x, weight, self.eps)
            return (x * inverse_rms(x, self.eps)).mul_(weight)
        # Under autocast, x may be narrower than the weight, and on a GPU the result comes back in fp32.
        return super().forward(x.to(weight.dtype)).to(x.dtype)


class CpuNorm(torch.autograd.Function):
    """A CPU has a fused backward pass for LayerNorm, and none for RMSNorm."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        ctx.save_for_backward(x, weight, r := inverse_rms(x, eps))
        ctx.eps = eps
        return (x * r).mul_(weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, r), (grad,) = ctx.saved_tensors, grads
        if torch.is_grad_enabled():
            return *differentiable_gradients(lambda x, w: F.rms_norm(x, w.shape, w, ctx.eps), (x, weight), grad), None
        # Told that the mean is 0, LayerNorm differs only in subtracting r · mean(grad · weight) from dx.
        dx, dweight, _ = torch.ops.aten.native_layer_norm_backward(
            grad := grad.contiguous(), x, weight.shape, torch.zeros_like(r), r, weight, None, [True, True, False]
        )
        return dx.add_(r * (grad @ weight)[..., None], alpha=1 / len(weight)), dweight, None


def inverse_rms(x: Tensor, eps: float) -> Tensor:
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return torch.addcmul(_constant(eps), length, length, value=1 / x.shape[-1]).rsqrt_()


@cache
def _constant(value: float) -> Tensor:
    return torch.tensor(value, dtype=torch.float32, device="cpu")


def swiglu(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, dim=-1)
    return F.silu(gate) * up


class MLP(nn.Module):
    """down(silu(gate(x)) · up(x)), with gate and up in one matrix."""

    def __init__(self, hidden: int, width: int) -> None:
        super().__init__()
        self.gate_up = Linear(hidden, 2 * width)
        self.down = Linear(width, hidden)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(swiglu(self.gate_up(x)))
