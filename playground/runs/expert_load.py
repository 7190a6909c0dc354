"""The experts' load as a line of metrics holds it. At 60 layers of 384 experts, the whole table would take 185 kB."""

from typing import Any

import numpy as np

MOST_ENTRIES, GROUPS = 2048, 8


def compacted(metrics: dict[str, Any]) -> dict[str, Any]:
    """In a large table, each layer's experts are ranked by load and cut into `GROUPS` groups, whose means are kept."""
    table = metrics.get("expert_load") or [[]]
    if len(table) * len(table[0]) <= MOST_ENTRIES or len(table[0]) <= GROUPS:
        return metrics
    ranked = np.sort(np.array(table))[:, ::-1]
    means = np.stack([group.mean(1) for group in np.array_split(ranked, GROUPS, axis=1)], axis=1)
    return metrics | {"expert_load": means.round(1).tolist(), "experts_ranked": ranked.shape[1]}
