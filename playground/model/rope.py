"""Rotary positions (RoPE), stretched by YaRN. A pair of features is a complex number, and a position turns it."""

import math

import torch
from torch import Tensor

from playground.model.architecture import Architecture, Yarn


def frequencies(arch: Architecture) -> list[float]:
    """Radians per position of each pair: θ^(−2i/d), slowed by YaRN's factor along a ramp from fast pairs to slow."""
    plain = [arch.rope_theta ** (-i / arch.rope_dim) for i in range(0, arch.rope_dim, 2)]
    if (yarn := arch.yarn) is None:
        return plain

    def pair_that_turns(times: float) -> float:
        return arch.rope_dim / 2 * math.log(yarn.original_context / (2 * math.pi * times), arch.rope_theta)

    low = max(math.floor(pair_that_turns(yarn.beta_fast)), 0)
    high = min(math.ceil(pair_that_turns(yarn.beta_slow)), arch.rope_dim - 1)
    ramp = [min(max((i - low) / (high - low or 1e-3), 0), 1) for i in range(len(plain))]
    return [frequency * (1 - r + r / yarn.factor) for frequency, r in zip(plain, ramp, strict=True)]


def sharpening(yarn: Yarn, mscale: float) -> float:
    """YaRN's gain on queries and keys, which keeps attention over a longer context as focused as it was."""
    return 1 + 0.1 * mscale * math.log(yarn.factor)


def softmax_scale(arch: Architecture) -> float:
    gain = sharpening(arch.yarn, arch.yarn.mscale_all_dim) if arch.yarn else 1.0
    return gain**2 / math.sqrt(arch.nope_dim + arch.rope_dim)


def rotations(arch: Architecture, positions: Tensor) -> Tensor:
    """(B, T) positions -> (B, T, 1, rope_dim / 2) complex factors, to be shared by all heads and layers."""
    gain = 1.0
    if (yarn := arch.yarn) and yarn.mscale and yarn.mscale_all_dim:
        gain = sharpening(yarn, yarn.mscale) / sharpening(yarn, yarn.mscale_all_dim)
    elif yarn:
        gain = sharpening(yarn, 1.0)
    angles = positions[..., None, None] * torch.tensor(frequencies(arch), dtype=torch.float32, device=positions.device)
    return gain * torch.complex(angles.cos(), angles.sin())


def rotate(x: Tensor, rotation: Tensor, interleaved: bool) -> Tensor:
    """Turn (B, T, heads, rope_dim). The result is always interleaved, which no dot product can notice."""
    pairs = x.unflatten(-1, (-1, 2)) if interleaved else x.unflatten(-1, (2, -1)).mT
    pairs = pairs.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    return torch.view_as_real(torch.view_as_complex(pairs) * rotation).flatten(-2).to(x.dtype)
