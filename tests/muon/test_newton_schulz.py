"""Properties of Newton-Schulz, on matrices U diag(σ) Vᵀ whose spectrum Hypothesis chooses."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from playground.muon import newton_schulz, quintics

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]

# Scheme -> where a singular value ends if it starts at 1e-3 of the Frobenius norm or more, and at 1e-2 or more.
# Found by pushing those intervals through the polynomials, and rounded outwards.
BOUNDS = {
    ("classic", 5): {1e-3: (0.4705, 1.2024), 1e-2: (0.6818, 1.1344)},
    ("polar_express", 5): {1e-3: (0.8401, 1.1236), 1e-2: (0.8702, 1.1236)},
    ("polar_express", 6): {1e-3: (0.9934, 1.0012), 1e-2: (0.9974, 1.0012)},
    ("polar_express", 8): {1e-3: (1 - 1e-9, 1 + 1e-9), 1e-2: (1 - 1e-9, 1 + 1e-9)},
    ("polar_express", 12): {1e-3: (1 - 1e-9, 1 + 1e-9), 1e-2: (1 - 1e-9, 1 + 1e-9)},
}

schemes = st.sampled_from(list(BOUNDS))
sides = st.integers(1, 40)
seeds = st.integers(0, 2**31)
full_precision = st.sampled_from([torch.float32, torch.float64])


def gaussian(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def orthonormal(rows, columns, seed):
    return torch.linalg.qr(gaussian(rows, columns, seed=seed)).Q


@st.composite
def matrices(draw, floor=1e-3, full_rank=True):
    """An fp64 matrix whose nonzero singular values are all at least `floor` times its Frobenius norm."""
    m, n = draw(sides), draw(sides)
    rank = min(m, n) if full_rank else draw(st.integers(1, min(m, n)))
    exponents = draw(st.lists(st.floats(-4, 0), min_size=rank, max_size=rank))
    shares = (100.0 ** torch.tensor(exponents, dtype=torch.float64)).sort().values
    sigma = (floor**2 + (1 - rank * floor**2) * shares / shares.sum()).sqrt()  # Σσ² = 1
    return orthonormal(m, rank, draw(seeds)) * sigma @ orthonormal(n, rank, draw(seeds)).T


def distance(actual, expected):
    return ((actual.double() - expected.double()).norm() / expected.double().norm()).item()


@pytest.mark.parametrize("scheme", BOUNDS)
@pytest.mark.parametrize("floor", [1e-3, 1e-2])
@given(data=st.data(), dtype=full_precision)
def test_singular_values_end_within_the_bounds(scheme, floor, data, dtype):
    sigma = torch.linalg.svdvals(newton_schulz(data.draw(matrices(floor)).to(dtype), *scheme))
    low, high = BOUNDS[scheme][floor]
    slack = 1e-4 if dtype == torch.float32 else 0
    assert low - slack <= sigma.min() <= sigma.max() <= high + slack


@pytest.mark.parametrize("scheme", BOUNDS)
def test_the_polynomials_keep_the_bounds_on_a_fine_grid(scheme):
    start = sigma = torch.logspace(-9, 0, 100_001, dtype=torch.float64)
    for a, b, c in quintics(*scheme):
        sigma = a * sigma + b * sigma**3 + c * sigma**5
    assert 0 < sigma.min() <= sigma.max() <= BOUNDS[scheme][1e-3][1]
    for floor, (low, high) in BOUNDS[scheme].items():
        assert low <= sigma[start >= floor].min() <= sigma[start >= floor].max() <= high


@given(matrices(), full_precision)
def test_the_converged_form_is_orthogonal(x, dtype):
    y = newton_schulz(x.to(dtype), steps=8)
    gram = y @ y.T if len(y) <= len(y.T) else y.T @ y
    assert_close(gram, torch.eye(len(gram), dtype=dtype), atol=1e-4, rtol=0)


@given(matrices(), full_precision)
def test_the_converged_form_is_the_polar_factor(x, dtype):
    u, _, vt = torch.linalg.svd(x, full_matrices=False)
    assert distance(newton_schulz(x.to(dtype), steps=8), u @ vt) < (1e-4 if dtype == torch.float32 else 1e-9)


@given(matrices(), schemes)
def test_singular_vectors_are_kept(x, scheme):
    u, _, vt = torch.linalg.svd(x, full_matrices=False)
    core = u.T @ newton_schulz(x, *scheme) @ vt.T
    assert_close(core, core.diag().abs().diag(), atol=1e-9, rtol=0)


@given(matrices(), schemes, st.floats(-290, 290))
def test_any_positive_factor_leaves_the_result_unchanged(x, scheme, exponent):
    assert distance(newton_schulz(10**exponent * x, *scheme), newton_schulz(x, *scheme)) < 1e-9


@pytest.mark.parametrize("dtype", DTYPES)
@given(m=sides, n=sides, seed=seeds, scheme=schemes, working=st.sampled_from([None, *DTYPES]), share=st.floats(0, 1))
def test_scale_is_ignored_from_subnormals_to_the_edge_of_overflow(dtype, m, n, seed, scheme, working, share):
    # Integers under 16 times a power of two are exact in every type, so the results must be equal bit for bit.
    x = (5 * gaussian(m, n, seed=seed)).round().clamp(-15, 15)
    info = torch.finfo(dtype)
    lowest, highest = round(math.log2(info.tiny) + math.log2(info.eps)), math.frexp(info.max)[1] - 4
    expected = newton_schulz(x.to(dtype), *scheme, working)
    for exponent in lowest, round(lowest + share * (highest - lowest)), highest:
        assert torch.equal(newton_schulz((x * 2.0**exponent).to(dtype), *scheme, working), expected)


@given(matrices(), schemes, seeds)
def test_equivariance(x, scheme, seed):
    m, n = x.shape
    p, q = orthonormal(m, m, seed), orthonormal(n, n, seed + 1)
    y = newton_schulz(x, *scheme)
    assert distance(newton_schulz(p @ x @ q, *scheme), p @ y @ q) < 1e-9
    assert distance(newton_schulz(x.T, *scheme), y.T) < 1e-9
    assert distance(newton_schulz(-x, *scheme), -y) < 1e-9


@given(matrices(), schemes, seeds, st.sampled_from([0, 1e-300, 1, 1e300, math.inf, math.nan]))
def test_a_matrix_does_not_depend_on_its_neighbours(x, scheme, seed, scale):
    batch = scale * gaussian(2, 3, *x.shape, seed=seed)
    batch[1, 0] = x
    assert distance(newton_schulz(batch, *scheme)[1, 0], newton_schulz(x, *scheme)) < 1e-9


@given(st.lists(st.integers(0, 5), min_size=2, max_size=4), st.sampled_from(DTYPES), schemes)
def test_zero_in_zero_out(shape, dtype, scheme):
    zero = torch.zeros(shape, dtype=dtype)
    assert_close(newton_schulz(zero, *scheme), zero, atol=0, rtol=0)


@given(matrices(), schemes, st.integers(1, 9))
def test_zero_rows_stay_zero_and_change_nothing(x, scheme, padding):
    y = newton_schulz(torch.nn.functional.pad(x, (0, 0, 0, padding)), *scheme)
    assert not y[len(x) :].any()
    assert distance(y[: len(x)], newton_schulz(x, *scheme)) < 1e-9


@given(matrices(full_rank=False), schemes, full_precision)
def test_rank_does_not_grow(x, scheme, dtype):
    rank = torch.linalg.matrix_rank(x, atol=1e-6)
    sigma = torch.linalg.svdvals(newton_schulz(x.to(dtype), *scheme))
    assert (sigma[:rank] > BOUNDS[scheme][1e-3][0] - 1e-4).all()
    assert (sigma[rank:] < (0.03 if dtype == torch.float32 else 1e-9)).all()  # rounding, times the gain near 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@given(x=matrices(), scheme=schemes)
def test_half_precision_input_is_worked_on_in_fp32(dtype, x, scheme):
    x = x.to(dtype)
    assert_close(newton_schulz(x, *scheme), newton_schulz(x.float(), *scheme).to(dtype), atol=0, rtol=0)


@pytest.mark.parametrize(("working", "least", "most"), [(torch.bfloat16, 3e-3, 0.1), (torch.float16, 1e-4, 0.02)])
def test_dtype_sets_the_working_precision(working, least, most):
    x = gaussian(32, 128).float()
    y = newton_schulz(x, dtype=working)
    assert y.dtype == x.dtype
    assert least < distance(y, newton_schulz(x.double())) < most


def test_autocast_does_not_lower_the_precision():
    x = gaussian(8, 16).float()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        y = newton_schulz(x)
    assert torch.equal(y, newton_schulz(x))


def test_the_input_is_left_alone():
    x = gaussian(3, 8, 4)
    newton_schulz(x)
    assert torch.equal(x, gaussian(3, 8, 4))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (torch.ones(3), {}, "matrices"),
        (torch.ones(3, 3, dtype=torch.int64), {}, "floating-point"),
        (torch.ones(3, 3), {"coefficients": "polar"}, "'polar_express' or 'classic'"),
        (torch.ones(3, 3), {"steps": 0}, "steps"),
        (torch.ones(3, 3), {"dtype": torch.int32}, "dtype"),
    ],
)
def test_bad_input_is_refused(x, options, message):
    with pytest.raises(ValueError, match=message):
        newton_schulz(x, **options)
