import pytest
import torch
from torch.testing import assert_close

from playground.muon import Muon, blocks, polar


def update(grads, **options):
    weights = [torch.nn.Parameter(torch.zeros_like(grad)) for grad in grads]
    for weight, grad in zip(weights, grads, strict=True):
        weight.grad = grad
    Muon(weights, lr=1.0, **options).step()
    return torch.cat([weight.detach().flatten() for weight in weights])


@pytest.mark.parametrize(
    ("has_bf16", "shape", "dtype", "expected"),
    [
        (True, (64, 96), torch.float32, torch.bfloat16),
        (True, (63, 96), torch.float32, torch.float32),
        (False, (64, 96), torch.float32, torch.float32),
        (True, (64, 96), torch.float64, torch.float64),
    ],
)
def test_the_default_precision_follows_the_hardware(monkeypatch, has_bf16, shape, dtype, expected):
    monkeypatch.setattr(polar, "_has_bf16", lambda _: has_bf16)
    grads = [torch.randn(shape, dtype=dtype)]
    assert torch.equal(update(grads), update(grads, ns_dtype=expected))
    exact = update(grads, ns_dtype=None)
    assert torch.equal(update(grads), exact) == (expected != torch.bfloat16)
    assert (update(grads) - exact).norm() < 0.06 * exact.norm()


def test_the_size_of_a_batch_changes_no_update(monkeypatch):
    grads = [torch.randn(shape) for shape in [(8, 12), (3, 8, 12), (12, 8)] * 3]
    together = update(grads)
    monkeypatch.setattr(blocks, "CPU_BATCH", 200)
    assert_close(update(grads), together)
