"""Which values of the `parallel` keys are possible for a model on so many ranks."""

import math
from itertools import product
from typing import NamedTuple

from playground.common.errors import InputError
from playground.config import Config
from playground.model.architecture import Architecture


class Layout(NamedTuple):
    """The sizes of the meshes: context and expert parallelism, and the shards of dense and of expert weights."""

    cp: int = 1
    ep: int = 1
    dense_shard: int = 1
    expert_shard: int = 1

    @classmethod
    def of(cls, config: Config) -> "Layout":
        """The layout that a config asks for."""
        return cls(*(getattr(config.parallel, key) for key in cls._fields))

    def __str__(self) -> str:
        return " ".join(f"parallel.{key}={value}" for key, value in self._asdict().items())

    def expert_dim(self, arch: Architecture) -> int:
        """The dimension along which a rank's experts are sharded: whole experts if they divide, and else their rows."""
        return 0 if (arch.experts // self.ep) % self.expert_shard == 0 else 1

    def problem(self, ranks: int, arch: Architecture | None) -> str | None:
        """Why this layout is impossible, if it is."""
        for key in ("cp", "dense_shard"):
            if ranks % getattr(self, key):
                return f"parallel.{key}={getattr(self, key)} does not divide the number of ranks"
        if ranks % (self.ep * self.expert_shard):
            return (
                f"parallel.ep={self.ep} × parallel.expert_shard={self.expert_shard} does not divide the number of ranks"
            )
        if arch is None or not arch.moe_layers:
            return None
        if arch.experts % self.ep:
            return f"parallel.ep={self.ep} does not divide the {arch.experts} experts"
        if self.expert_dim(arch) and math.gcd(2 * arch.expert_width, arch.hidden) % self.expert_shard:
            return f"parallel.expert_shard={self.expert_shard} divides neither a rank's experts nor their rows"
        return None


def check_layout(config: Config, ranks: int, arch: Architecture | None) -> None:
    """Refuse an impossible layout, naming the nearest possible ones. Without `arch`, only the ranks are checked."""
    layout = Layout.of(config)
    problem = layout.problem(ranks, arch)
    if problem:
        sizes = [size for size in range(1, ranks + 1) if ranks % size == 0]
        possible = (other for other in map(Layout._make, product(sizes, repeat=4)) if not other.problem(ranks, arch))
        nearest = sorted(
            possible, key=lambda other: sum(abs(math.log(a / b)) for a, b in zip(layout, other, strict=True))
        )
        listed = "".join(f"\n  {other}" for other in nearest[:3])
        launch = "\nFor more ranks, start the run with `accelerate launch`." if ranks == 1 else ""
        raise InputError(
            f"With {ranks} rank{'s' * (ranks > 1)}, {problem}. The nearest possible layouts:{listed}{launch}"
        )
    if not config.optimizer.per_expert and layout.ep * layout.expert_shard > 1:
        raise InputError("optimizer.per_expert=false needs parallel.ep=1 and parallel.expert_shard=1.")
