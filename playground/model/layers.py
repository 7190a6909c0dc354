"""The two small layers from which the others are built."""

import torch.nn.functional as F
from torch import Tensor, nn


class Norm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        # Under autocast, x may be narrower than the weight, and on a GPU the result comes back in fp32.
        return super().forward(x.to(self.weight.dtype)).to(x.dtype)


def swiglu(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, dim=-1)
    return F.silu(gate) * up


class MLP(nn.Module):
    """down(silu(gate(x)) · up(x)), with gate and up in one matrix."""

    def __init__(self, hidden: int, width: int) -> None:
        super().__init__()
        self.gate_up = nn.Linear(hidden, 2 * width, bias=False)
        self.down = nn.Linear(width, hidden, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(swiglu(self.gate_up(x)))
