"""Means over seeds, their 95% t-intervals, and the rule that turns a paired difference into a verdict."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

Values = Sequence[float | None]  # one for each seed, and None where the run failed or has no such number

ROUNDING = 1e-12
SEEDS_WITHOUT_SPREAD = 5  # so many agree on the expected side by chance once in 32 times


def estimate(values: Values) -> dict[str, Any]:
    """mean ± t(0.975, n − 1) · s / √n, over the n seeds that have a value. One seed gives no interval."""
    known = [value for value in values if value is not None]
    mean, interval = fmean(known) if known else None, None
    if mean is not None and len(known) > 1:
        half = float(stdtrit(len(known) - 1, 0.975)) * stdev(known) / math.sqrt(len(known))
        interval = [mean - half, mean + half]
    return {"values": list(values), "mean": mean, "interval": interval}


def paired(terms: Sequence[tuple[int, Values]]) -> list[float | None]:
    """A signed sum of arms within each seed, which cancels whatever luck they share."""
    rows = zip(*([None if value is None else sign * value for value in values] for sign, values in terms), strict=True)
    return [None if None in row else math.fsum(row) for row in rows]


def verdict(values: Values, expect: str) -> tuple[str, str]:
    """`supported`, `not supported` or `unclear`, and why. `expect` is `lower` or `higher`."""
    if missing := list(values).count(None):  # runs do not fail at random, so the rest may flatter an arm
        return "unclear", f"a run failed or gave no value on {missing} of {len(values)} seeds"
    if (interval := estimate(values)["interval"]) is None:
        return "unclear", "one seed gives no interval"
    low, high = interval
    if low <= ROUNDING and high >= -ROUNDING:
        return "unclear", "the interval includes 0" if high - low > ROUNDING else "there is no difference on any seed"
    if high - low <= ROUNDING and len(values) < SEEDS_WITHOUT_SPREAD:
        return "unclear", f"all {len(values)} seeds give the same difference, and so few can agree by chance"
    side = "lower" if high < 0 else "higher"
    reason = f"the whole interval is {'below' if high < 0 else 'above'} 0"
    return "supported" if side == expect else "not supported", reason
