"""How evenly a run used its experts."""

from pathlib import Path

import numpy as np

from playground.runs.folder import RunFolder


def imbalance(folder: Path, steps: int = 20) -> float:
    """The busiest expert's load over the mean load, in the last steps, averaged over layers. 1 is even, or dense."""
    load = np.sum([line["expert_load"] for line in RunFolder(folder).read_metrics()[-steps:]], axis=0)
    return float(np.mean(load.max(1) / load.mean(1))) if load.size else 1.0
