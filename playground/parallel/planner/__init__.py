"""What a config needs on so many GPUs, found without them: the real model is sharded over a fake process group.

Weights, gradients and optimizer state are counted on the first rank's shards, which are the largest.
Everything else is an estimate from the model's sizes.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.tensor.debug import _clear_sharding_prop_cache
from torch.optim import Optimizer
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._pytree import tree_leaves

from playground.common.errors import InputError
from playground.common.local import local
from playground.config import Config
from playground.model.architecture import Architecture
from playground.muon import Muon
from playground.muon.blocks import block_shape
from playground.muon.sharded import Cut
from playground.parallel.costs import count_parameters
from playground.parallel.layout import Layout, check_layout
from playground.parallel.optimizers import optimizer_for
from playground.parallel.planner.servers import check_split, describe_servers, plan_servers
from playground.parallel.sharding import empty_model
from playground.parallel.world import Meshes, World

GIB = 2**30
FP32 = 4


def plan(
    config: Config, arch: Architecture, gpus: int, gpu_gb: float = 80.0, server_gpus: int = 0, server_tp: int = 1
) -> dict[str, Any]:
    """The meshes, memory and traffic of a config on so many GPUs, and whether it fits. `server_gpus` of them sample."""
    check_split(config, gpus, server_gpus, server_tp)
    gpus -= server_gpus
    servers = plan_servers(config, arch, server_gpus, server_tp, gpu_gb, gpus) if server_gpus else None
    check_layout(config, gpus, arch)
    with _pretend(config, gpus) as world:
        planner = Planner(config, arch, world)
        held, phases, traffic = planner.always_held(), planner.phases(), planner.traffic()
    peak = sum(held.values()) + max(sum(kinds.values()) for kinds in phases.values())
    layout, (parameters, active) = Layout.of(config), count_parameters(arch)
    return {
        "parameters": parameters,
        "active_parameters": active,
        "gpus": gpus + server_gpus,
        "training_gpus": gpus,
        "meshes": {
            "data": {"replicas": gpus // layout.cp, "cp": layout.cp},
            "dense": {"replicas": gpus // layout.dense_shard, "shard": layout.dense_shard},
            "expert": {
                "replicas": gpus // (layout.expert_shard * layout.ep),
                "shard": layout.expert_shard,
                "ep": layout.ep,
            },
        },
        "counted_gib": _in_gib(held),
        "estimated_gib": {phase: _in_gib(kinds) for phase, kinds in phases.items()},
        "estimated_traffic_gib": _in_gib(traffic),
        "gib_per_gpu": peak / GIB,
        "gib_available": gpu_gb * 1e9 / GIB,
        "servers": servers,
        "fits": peak <= gpu_gb * 1e9 and (not servers or servers["fits"]),
    }


def describe(plan: dict[str, Any]) -> str:
    """A plan as text for the terminal."""

    def section(title: str, sizes: dict[str, float]) -> list[str]:
        return ["", title, *(f"  {name.replace('_', ' '):<26}{size:>10.3f}" for name, size in sizes.items())]

    lines = [f"{plan['parameters']:,} parameters, {plan['active_parameters']:,} active, on {plan['gpus']:,} GPUs", ""]
    for name, mesh in plan["meshes"].items():
        lines.append(f"{name + ' mesh':<13}{' × '.join(f'{size} {dimension}' for dimension, size in mesh.items())}")
    lines += section("GiB on a GPU, always held (counted)", plan["counted_gib"])
    for phase, sizes in plan["estimated_gib"].items():
        lines += section(f"GiB more during {phase.replace('_', ' ')} (estimate)", sizes)
    lines += section("GiB that a GPU receives in a step, rollouts aside (estimate)", plan["estimated_traffic_gib"])
    lines += describe_servers(plan["servers"]) if plan.get("servers") else []
    verdict = "fits" if plan["fits"] else "does NOT fit"
    return "\n".join(
        [*lines, "", f"Estimated peak: {plan['gib_per_gpu']:.1f} of {plan['gib_available']:.1f} GiB. It {verdict}."]
    )


class Step(NamedTuple):
    """A stage's step, as one GPU sees it."""

    length: int
    micro_batches: int
    micro_tokens: float


