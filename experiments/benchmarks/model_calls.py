"""The model, the sampler and Muon, through their public calls with their defaults."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import shapes
import torch
import torch.nn.functional as F
from harness import DEVICE, Row, race
from torch import Tensor, nn

from playground import sample
from playground.muon import Muon
from playground.muon.polar import fastest_dtype
from playground.parallel.costs import peak_flops, training_flops


def training() -> Iterator[Row]:
    for shape, rounds in (("toy", 25), ("small", 7)):
        ids, model = shapes.random_ids(shape, 8, 257), shapes.ours(shape)
        peers = {}
        for kernel in shapes.EXPERT_KERNELS:
            peer = shapes.theirs(shape, kernel)
            logits = partial(lambda peer, tokens: peer(tokens, use_cache=False).logits, peer)
            torch.testing.assert_close(model(ids), logits(ids), atol=1e-4, rtol=0)
            peers[f"transformers, {kernel}"] = partial(train_step, peer, logits, ids)
        row = race(f"Forward and backward, {shape}", partial(train_step, model, model, ids), peers, rounds)
        rate = training_flops(model.architecture, 8 * 256, 256) / row.ours.median
        if peak := peak_flops(DEVICE, "bf16"):
            row.notes["MFU, against the bf16 peak"] = rate / peak
        yield row


def sampling() -> Iterator[Row]:
    for shape, rounds in (("toy", 9), ("small", 3)):
        prompts = shapes.random_ids(shape, 8, 64).repeat_interleave(8, 0)
        options = {"max_new_tokens": 64, "do_sample": True, "top_k": 0, "attention_mask": torch.ones_like(prompts)}
        peers = {
            f"generate, {kernel}": partial(shapes.theirs(shape, kernel).eval().generate, prompts, **options)
            for kernel in shapes.EXPERT_KERNELS
        }
        yield race(f"Sampling, {shape}", partial(sample, shapes.ours(shape), prompts.tolist()), peers, rounds)


def muon() -> Iterator[Row]:
    for shape, rounds in (("toy", 41), ("small", 7)):
        stacks = muon_stacks(shape)
        separate = [matrix for stack in stacks for matrix in stack]
        peer = torch.optim.Muon(with_gradients(separate), adjust_lr_fn="match_rms_adamw")
        for layout, tensors in (("stacks", stacks), ("separate matrices", separate)):
            step = Muon(with_gradients(tensors)).step
            row = race(f"Muon on {layout}, {shape}", step, {"torch.optim.Muon": peer.step}, rounds)
            row.precision = fastest_dtype(stacks[-1].shape[1:], DEVICE) or torch.float32
            if tensors is stacks and row.precision != torch.float32:
                step = Muon(with_gradients(tensors), ns_dtype=None).step
                row.notes["with ours in fp32"] = race("", step, {"": peer.step}, rounds).ratio
            yield row


def train_step(model: nn.Module, logits: Callable[[Tensor], Tensor], ids: Tensor) -> None:
    model.zero_grad()
    F.cross_entropy(logits(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten()).backward()


def muon_stacks(shape: str) -> list[Tensor]:
    """Each head's query and key-value projection, and each expert's three matrices."""
    model, stacks = shapes.ours(shape), []
    for name, weight in model.named_parameters():
        if name.endswith(("q_up.weight", "kv_up")):
            stacks.append(weight.unflatten(0, (model.architecture.heads, -1)))
        elif weight.ndim == 3:
            stacks += weight.chunk(2, 1) if name.endswith("gate_up") else [weight]
    return [stack.detach() for stack in stacks]


def with_gradients(tensors: list[Tensor]) -> list[Any]:
    parameters = [nn.Parameter(tensor.clone(memory_format=torch.contiguous_format)) for tensor in tensors]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return parameters
