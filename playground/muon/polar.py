"""Newton-Schulz: the polar factor U Vᵀ of X = U S Vᵀ, from matrix products alone.

An odd polynomial of X acts on each singular value and leaves the singular vectors alone:

    a X + b (X Xᵀ) X + c (X Xᵀ)² X  =  U (a S + b S³ + c S⁵) Vᵀ

So a few quintics that together push (0, 1] towards 1 turn X into nearly U Vᵀ.
"""

from functools import cache
from typing import Literal

import torch
from torch import Tensor

Coefficients = Literal["polar_express", "classic"]
Quintic = tuple[float, float, float]  # (a, b, c) of a·s + b·s³ + c·s⁵

# Keller Jordan's quintic, the same at every step. It is steep at 0 and never settles: values end in about [0.7, 1.2].
CLASSIC: Quintic = (3.4445, -4.7750, 2.0315)

# Polar Express (Amsel et al., 2025): each quintic is the best for the interval that the last one left, from [1e-3, 1].
POLAR_EXPRESS: list[Quintic] = [
    (8.28721201814563, -23.595886519098837, 17.300387312530933),
    (4.107059111542203, -2.9478499167379106, 0.5448431082926601),
    (3.9486908534822946, -2.908902115962949, 0.5518191394370137),
    (3.3184196573706015, -2.488488024314874, 0.51004894012372),
    (2.300652019954817, -1.6689039845747493, 0.4188073119525673),
    (1.891301407787398, -1.2679958271945868, 0.37680408948524835),
    (1.8750014808534479, -1.2500016453999487, 0.3750001645474248),
]
SETTLE: Quintic = (1.875, -1.25, 0.375)  # the limit of that table: p(1) = 1 and p′(1) = p″(1) = 0
SAFETY = 1.01  # the raw table takes a singular value that rounding left at 1.001 to 5e20 in five steps

WORKING_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
SMALLEST_IN_BF16 = 64  # rows and columns


def quintics(coefficients: Coefficients = "polar_express", steps: int = 5) -> list[Quintic]:
    """The polynomial of each step, for a matrix of Frobenius norm 1."""
    if not isinstance(steps, int) or steps < 1:
        raise ValueError(f"steps must be a whole number of at least 1, not {steps!r}")
    if coefficients == "classic":
        return [CLASSIC] * steps
    if coefficients == "polar_express":
        # Each p(s) becomes p(s / SAFETY). The first is shrunk twice, as the reference also divides its input.
        margins = [SAFETY**2] + [SAFETY] * (len(POLAR_EXPRESS) - 1)
        safe = [(a / k, b / k**3, c / k**5) for (a, b, c), k in zip(POLAR_EXPRESS, margins, strict=True)]
        return (safe + [SETTLE] * steps)[:steps]
    raise ValueError(f"coefficients must be 'polar_express' or 'classic', not {coefficients!r}")


def newton_schulz(
    x: Tensor, coefficients: Coefficients = "polar_express", steps: int = 5, dtype: torch.dtype | None = None
) -> Tensor:
    """Orthogonalise each matrix of x: (..., m, n) -> the same shape and dtype.

    The result does not depend on a matrix's scale, and zero stays zero. Singular values of at least 1e-3 of the
    Frobenius norm end in [0.84, 1.13] after five Polar Express steps, and at 1 after eight.

    `dtype` is the precision of the matrix products: by default fp32, or fp64 for fp64 input.
    """
    if x.ndim < 2 or not x.is_floating_point():
        raise ValueError(f"newton_schulz needs floating-point matrices (..., m, n), not {x.dtype} {tuple(x.shape)}")
    if dtype is not None and dtype not in WORKING_DTYPES:
        raise ValueError(f"dtype must be None or one of {WORKING_DTYPES}, not {dtype!r}")
    polynomials = quintics(coefficients, steps)
    if x.numel() == 0:
        return x.clone()

    m, n = x.shape[-2:]
    precise = torch.float64 if torch.float64 in (x.dtype, dtype) else torch.float32
    y = _normalise(x.reshape(-1, m, n).to(precise)).to(dtype or precise)
    with torch.autocast(x.device.type, enabled=False):  # `dtype` alone sets the precision
        y = _iterate(y, polynomials, tall=m > n)
    return y.reshape(x.shape).to(x.dtype)


def _normalise(x: Tensor) -> Tensor:
    """X / ‖X‖ for each matrix, with no epsilon, which would make small matrices differ from large ones."""
    # With the largest entry at 1 the sum of squares cannot overflow or vanish, and the norm is 0 or at least 1.
    largest = torch.maximum(x.amax(dim=(1, 2), keepdim=True), -x.amin(dim=(1, 2), keepdim=True))
    x = x / largest.masked_fill(largest == 0, 1)
    norm = torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1)
    return x / norm if x.requires_grad else x.div_(norm)


def _iterate(x: Tensor, polynomials: list[Quintic], tall: bool) -> Tensor:
    """A is taken on the short side: X Xᵀ, or for a tall matrix Xᵀ X, which multiplies from the right."""
    for a, b, c in polynomials:
        gram = torch.bmm(x.mT, x) if tall else torch.bmm(x, x.mT)  # A
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)  # b A + c A²
        left, right = (x, factor) if tall else (factor, x)
        x = torch.baddbmm(x, left, right, beta=a)  # a X + (b A + c A²) X
    return x


def fastest_dtype(shape: tuple[int, int], device: torch.device) -> torch.dtype | None:
    """The precision for Newton-Schulz: bf16 if the hardware has it and the matrix is large enough to repay a cast."""
    return torch.bfloat16 if min(shape) >= SMALLEST_IN_BF16 and _has_bf16(device) else None


@cache
def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
