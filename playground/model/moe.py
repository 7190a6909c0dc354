"""The mixture of experts: sort the tokens by expert, run all experts at once, and put the results back."""

import functools
import warnings

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from playground.model.architecture import Architecture
from playground.model.kernels.linear import linear, suits_onednn
from playground.model.layers import MLP, swiglu
from playground.model.router import Router, Routing


class MoE(nn.Module):
    """shared(x) + Σ weight_i · expert_i(x), over a token's k experts. No token is ever dropped."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.router = Router(arch)
        self.experts = Experts(arch)
        self.shared = MLP(arch.hidden, arch.shared_experts * arch.expert_width) if arch.shared_experts else None

    def forward(self, x: Tensor, replay: Tensor | None = None) -> tuple[Tensor, Routing]:
        """(N, H) -> (N, H)"""
        routing = self.router(x, replay)
        (tokens, k), experts = routing.experts.shape, routing.scores.shape[-1]
        visits = routing.experts.flatten()
        order = visits.argsort(stable=True)
        counts = visits.new_zeros(experts).scatter_add_(0, visits, torch.ones_like(visits))
        # The backward pass of index_select adds in a fixed order on a CPU. That of x[order] does not.
        results = self.experts(x.index_select(0, order // k), counts)
        results = results.index_select(0, order.argsort()).view(tokens, k, -1)
        y = (results * routing.weights[..., None]).sum(1).to(x.dtype)
        return (y if self.shared is None else y + self.shared(x)), routing


class Experts(nn.Module):
    """E MLPs, stacked."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.gate_up = nn.Parameter(torch.empty(arch.experts, 2 * arch.expert_width, arch.hidden))
        self.down = nn.Parameter(torch.empty(arch.experts, arch.hidden, arch.expert_width))

    def forward(self, x: Tensor, counts: Tensor) -> Tensor:
        return run_experts(x, counts, self.gate_up, self.down)


def run_experts(x: Tensor, counts: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    """The first counts[0] rows of x go through expert 0, the next counts[1] through expert 1, and so on."""
    if torch.is_autocast_enabled(x.device.type):  # grouped_mm ignores autocast
        x = x.to(torch.get_autocast_dtype(x.device.type))
    gate_up, down = gate_up.to(x.dtype), down.to(x.dtype)
    if torch.compiler.is_compiling() and x.dtype != torch.bfloat16:  # it can trace grouped_mm in bf16 alone
        return torch.compiler.disable(run_experts)(x, counts, gate_up, down)
    # Under expert parallelism a rank may get no tokens. Plain products then still give its experts zero gradients.
    if len(x) and not suits_onednn(x, parts=2 * len(down)) and has_grouped_mm(x.device, x.dtype, *down.shape[1:]):
        ends = counts.cumsum(0, dtype=torch.int32)
        return F.grouped_mm(swiglu(F.grouped_mm(x, gate_up.mT, offs=ends)), down.mT, offs=ends)
    parts = zip(x.split(counts.tolist()), gate_up, down, strict=True)
    return torch.cat([linear(swiglu(linear(part, first)), second) for part, first, second in parts])


@functools.cache
def has_grouped_mm(device: torch.device, dtype: torch.dtype, hidden: int, width: int) -> bool:
    """Try the kernel once, and say so if it refuses. It wants rows that are multiples of 16 bytes, for one thing."""
    x = torch.zeros(16, hidden, device=device, dtype=dtype)
    ends = torch.tensor([16], device=device, dtype=torch.int32)
    try:
        for matrix in (x.new_zeros(1, width, hidden).mT, x.new_zeros(1, hidden, width)):  # forward, backward
            F.grouped_mm(x, matrix, offs=ends)
    except RuntimeError as error:
        warnings.warn(
            f"Experts will run one by one, since grouped_mm cannot take widths {hidden} and {width} "
            f"in {dtype} on {device}: {str(error).splitlines()[0]}",
            stacklevel=1,
        )
        return False
    return True
