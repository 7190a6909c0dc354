"""How much router replay has to do."""

from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from playground.model.moe import Router, Routing


class Rerouted(Callback):
    """Logs `rerouted`: how often a router in training would now choose other experts than those that it replays."""

    only_stages = ("rl",)

    def __init__(self) -> None:
        self.changed: list[Tensor] = []

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        for router in module.model.routers:
            router.register_forward_hook(self.compare)

    @torch.no_grad()
    def compare(self, router: Router, inputs: tuple[Tensor, Tensor | None], _: Routing) -> None:
        x, replay = inputs
        if replay is not None:
            differs = router.forward(x).experts.sort().values != replay.sort().values
            self.changed.append(differs.any(-1)[(replay >= 0).all(-1)])  # padding replays nothing

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if self.changed:
            outputs["metrics"]["rerouted"] = torch.cat(self.changed).float().mean().item()
        self.changed.clear()
