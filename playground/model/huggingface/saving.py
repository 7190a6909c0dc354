"""Writing a model as transformers would: one of its own classes, so that loading it needs no code of ours."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

from playground.common.files import write_text
from playground.model.huggingface.config import their_config
from playground.model.huggingface.shards import INDEX, WEIGHTS
from playground.model.huggingface.tokenizer import TOKEN_IDS
from playground.model.huggingface.weight_map import EMBEDDING, HEAD, their_tensors
from playground.model.transformer import Transformer

SHARD_BYTES = 5 * 10**9


def save_pretrained(
    model: Transformer,
    folder: Path,
    generation: Mapping[str, Any],
    dtypes: Mapping[str, torch.dtype] | None = None,
    shard_bytes: int = SHARD_BYTES,
) -> dict[str, Any]:
    """Write a whole model's weights and configs, and return the config. `dtypes` converts the tensors that it names."""
    tensors = {name: part.view for name, part in their_tensors(model)} | _placeholders(model)
    dtypes = {name: tensor.dtype for name, tensor in tensors.items()} | dict(dtypes or {})
    config = their_config(model.architecture)
    if HEAD not in tensors and not config["tie_word_embeddings"]:
        tensors[HEAD], dtypes[HEAD] = tensors[EMBEDDING], dtypes[EMBEDDING]
    sizes = {name: tensor.numel() * dtypes[name].itemsize for name, tensor in tensors.items()}
    files = _share_out(sizes, shard_bytes)
    for file, names in files.items():  # copies, since safetensors refuses views of one parameter
        save_file({name: tensors[name].to(dtypes[name], copy=True) for name in names}, folder / file, {"format": "pt"})
    if len(files) > 1:
        weight_map = {name: file for file, names in files.items() for name in names}
        write_json(folder / INDEX, {"metadata": {"total_size": sum(sizes.values())}, "weight_map": weight_map})

    dtype = str(dtypes[EMBEDDING]).removeprefix("torch.")
    config |= {key: generation.get(key) for key in TOKEN_IDS}
    config |= {"dtype": dtype, "torch_dtype": dtype}  # as transformers 5 and 4 spell it
    config |= {"transformers_version": transformers.__version__}
    write_json(folder / "config.json", config)
    write_json(folder / "generation_config.json", dict(generation))
    for file in files:  # safetensors lets only the owner read them, and a server may run as someone else
        shutil.copymode(folder / "config.json", folder / file)
    return config


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def _placeholders(model: Transformer) -> dict[str, Tensor]:
    """Without shared experts, their DeepSeek-V3 still expects an MLP of width 0."""
    arch = model.architecture
    shapes = {"gate": (0, arch.hidden), "up": (0, arch.hidden), "down": (arch.hidden, 0)}
    return {
        f"model.layers.{layer}.mlp.shared_experts.{name}_proj.weight": torch.empty(shape)
        for layer in (arch.moe_blocks if arch.is_latent and not arch.shared_experts else ())
        for name, shape in shapes.items()
    }


def _share_out(sizes: dict[str, int], shard_bytes: int) -> dict[str, list[str]]:
    """File name -> the tensors in it."""
    shards: list[list[str]] = []
    room = 0
    for name, size in sizes.items():
        if size > room:
            shards.append([])
            room = shard_bytes
        shards[-1].append(name)
        room -= size
    if len(shards) == 1:
        return {WEIGHTS: shards[0]}
    return {f"model-{number:05d}-of-{len(shards):05d}.safetensors": names for number, names in enumerate(shards, 1)}
