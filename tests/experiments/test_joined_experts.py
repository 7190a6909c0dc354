"""The granularity study's baseline optimizer."""

import runpy
from pathlib import Path

import torch

from playground import load_config
from playground.muon import Muon
from playground.parallel import World

PLUGIN = runpy.run_path(str(Path(__file__).parents[2] / "experiments/ablations/joined_experts.py"))


def test_all_gates_are_one_matrix_and_all_up_projections_another():
    stack = torch.nn.Parameter(torch.zeros(3, 8, 6))
    stack.grad = torch.randn_like(stack)
    PLUGIN["joined"]([{"params": [stack], "row_blocks": 2, "lr": 1.0}], load_config(), World()).step()
    for update, gradient in zip(stack.chunk(2, 1), stack.grad.chunk(2, 1), strict=True):
        matrix = torch.nn.Parameter(torch.zeros(12, 6))
        matrix.grad = gradient.flatten(0, 1)
        Muon([matrix], lr=1.0, ns_dtype=None).step()
        torch.testing.assert_close(update.flatten(0, 1), matrix, atol=1e-4, rtol=0)
