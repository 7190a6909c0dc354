"""Timing us against a peer: in turns, so that both meet the same machine."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

Work = Callable[[], object]  # one round. If it returns a float, that is its own measure of the seconds that count


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    peak_mib: float | None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def __str__(self) -> str:
        memory = "" if self.peak_mib is None else f", {self.peak_mib:.0f} MiB"
        low, high = min(self.seconds), max(self.seconds)
        scale, unit = (1, "s") if self.median >= 1 else (1000, "ms")
        return f"{scale * self.median:.3g} {unit} ({scale * low:.3g}–{scale * high:.3g}){memory}"


@dataclass(frozen=True)
class Row:
    work: str
    target: float
    ours: Timing
    peer: Timing
    peer_name: str
    notes: dict[str, float] = field(default_factory=dict)

    @property
    def ratio(self) -> float:
        return self.peer.median / self.ours.median


def race(work: str, target: float, ours: Work, peers: Mapping[str, Work], rounds: int, warm: bool = True) -> Row:
    """The peer that counts is the fastest of its settings. `warm` adds untimed rounds, one first and one for memory."""
    runners = {"ours": ours, **peers}
    for runner in runners.values() if warm else []:
        runner()
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, runner in runners.items():
            seconds[name].append(timed(runner))
    best = min(peers, key=lambda name: statistics.median(seconds[name]))
    timings = (Timing(seconds[name], peak_mib(runners[name]) if warm else None) for name in ("ours", best))
    return Row(work, target, next(timings), next(timings), best)


def now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(work: Work) -> float:
    start, own = now(), work()
    return own if isinstance(own, float) else now() - start


def peak_mib(work: Work) -> float | None:
    """The most that tensors grow during one round, beyond what was held before it."""
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before, _ = torch.cuda.memory_allocated(), work()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    assert profile.kineto_results is not None
    changes = sorted((e.start_ns(), e.nbytes()) for e in profile.kineto_results.events() if e.name() == "[memory]")
    return max(accumulate(size for _, size in changes)) / 2**20 if changes else None


def matmul_flops() -> float:
    """The rate of a large fp32 matrix product here: no row can compute faster."""
    a = torch.randn(2048, 2048, device=DEVICE)
    return 2 * 2048**3 / min(timed(lambda: a @ a) for _ in range(5))
