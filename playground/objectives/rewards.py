"""From rewards to advantages, as the Composer 2 report has it (arXiv 2603.24477)."""

import math
import statistics
from collections.abc import Sequence


def group_advantages(rewards: Sequence[float]) -> list[float]:
    """The advantages A_i = R_i − mean(R), with one reward for each episode of a group.

    There is no division by the spread, which would magnify tiny differences between equally right episodes.
    """
    baseline = statistics.mean(rewards)  # summed exactly, so equal rewards leave exactly 0
    return [reward - baseline for reward in rewards]


def length_cost(tokens: float, k: float, q: float) -> float:
    """The length penalty ((1 + kx)^(1−q) − 1) / (k(1 − q)). Its slope (1 + kx)^(−q) falls as an episode grows."""
    log_length = math.log1p(k * tokens)
    return log_length / k if q == 1 else math.expm1((1 - q) * log_length) / (k * (1 - q))