class Planner:
    """The memory and traffic of a config, in bytes on one GPU."""

    def __init__(self, config: Config, arch: Architecture, world: World) -> None:
        self.config, self.arch, self.gpus, self.layout = config, arch, world.size, Layout.of(config)
        self.model = empty_model(arch, world)
        self.optimizer = _with_state(optimizer_for(self.model, config, world))
        self.width = 2 if world.precision == "bf16" else FP32  # of a number in compute

        shapes = {
            "pretrain": (config.pretrain.sequences, config.pretrain.sequence_length),
            "warm_start": (config.warm_start.episodes, config.agent.context),
            "rl": (config.rl.groups * config.rl.group_size, config.agent.context),
        }
        self.steps = [self._step(*shapes[stage]) for stage in config.stages]

    def always_held(self) -> dict[str, float]:
        """What stays in memory for the whole run."""
        weights, rl = _bytes(self.model.parameters()), "rl" in self.config.stages
        return {
            "weights": weights,
            "gradients": weights,
            "optimizer": _bytes(filter(torch.is_tensor, tree_leaves(list(self.optimizer.state.values())))),
            "teacher": weights if rl and self.config.feedback.weight else 0,
            "reference": weights if rl and self.config.rl.kl_weight else 0,
        }

    def phases(self) -> dict[str, dict[str, float]]:
        """What comes and goes. Only the largest phase adds to the peak."""
        muon_weights = _bytes(parameter for parameter, _ in self._muon_parameters())
        phases = {"training": self._training(), "muon_step": {"directions_and_updates": 2.0 * muon_weights}}
        if "rl" not in self.config.stages:
            return phases
        if self.config.rl.engine.name == "vllm":
            largest = max(p.shape[-2:].numel() for p in self.model.parameters())  # experts go one by one
            return phases | {"sending_weights": {"one_whole_tensor": 2 * largest * self.width}}
        return phases | {"rollouts": self._rollouts()}

    def traffic(self) -> dict[str, float]:
        """What a GPU receives in the training passes and the optimizer of the largest step."""
        arch, layout, parameters = self.arch, self.layout, list(self.model.parameters())
        step = max(self.steps, key=lambda step: step.micro_tokens * step.micro_batches)
        passes = 3 if self.config.parallel.recompute else 2  # forward, perhaps again, and backward
        per_feature = passes * step.micro_tokens * step.micro_batches * self.width
        missing = self._gathered(parameters) - _bytes(parameters) / FP32
        routed = 2 * arch.moe_layers * arch.active_experts * arch.hidden  # there and back
        return {
            "weight_all_gather": 2 * step.micro_batches * missing * self.width,
            "gradient_reduce_scatter": step.micro_batches * missing * FP32,
            "replica_all_reduce": sum(2 * _bytes([p]) * _others(_mesh_size(p, 0)) for p in parameters),
            "expert_all_to_all": per_feature * routed * _others(layout.ep),
            "context_all_gather": per_feature * arch.layers * math.prod(arch.cached_shape) * (layout.cp - 1),
            "muon": sum(_muon_traffic(*pair) for pair in self._muon_parameters()) if self.gpus > 1 else 0,
        }

    def _training(self) -> dict[str, float]:
        outer = self._gathered([*self.model.decoder.embedding.parameters(), *self.model.head.parameters()])
        block = max(self._gathered(block.parameters()) for block in self.model.decoder.blocks)
        chunk = min(self.config.parallel.logit_tokens, max(step.micro_tokens for step in self.steps))
        return {
            # One block is in use while the next is fetched. A unit's gradients are copied to fp32 to be summed.
            "gathered_weights": (outer + 2 * block) * self.width,
            "unsharded_gradients": (outer + block) * self.width + max(outer, block) * FP32,
            "activations": max(map(self._activations, self.steps)),
            "logits": 3 * chunk * self.arch.vocab_size * FP32,
        }

    def _rollouts(self) -> dict[str, float]:
        config, arch, context = self.config, self.arch, self.config.agent.context
        wanted = max(math.ceil(config.rl.groups / self.gpus) * config.rl.group_size, config.eval.count / self.gpus)
        episodes, (heads, width) = min(wanted, config.parallel.rollouts), arch.cached_shape
        per_prompt_token = self._block(keys=0) + 3 * arch.heads * width + 2 * context
        return {
            "gathered_weights": self._gathered(self.model.parameters()) * self.width,
            "prefill": max(config.parallel.micro_batch_tokens, context) * per_prompt_token * self.width,
            # While the cache grows by half, the old one is still there.
            "cache": 2.5 * episodes * context * arch.layers * heads * width * self.width,
        }

    def _muon_parameters(self) -> list[tuple[Any, dict[str, Any]]]:
        groups = self.optimizer.param_groups if isinstance(self.optimizer, Muon) else []
        return [(parameter, group) for group in groups if group["algorithm"] == "muon" for parameter in group["params"]]

    def _step(self, sequences: int, length: int) -> Step:
        cp = self.layout.cp
        rows = math.ceil(sequences * cp / self.gpus)
        rows_at_once = min(max(self.config.parallel.micro_batch_tokens * cp // length, 1), rows)
        return Step(length, math.ceil(rows / rows_at_once), rows_at_once * length / cp)

    def _block(self, keys: int) -> float:
        """The numbers that a block computes for a token. It expands the keys and values of `keys` tokens."""
        arch = self.arch
        attention = 3 * arch.heads * arch.query_dim * (1 + keys)
        experts = (arch.active_experts + arch.shared_experts) * (3 * arch.hidden + 4 * arch.expert_width)
        return 8 * arch.hidden + attention + max(experts if arch.moe_layers else 0, 4 * arch.dense_width)

    def _activations(self, step: Step) -> float:
        arch, cp, block = self.arch, self.layout.cp, self._block(keys=self.layout.cp)
        # With recomputation, one block is alive, with its gradients, beside every block's input.
        kept = 2 * block + arch.layers * arch.hidden if self.config.parallel.recompute else arch.layers * block
        mask, scores = 2 * step.length, (1 + 4 * cp) * arch.moe_layers * arch.experts
        return step.micro_tokens * ((kept + mask) * self.width + scores * FP32)

    def _gathered(self, parameters: Iterable[Any]) -> float:
        """How many numbers these are, once FSDP has gathered them. Experts stay spread over `ep`."""
        return sum(p.numel() / (self.layout.ep if p.ndim == 3 else 1) for p in set(parameters))


@contextmanager
def _pretend(config: Config, gpus: int) -> Iterator[World]:
    """The first of so many ranks, with tensors that take no memory."""
    device, precision = torch.device("meta"), "fp32" if config.precision == "fp32" else "bf16"
    if gpus == 1:
        yield World(device, precision)
        return
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=gpus)
    try:
        yield World(device, precision, 0, gpus, Meshes.of(Layout.of(config), gpus, "cpu"))
    finally:
        dist.destroy_process_group()
        _clear_sharding_prop_cache()  # or the next plan's tensors would be handed these meshes, whose groups are gone


def _with_state(optimizer: Optimizer) -> Optimizer:
    """Most optimizers make their state in their first step."""
    if not optimizer.state:
        for parameter in (each for group in optimizer.param_groups for each in group["params"]):
            parameter.grad = torch.empty_like(parameter)
        try:
            optimizer.step()
        except (RuntimeError, NotImplementedError) as error:
            problem = f"its state cannot be counted, since it does not step on tensors without values ({error})"
            raise InputError(f"optimizer.algorithm: {problem}. Plan with muon or adamw instead.") from None
    return optimizer


def _muon_traffic(parameter: Any, group: dict[str, Any]) -> float:
    replicas, shards = _mesh_size(parameter, 0), _mesh_size(parameter, 1)
    is_cut = Cut.of(parameter, block_shape(parameter.shape, group["row_blocks"], group["flatten"])[0]).rows
    return _bytes([parameter]) * ((2 * _others(shards) / replicas if is_cut else 0) + _others(replicas))


def _bytes(tensors: Iterable[Any]) -> int:
    return sum(local(tensor).nbytes for tensor in tensors)


def _mesh_size(parameter: Any, dim: int) -> int:
    return parameter.device_mesh.size(dim) if hasattr(parameter, "device_mesh") else 1


def _others(ranks: int) -> float:
    """The share of something spread over so many ranks that one of them lacks."""
    return 1 - 1 / ranks


def _in_gib(sizes: dict[str, float]) -> dict[str, float]:
    return {name: size / GIB for name, size in sizes.items()}
