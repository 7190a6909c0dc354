"""The rollouts that a checkpoint keeps for later steps. Each rank writes a file, and any number of ranks can read them.

`STEP/INDEX` is the JSON of a batch's episode, as bytes, and `STEP/INDEX/SEGMENT` are a segment's routes.
"""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from playground.agent.episode import Episode
from playground.common.files import json_line
from playground.config.schema import RLConfig
from playground.parallel import World
from playground.runs.disk import writing
from playground.runs.episodes import EPISODE

QUEUE = "queue"


def save_queued(checkpoint: Path, batches: dict[int, list[Episode]], rl: RLConfig, world: World) -> None:
    tensors: dict[str, Tensor] = {}
    for step, episodes in batches.items():
        for index, episode in zip(_own_indices(rl, world), episodes, strict=True):
            text = bytearray(json_line(EPISODE.dump_python(episode)), "utf-8")
            tensors[f"{step}/{index}"] = torch.frombuffer(text, dtype=torch.uint8)
            for number, segment in enumerate(episode.segments):
                if segment.routes is not None:
                    tensors[f"{step}/{index}/{number}"] = segment.routes.contiguous()
    if tensors:
        path = checkpoint / QUEUE / f"rank-{world.rank:05d}.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
        with writing(path):
            path.write_bytes(save(tensors))


def load_queued(checkpoint: Path, rl: RLConfig, world: World) -> dict[int, list[Episode]]:
    with ExitStack() as stack:
        holders: dict[str, Any] = {}
        for path in (checkpoint / QUEUE).glob("[!.]*.safetensors"):
            file = stack.enter_context(safe_open(path, "pt"))
            holders |= dict.fromkeys(file.keys(), file)

        def read(name: str) -> Episode:
            episode = EPISODE.validate_python(json.loads(holders[name].get_tensor(name).numpy().tobytes()))
            for number, segment in enumerate(episode.segments):
                if f"{name}/{number}" in holders:  # copied, since the checkpoint may soon be deleted
                    segment.routes = holders[name].get_tensor(f"{name}/{number}").clone()
            return episode

        steps = sorted({int(name.partition("/")[0]) for name in holders})
        return {step: [read(f"{step}/{index}") for index in _own_indices(rl, world)] for step in steps}


def _own_indices(rl: RLConfig, world: World) -> list[int]:
    return [
        group * rl.group_size + member for group in world.share(range(rl.groups)) for member in range(rl.group_size)
    ]
