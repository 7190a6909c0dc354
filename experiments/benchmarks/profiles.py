"""Where one round's time and memory go, by PyTorch's profiler. It sees tensors, and not other processes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch

ONEDNN = "mkldnn::_linear_pointwise"  # whose arithmetic the profiler does not count
PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", ONEDNN)


@dataclass(frozen=True)
class Profile:
    peak_mib: float
    """The most that tensors grow, beyond what was held before."""
    flops: float
    shares: dict[str, float]
    """Of the host's time inside PyTorch's operations, largest first."""

    def __str__(self) -> str:
        return ", ".join(f"{name} {share:.0%}" for name, share in list(self.shares.items())[:5])


def profile(work: Callable[[], object], device: torch.device, by_operation: bool) -> Profile | None:
    """Sorting a peer's millions of calls by operation would take minutes and gigabytes."""
    if on_gpu := device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    with torch.autograd.profiler.profile(profile_memory=True, with_flops=by_operation) as recorded:
        work()
    assert recorded.kineto_results is not None
    changes = sorted((e.start_ns(), e.nbytes()) for e in recorded.kineto_results.events() if e.name() == "[memory]")
    if not changes:
        return None
    peak = torch.cuda.max_memory_allocated() - before if on_gpu else max(accumulate(size for _, size in changes))
    operations, times = recorded.key_averages(group_by_input_shape=True) if by_operation else [], Counter[str]()
    for each in operations:
        times["products" if each.key in PRODUCTS else each.key.removeprefix("aten::")] += each.self_cpu_time_total
    products = [each for each in operations if each.key in PRODUCTS]
    shares = {name: time / times.total() for name, time in times.most_common()}
    return Profile(peak / 2**20, sum(map(_flops, products)), shares)


def _flops(operation: Any) -> float:
    if operation.key != ONEDNN:
        return operation.flops
    (rows, inputs), (outputs, _) = operation.input_shapes[:2]
    return 2 * rows * inputs * outputs * operation.count
