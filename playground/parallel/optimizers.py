"""Building the optimizer that `optimizer.algorithm` names, for a model that may be sharded."""

import inspect
from collections import defaultdict
from typing import Any

from torch.optim import Optimizer

from playground.config.plugins import load
from playground.config.schema import Config, OptimizerConfig
from playground.model.groups import parameter_groups
from playground.model.transformer import Transformer
from playground.muon import Muon
from playground.muon.sharded import ShardedMuon
from playground.parallel.world import World

Groups = list[dict[str, Any]]


def muon(groups: Groups, config: Config, world: World) -> Muon:
    """The built-in Muon, sharded if the model is."""
    settings: OptimizerConfig = config.optimizer
    optimizer = (ShardedMuon if world.meshes else Muon)(
        groups,
        weight_decay=settings.weight_decay,
        momentum=settings.momentum,
        coefficients=settings.coefficients,
        steps=settings.newton_schulz_steps,
        ns_dtype="auto" if world.precision == "bf16" else None,
    )
    optimizer.init_state()  # a checkpoint then has every key, whichever parameters have had a gradient
    return optimizer


def adamw(groups: Groups, config: Config, world: World) -> Muon:
    """The built-in AdamW: Muon's own, for every parameter."""
    return muon([group | {"algorithm": "adamw"} for group in groups], config, world)


def optimizer_for(model: Transformer, config: Config, world: World, lr: float = 0.0) -> Optimizer:
    """The optimizer that the config names. `lr` is only a first value: the schedule sets it before each step."""
    build, settings = load(config, "optimizer.algorithm"), config.optimizer
    if "lr" in build.arguments:
        raise build.error("is given an lr, but the schedule sets that. Use the stage's key, such as rl.lr")
    groups = parameter_groups(model, per_head=settings.per_head, per_expert=settings.per_expert)
    try:
        optimizer = build(_by_mesh(groups), lr=lr, model=model, world=world)
    except (TypeError, ValueError) as error:
        raise build.error(f"failed: {error}") from error
    if not isinstance(optimizer, Optimizer):
        raise build.error(f"returned {optimizer!r:.60}")
    if not inspect.signature(optimizer.step).parameters.keys() & {"closure", "kwargs"}:
        raise build.error("has a `step` that takes no `closure`. Lightning needs step(self, closure=None)")
    return optimizer


def _by_mesh(groups: Groups) -> Groups:
    """PyTorch's optimizers update a group's tensors in one call, which cannot span two meshes."""
    parts = defaultdict(list)
    for index, group in enumerate(groups):
        for parameter in group["params"]:
            parts[index, getattr(parameter, "device_mesh", None)].append(parameter)
    return [groups[index] | {"params": parameters} for (index, _), parameters in parts.items()]
