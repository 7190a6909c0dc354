"""Records when each rank computes and communicates during one step of sharded Muon.

accelerate launch --multi_gpu --num_processes 2 experiments/muon_timeline.py timeline.json [key=value ...]
"""

import json
import sys
from pathlib import Path

import torch

from playground import load_config
from playground.common.local import local
from playground.parallel import World
from playground.parallel.optimizers import optimizer_for
from playground.parallel.sharding import empty_model


def main(out: str, *overrides: str) -> None:
    config = load_config(None, overrides)
    world = World.launched(config)
    model = empty_model(config.model.architecture, world)
    model.init_weights(config.seed)
    optimizer = optimizer_for(model, config, world)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
        local(parameter.grad).normal_()

    optimizer.step()  # the first step pays for connections and buffers
    optimizer.timeline = []
    world.any(False)  # all ranks start together
    optimizer.step()
    ranks = world.gather([[span._asdict() for span in optimizer.timeline]])
    if world.is_first:
        Path(out).write_text(json.dumps(ranks))


if __name__ == "__main__":
    main(*sys.argv[1:])
