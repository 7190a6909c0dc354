"""Any optimizer's state, in the checkpoint's two forms: named tensors, and plain values for JSON."""

import hashlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from playground.common.errors import InputError

PLAIN = bool | int | float | str | None
LAYOUT, MOST_STEPS = "layout", 100


def state_tensors(model: nn.Module, optimizer: Optimizer) -> dict[str, Tensor]:
    return {name: owner[key] for name, owner, key in _slots(model, optimizer) if isinstance(owner[key], Tensor)}


def state_values(model: nn.Module, optimizer: Optimizer) -> dict[str, Any]:
    """The rest of the state, such as step counts, and the numbers that the groups keep."""
    values = {name: owner[key] for name, owner, key in _slots(model, optimizer) if not isinstance(owner[key], Tensor)}
    for name, value in values.items():
        if not isinstance(value, PLAIN):
            cure = "Keep the state in tensors and numbers, or in lists and dicts of them"
            raise InputError(f"optimizer.algorithm: cannot save {name}, which is a {type(value).__name__}. {cure}.")
    values[LAYOUT] = _layout(model, optimizer)
    return values | {name: group[key] for name, group, key in _counters(model, optimizer)}


def restore_values(model: nn.Module, optimizer: Optimizer, values: dict[str, Any]) -> None:
    for name, owner, key in [*_slots(model, optimizer), *_counters(model, optimizer)]:
        if name in values:
            owner[key] = values[name]


def create_state(model: nn.Module, optimizer: Optimizer, values: dict[str, Any]) -> None:
    """Most optimizers make their state as they step. Step until it has the saved form, for a checkpoint to fill."""
    for _ in range(MOST_STEPS):
        if values.get(LAYOUT) in (None, _layout(model, optimizer)):
            return
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = torch.ones_like(parameter)
        optimizer.step()
        optimizer.zero_grad()
    raise InputError("optimizer.algorithm: cannot resume, because its state keeps changing form. Give it a fixed one.")


def _layout(model: nn.Module, optimizer: Optimizer) -> str:
    slots = [(name, getattr(owner[key], "shape", ())) for name, owner, key in _slots(model, optimizer)]
    return hashlib.sha256(repr(sorted(slots)).encode()).hexdigest()[:16]


def _slots(model: nn.Module, optimizer: Optimizer) -> Iterator[tuple[str, Any, Any]]:
    def leaves(prefix: str, owner: dict | list) -> Iterator[tuple[str, Any, Any]]:
        for key, value in owner.items() if isinstance(owner, dict) else enumerate(owner):
            name = f"{prefix}.{key}"
            yield from leaves(name, value) if isinstance(value, dict | list) else [(name, owner, key)]

    for name, parameter in model.named_parameters():
        yield from leaves(f"optimizer.{name}", optimizer.state.get(parameter, {}))


def _counters(model: nn.Module, optimizer: Optimizer) -> Iterator[tuple[str, Any, Any]]:
    """The numbers in each parameter's group. They go by the parameter's name, since groups follow the layout."""
    groups = {parameter: group for group in optimizer.param_groups for parameter in group["params"]}
    for name, parameter in model.named_parameters():
        for key, value in (group := groups.get(parameter, {})).items():
            if type(value) in (int, float):
                yield f"group.{name}.{key}", group, key
