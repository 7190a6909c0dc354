"""pass@k, and how sure a share of tasks is."""

import math
from collections.abc import Sequence
from statistics import fmean

Z_95 = 1.959964
PRIOR_TASKS = 4  # our choice. It keeps the coverage near 95% on ten tasks, and is forgotten by a hundred
UNSEEN_TASKS = 2  # our choice. A few tasks that are always or never solved can be missed by the sample


def pass_at_k(samples: int, solved: int, k: int) -> float:
    """1 − C(n − c, k) / C(n, k): the chance that k of the n samples, of which c solve the task, hold one that does.

    It is unbiased for the task's true pass@k (Chen et al. 2021), where 1 − (1 − c/n)^k is too low.
    """
    draws = math.comb(samples, k)
    return (draws - math.comb(samples - solved, k)) / draws


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Wilson's 95% interval. Unlike the normal one, it keeps a width at 0 and at 1."""
    p, w = share, Z_95**2 / trials
    centre, half = (p + w / 2) / (1 + w), math.sqrt(w * p * (1 - p) + w**2 / 4) / (1 + w)
    return max(min(centre - half, p), 0.0), min(max(centre + half, p), 1.0)  # rounding must not leave p outside


def interval_over_tasks(values: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the mean of one value in [0, 1] for each task. Samples of a task are not more tasks.

    Values between 0 and 1 vary less than coin flips, and so count as more trials in Wilson's interval. A few tasks can
    agree by chance, so their variance is pulled towards the coin's. Each bound also allows for unseen tasks at its
    own extreme. For values of 0 and 1 this is plain Wilson.
    """
    tasks, p = len(values), fmean(values)
    if not 0 < p < 1:
        return wilson(p, tasks)
    flip, squares = p * (1 - p), math.fsum((value - p) ** 2 for value in values)
    pulled = (squares + PRIOR_TASKS * flip) / (tasks + PRIOR_TASKS)

    def bound(extreme: int) -> float:
        with_unseen = (squares + UNSEEN_TASKS * (extreme - p) ** 2) / (tasks + UNSEEN_TASKS)
        return wilson(p, tasks * flip / min(max(pulled, with_unseen), flip))[extreme]

    return bound(0), bound(1)
