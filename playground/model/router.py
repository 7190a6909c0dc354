"""Which experts a token visits, and the two forces that spread tokens over them (DeepSeek-V3, arXiv 2412.19437)."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from playground.model.architecture import Architecture


class Routing(NamedTuple):
    experts: Tensor  # (N, k)
    weights: Tensor  # (N, k)
    scores: Tensor  # (N, E) without the bias


class Router(nn.Module):
    """s = sigmoid(W x). The top k of s + bias are chosen, and weighted by s alone.

    With s = softmax(W x) the bias stays 0, since the checkpoints of such models have no place for it.
    """

    bias: Tensor

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.arch = arch
        self.weight = nn.Parameter(torch.empty(arch.experts, arch.hidden))
        self.register_buffer("bias", torch.zeros(arch.experts, dtype=torch.float32))

    def forward(self, x: Tensor, replay: Tensor | None = None) -> Routing:
        """Route (N, H) tokens. A token keeps its experts in `replay` (N, k), unless they are −1."""
        with without_autocast(x.device.type):  # in bf16, close scores would tie
            logits = F.linear(x.float(), self.weight.float())
        scores = logits.sigmoid() if self.arch.router == "sigmoid" else logits.softmax(-1)
        experts = self._choose(scores.detach() + self.bias)
        if replay is not None:
            experts = torch.where((replay >= 0).all(-1, keepdim=True), replay, experts)
        weights = scores.gather(-1, experts)
        if self.arch.normalize_routes:
            weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
        return Routing(experts, weights * self.arch.routed_scale, scores)

    def _choose(self, merit: Tensor) -> Tensor:
        arch = self.arch
        if arch.active_groups < arch.expert_groups:  # a group is as good as its two best experts
            groups = merit.unflatten(-1, (arch.expert_groups, -1))
            best = groups.topk(min(2, groups.shape[-1])).values.sum(-1).topk(arch.active_groups).indices
            penalty = torch.full_like(groups[..., 0], -torch.inf).scatter_(-1, best, 0.0)
            merit = (groups + penalty[..., None]).flatten(-2)
        return merit.topk(arch.active_experts).indices

    def balance(self, load: Tensor, rate: float) -> None:
        """bias_i += rate · sign(mean load − load_i)"""
        if self.arch.router == "sigmoid":
            self.bias += rate * (load.sum() - len(load) * load).sign()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow the model to any device, but stay in fp32: bf16 would round the bias's small steps away."""
        bias = self.bias
        super()._apply(fn, recurse)
        if self.bias.dtype != torch.float32:
            self.bias = bias.to(self.bias.device)
        return self


def without_autocast(device: str) -> AbstractContextManager:
    return torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext()


def sequence_balance(scores: Tensor, segments: Tensor, k: int) -> Tensor:
    """Σ_i f_i P_i, summed over sequences and averaged over layers. A sequence in perfect balance adds 1.

    Over the T tokens of a sequence, f_i = E / (k T) · #{tokens with i among their k highest scores}, which has no
    gradient, and P_i is the mean of s_i / Σ_j s_j. `scores` is (N, layers, E); segment −1 of (N,) is padding.
    """
    _, layers, experts = scores.shape
    ids, sequence, lengths = segments.unique(return_inverse=True, return_counts=True)

    def mean_by_sequence(values: Tensor) -> Tensor:
        return values.new_zeros(len(ids), layers, experts).index_add(0, sequence, values) / lengths[:, None, None]

    chosen = torch.zeros_like(scores).scatter_(-1, scores.detach().topk(k).indices, experts / k)
    shares = scores / (scores.sum(-1, keepdim=True) + 1e-20)
    return (mean_by_sequence(chosen) * mean_by_sequence(shares))[ids >= 0].sum() / max(layers, 1)
