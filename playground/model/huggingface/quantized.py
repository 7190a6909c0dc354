"""Quantised matrices, read as the fp32 numbers that they stand for. Only the rows that are asked for leave the disk."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from playground.common.errors import InputError

Read = Callable[[str, tuple[int, ...], slice], Tensor]  # a tensor's name, its whole shape and some rows -> those rows


@dataclass(frozen=True)
class Int4:
    """compressed-tensors' `pack-quantized`, as in Kimi K2.5: value = (nibble − 8) · the scale of its group of columns.

    An int32 holds eight columns, with the first in its lowest nibble.
    """

    group: int
    mark = "_packed"

    def read(self, read: Read, name: str, shape: tuple[int, ...], rows: slice) -> Tensor:
        height, width = shape
        words = read(f"{name}_packed", (height, math.ceil(width / 8)), rows)
        scales = read(f"{name}_scale", (height, math.ceil(width / self.group)), rows)
        read(f"{name}_shape", (2,), slice(0, 0))  # it repeats what the config says
        nibbles = (words[..., None] >> torch.arange(0, 32, 4, dtype=torch.int32)) & 15
        return (nibbles.flatten(1)[:, :width] - 8) * scales.float()[:, torch.arange(width) // self.group]


@dataclass(frozen=True)
class BlockFp8:
    """As in DeepSeek-V3 and Kimi K2: value = an 8-bit float · the scale of its block. The last blocks may be short."""

    height: int
    width: int
    mark = "_scale_inv"

    def read(self, read: Read, name: str, shape: tuple[int, ...], rows: slice) -> Tensor:
        blocks = math.ceil(shape[0] / self.height), math.ceil(shape[1] / self.width)
        scales = read(f"{name}_scale_inv", blocks, slice(None)).float()
        scales = scales[torch.arange(shape[0])[rows] // self.height][:, torch.arange(shape[1]) // self.width]
        return read(name, shape, rows).float() * scales


def read_quantization(config: dict[str, Any], path: Path) -> Int4 | BlockFp8 | None:
    """The format of the matrices that have a tensor named after them with its `mark`. The others are plain."""
    if not (settings := config.get("quantization_config")):
        return None

    def need(section: Any, key: str, *allowed: Any) -> Any:
        """Without `allowed`, any positive whole number will do."""
        value = section.get(key) if isinstance(section, dict) else None
        if value in allowed if allowed else _is_size(value):
            return value
        raise _unsupported(path, key, value)

    if need(settings, "quant_method", "fp8", "compressed-tensors") == "fp8":
        need(settings, "activation_scheme", "dynamic", None)
        block = settings.get("weight_block_size")
        if not (isinstance(block, list) and len(block) == 2 and all(map(_is_size, block))):
            raise _unsupported(path, "weight_block_size", block)
        return BlockFp8(*block)

    need(settings, "format", "pack-quantized")
    for key in ("kv_cache_scheme", "transform_config", "sparsity_config"):
        need(settings, key, None, {})
    schemes, groups = settings.get("config_groups"), set()
    for scheme in schemes.values() if isinstance(schemes, dict) else ():
        weights = scheme.get("weights") if isinstance(scheme, dict) else None
        need(weights, "num_bits", 4)
        need(weights, "type", "int", None)
        need(weights, "symmetric", True, None)
        need(weights, "strategy", "group", None)
        need(weights, "actorder", None, "weight", "static")  # these two leave the columns in their order
        need(scheme, "input_activations", None)
        need(scheme, "output_activations", None)
        groups.add(need(weights, "group_size"))
    if len(groups) != 1:
        raise _unsupported(path, "group_size", sorted(groups))
    return Int4(*groups)


def _is_size(value: Any) -> bool:
    return isinstance(value, int) and value > 0


def _unsupported(path: Path, key: str, value: Any) -> InputError:
    return InputError(
        f"{path}: in quantization_config, {key} = {value!r} is not supported. "
        "Use a checkpoint that is unquantised, in FP8 with block scales, or in symmetric INT4 with group scales."
    )
