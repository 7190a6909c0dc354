"""What the backward passes that are written by hand share. On a CPU they spare autograd's many passes over memory.

Each gives first derivatives alone, and leaves everything else to its plain formula.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def is_transformed() -> bool:
    """Whether `torch.func` is tracing this call."""
    return torch._C._are_functorch_transforms_active()


def differentiable_gradients(formula: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor) -> tuple:
    """For `create_graph=True`, as in a Hessian-vector product."""
    return torch.func.vjp(formula, *inputs)[1](grad)
