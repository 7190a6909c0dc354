"""The optimizer: Muon for matrices and AdamW for the rest, behind one `step`."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.optimizer import Optimizer, ParamsT

from playground.common.local import local
from playground.muon import blocks
from playground.muon.options import Group, check_group, takes_muon
from playground.muon.polar import Coefficients, fastest_dtype


class Muon(Optimizer):
    """Muon with weight decay and an RMS-matched step. `help(playground.muon)` has the equations.

    A 2-D parameter is one block and a 3-D parameter is a stack of them. A convolution kernel (out, in, h, w) is one
    (out, in·h·w) block. Parameters under 2-D take AdamW, with `betas`, `eps` and their group's `lr` and decay.

    `ns_dtype` is the precision of Newton-Schulz. "auto" is bf16, as in `torch.optim.Muon`, for blocks of at least
    64 × 64 on hardware that has it. That moves an update by a few percent. None is fp32, or fp64 for such weights.

    A parameter group may set any argument, and three more keys:

        "algorithm": "adamw"  AdamW for the whole group. Use it for embeddings and the output head, and for
                              Conv1d kernels, which would be taken for stacks.
        "row_blocks": n       Split each matrix's rows into n equal blocks: attention heads, a fused gate and up.
        "flatten": True       Treat a stack (E, m, n) as one (E·m, n) matrix, before any split.

    `OneCycleLR` and `CyclicLR` cycle `momentum`, as they do in `torch.optim.Muon`, and AdamW's first beta follows it.

    A parameter whose gradient is None is skipped. One whose gradient is zero, like an expert that got no tokens,
    goes on taking full steps along its old momentum, because Newton-Schulz ignores scale.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.02,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        coefficients: Coefficients = "polar_express",
        steps: int = 5,
        ns_dtype: torch.dtype | Literal["auto"] | None = "auto",
        betas: tuple[float, float] = (0.9, 0.95),
        eps: float = 1e-8,
    ) -> None:
        shared = {"algorithm": "muon", "lr": lr, "weight_decay": weight_decay}
        for_muon = {"momentum": momentum, "nesterov": nesterov, "row_blocks": 1, "flatten": False}
        for_newton_schulz = {"coefficients": coefficients, "steps": steps, "ns_dtype": ns_dtype}
        for_adamw = {"adamw_betas": betas, "eps": eps}  # given a default "betas", schedulers leave momentum alone
        super().__init__(params, shared | for_muon | for_newton_schulz | for_adamw)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient."""
        with torch.enable_grad():
            loss = closure() if closure else None
        if any(p.grad is not None and p.grad.is_sparse for group in self.param_groups for p in group["params"]):
            raise ValueError("Muon needs dense gradients: build embeddings with sparse=False")

        # D, from all groups at once, so that same-shaped blocks share a batch across groups
        moving, directions, methods = [], [], []
        for group in self.param_groups:
            params = [p for p in group["params"] if p.grad is not None and p.numel()]
            self._adamw([p for p in params if not takes_muon(p, group)], group)
            matrices = [p for p in params if takes_muon(p, group)]
            if matrices:
                moving.append((matrices, group))
                directions += self._momentum(matrices, group)
                methods += [_method(p, group) for p in matrices]

        # O = 0.2 √max(m, n) · NewtonSchulz(D)
        updates = iter(self.orthogonalise([p for matrices, _ in moving for p in matrices], directions, methods))

        # W ← (1 − lr · weight_decay) W − lr · O
        for matrices, group in moving:
            lr = float(group["lr"])
            weights = [local(p) for p in matrices]
            torch._foreach_mul_(weights, 1 - lr * group["weight_decay"])
            torch._foreach_add_(weights, [next(updates) for _ in matrices], alpha=-lr)
        return loss

    def orthogonalise(
        self, params: Sequence[Tensor], directions: list[Tensor], methods: list[blocks.Method]
    ) -> list[Tensor]:
        """The updates O of the directions D. Only this needs whole blocks, so `ShardedMuon` replaces nothing else."""
        return blocks.orthogonalise(directions, methods)

    def _momentum(self, params: list[Any], group: Group) -> list[Tensor]:
        """M ← μ M + (1 − μ) G. Returns the directions D."""
        grads = [local(p.grad) for p in params]
        momenta = [local(self._state(p, group)["momentum_buffer"]) for p in params]
        torch._foreach_lerp_(momenta, grads, 1 - group["momentum"])
        return list(torch._foreach_lerp(grads, momenta, group["momentum"])) if group["nesterov"] else momenta

    def _adamw(self, params: list[Any], group: Group) -> None:
        states = [self._state(p, group) for p in params]
        adamw(
            [local(p) for p in params],
            grads=[local(p.grad) for p in params],
            exp_avgs=[local(state["exp_avg"]) for state in states],
            exp_avg_sqs=[local(state["exp_avg_sq"]) for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            lr=float(group["lr"]),
            weight_decay=group["weight_decay"],
            beta1=group["momentum"] if "max_momentum" in group else group["betas"][0],  # as a scheduler cycles it
            beta2=group["betas"][1],
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
            foreach=True,
        )

    def add_param_group(self, param_group: Group) -> None:
        """Add a group, unless one of its options is bad."""
        super().add_param_group(param_group)  # fills in the defaults
        group = self.param_groups.pop()  # a refused group must not stay
        group.setdefault("betas", group.pop("adamw_betas"))
        check_group(group, known=[*self.defaults, "betas"])
        self.param_groups.append(group)

    def init_state(self) -> None:
        """Create the state of every parameter that has none, so that a checkpoint can be loaded into it in place."""
        for group in self.param_groups:
            for p in group["params"]:
                self._state(p, group)

    def _state(self, p: Tensor, group: Group) -> dict[str, Tensor]:
        state = self.state[p]
        if not state and takes_muon(p, group):
            state.update(momentum_buffer=torch.zeros_like(p))
        elif not state:  # the count stays on the CPU, where reading it does not wait for a GPU
            step = torch.zeros((), dtype=torch.float32, device="cpu")
            state.update(step=step, exp_avg=torch.zeros_like(p), exp_avg_sq=torch.zeros_like(p))
        return state


def _method(p: Tensor, group: Group) -> blocks.Method:
    shape = blocks.block_shape(p.shape, group["row_blocks"], group["flatten"])
    dtype = group["ns_dtype"]
    if dtype == "auto":
        dtype = None if p.dtype == torch.float64 else fastest_dtype(shape, p.device)
    return blocks.Method(shape, group["coefficients"], group["steps"], dtype)
