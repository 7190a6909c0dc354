"""On each of several ranks: write one model under every layout, and note the most that a rank held at once."""

import json
import sys
from pathlib import Path
from unittest import mock

import torch

from playground import load_config
from playground.agent.engines.vllm import weights
from playground.parallel import World
from playground.parallel.sharding import empty_model

# Odd sizes, so that shards are uneven and cut through the fused gate and up.
MODEL = "model={hidden: 32, layers: 2, heads: 3, vocab_size: 301, dense_width: 41, experts: 6, tie_embeddings: true}"
STACKED = "model={attention: grouped, router: softmax, shared_experts: 0, routed_scale: 1, dense_layers: 0}"
CASES = {
    "replicas": [],
    "dense_shard and whole experts": ["parallel.dense_shard=2", "parallel.expert_shard=2", "model.shared_experts=0"],
    "ep": ["parallel.ep=2", "model.tie_embeddings=false"],
    "rows of experts": ["parallel.dense_shard=2", "parallel.expert_shard=2", "model.experts=3"],
    "stacked experts": ["parallel.expert_shard=2", "model.experts=3", STACKED],
}


def build(case, world=None):
    config = load_config(None, [MODEL, *CASES[case]])
    world = world or World.launched(config)
    model = empty_model(config.model.architecture, world)
    model.init_weights(0)
    for router in model.routers:
        router.bias.copy_(torch.linspace(-1, 1, len(router.bias)))
    return model, world


if __name__ == "__main__":
    for case in CASES:
        model, world = build(case)
        with mock.patch.object(weights, "save_file", wraps=weights.save_file) as save:
            weights.write_weights(model, folder := Path(sys.argv[1], case), torch.float32, world)
        held = max(sum(tensor.numel() for tensor in call.args[0].values()) for call in save.call_args_list)
        (folder / f"held-{world.rank}.json").write_text(json.dumps(held))
