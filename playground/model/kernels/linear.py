"""x Wᵀ. PyTorch's fp32 products go to MKL, which on AMD's CPUs is up to half as fast as oneDNN."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from playground.model.kernels.by_hand import differentiable_gradients, is_transformed

# oneDNN builds a kernel for each new shape, which takes about a millisecond. Only large products repay that.
NARROWEST, ROWS = 256, 32
SMALLEST = 3_000_000  # multiplications. Below this, the call itself costs more than it saves


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight)


def linear(x: Tensor, weight: Tensor) -> Tensor:
    if not suits_onednn(x) or x.numel() * len(weight) < SMALLEST:
        return F.linear(x, weight)
    rows = x.flatten(0, -2)
    spare = -len(rows) % ROWS  # so that shapes recur
    y = OneDnnLinear.apply(F.pad(rows, (0, 0, 0, spare)) if spare else rows, weight)
    return (y[:-spare] if spare else y).unflatten(0, x.shape[:-1])


def suits_onednn(x: Tensor, parts: int = 1) -> bool:
    """Whether it is faster on (…, inputs), cut into so many parts."""
    is_large = x.shape[-1] >= NARROWEST and x.numel() >= parts * ROWS * x.shape[-1]
    is_plain = is_large and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_plain and not _is_watched() and _beats_mkl() and bool(torch.backends.mkldnn.enabled)


def _is_watched() -> bool:
    """Compilers, `torch.func` and counters of arithmetic know only the ordinary product."""
    return torch.compiler.is_compiling() or is_transformed() or bool(torch._C._len_torch_dispatch_stack())


@cache
def _beats_mkl() -> bool:
    cpu = torch.cpu.get_capabilities()
    return "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f", False) and torch.backends.mkldnn.is_available()


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (grad,) = ctx.saved_tensors, grads
        if torch.is_grad_enabled():
            return differentiable_gradients(F.linear, (x, weight), grad)
        dx = _product(grad, weight.T) if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return dx, None
        return dx, _product(grad.T, x.T) if len(weight) <= x.shape[1] else _product(x.T, grad.T).T


def _product(a: Tensor, b: Tensor) -> Tensor:
    """a bᵀ. It copies a transposed `a`, so that should be the smaller."""
    is_dense = b.is_contiguous() or b.T.is_contiguous()
    return torch.ops.mkldnn._linear_pointwise(a, b if is_dense else b.contiguous(), None, "none", [], "")
