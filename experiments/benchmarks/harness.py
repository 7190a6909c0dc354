"""Timing us against a peer: in turns, so that both meet the same machine."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

import torch
from profiles import Profile, profile

from playground.model.layers import linear

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

Work = Callable[[], object]  # one round. If it returns a float, that is its own measure of the seconds that count


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    profile: Profile | None

    @property
    def peak_mib(self) -> float | None:
        return self.profile and self.profile.peak_mib

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def __str__(self) -> str:
        memory = "" if self.peak_mib is None else f", {self.peak_mib:.0f} MiB"
        low, high = min(self.seconds), max(self.seconds)
        scale, unit = (1, "s") if self.median >= 1 else (1000, "ms")

        def show(seconds: float) -> str:
            return f"{float(f'{scale * seconds:.3g}'):g}"

        return f"{show(self.median)} {unit} ({show(low)}–{show(high)}){memory}"


@dataclass
class Row:
    work: str
    ours: Timing
    peer: Timing
    peer_name: str
    notes: dict[str, float] = field(default_factory=dict)
    precision: torch.dtype = torch.float32
    """Of most of our matrix products."""
    profiled_rounds: float = 1
    """How many of the timed units the profiled call holds."""

    @property
    def ratio(self) -> float:
        return self.peer.median / self.ours.median

    @property
    def limit(self) -> float | None:
        """The seconds that our matrix products would take at the rate of a large one, with nothing else to do."""
        if not (self.ours.profile and self.ours.profile.flops):
            return None
        return self.ours.profile.flops / self.profiled_rounds / matmul_flops(self.precision)


def race(work: str, ours: Work, peers: Mapping[str, Work], rounds: int, short: Mapping[str, Work] = {}) -> Row:
    """The peer that counts is the fastest of its settings.

    Each side has two untimed rounds, one to warm up and one to profile. `short` holds cheaper stand-ins for those.
    """
    runners = {"ours": ours, **peers}
    untimed = runners | dict(short)
    for runner in untimed.values():
        runner()
    seconds = in_turns(runners, rounds)
    best = min(peers, key=lambda name: statistics.median(seconds[name]))
    own, peer = (Timing(seconds[name], profile(untimed[name], DEVICE, name == "ours")) for name in ("ours", best))
    return Row(work, own, peer, best)


def in_turns(runners: Mapping[str, Work], rounds: int) -> dict[str, list[float]]:
    """The seconds of each runner's rounds."""
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, runner in runners.items():
            seconds[name].append(timed(runner))
    return seconds


def now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(work: Work) -> float:
    start, own = now(), work()
    return own if isinstance(own, float) else now() - start


@cache
def matmul_flops(dtype: torch.dtype) -> float:
    """The best rate of a large matrix product here, by PyTorch's own kernel or by the one that our layers use."""
    a = torch.randn(2048, 2048, device=DEVICE, dtype=dtype)
    return 2 * 2048**3 / min(timed(work) for work in [lambda: a @ a, lambda: linear(a, a)] * 10)
