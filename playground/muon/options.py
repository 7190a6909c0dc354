"""Checks on a parameter group's options, so that a bad one is refused when it is added and not at the first step."""

import difflib
import math
from collections.abc import Callable
from typing import Any

from playground.muon.blocks import block_shape
from playground.muon.polar import WORKING_DTYPES, quintics

Group = dict[str, Any]

RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "algorithm": ("'muon' or 'adamw'", lambda name: name in ("muon", "adamw")),
    **dict.fromkeys(("lr", "weight_decay", "eps"), ("finite and at least 0", lambda x: 0 <= x < math.inf)),
    "momentum": ("in [0, 1)", lambda x: 0 <= x < 1),
    "betas": ("two numbers in [0, 1)", lambda xs: len(xs) == 2 and all(0 <= x < 1 for x in xs)),
    "row_blocks": ("a whole number of at least 1", lambda n: isinstance(n, int) and n >= 1),
    "ns_dtype": (f"'auto', None or one of {WORKING_DTYPES}", lambda x: x in ("auto", None, *WORKING_DTYPES)),
}


def takes_muon(p: Any, group: Group) -> bool:
    """Whether Muon updates this parameter. If not, AdamW does."""
    return group["algorithm"] == "muon" and p.ndim >= 2


def check_group(group: Group, known: list[str]) -> None:
    """Raise a ValueError that names the first bad option."""
    for key in group.keys() - known:  # schedulers and loggers keep keys here too, so only near misses are refused
        close = difflib.get_close_matches(key, known, n=1, cutoff=0.85)
        if close:
            raise ValueError(f"unknown parameter group key {key!r}: did you mean {close[0]!r}?")

    for key, (expected, holds) in RULES.items():
        try:
            valid = holds(group[key])
        except TypeError:  # such as the string "1e-3"
            valid = False
        if not valid:
            raise ValueError(f"{key} must be {expected}, not {group[key]!r}")

    quintics(group["coefficients"], group["steps"])
    for p in group["params"]:
        if p.is_complex():
            raise ValueError(f"Muon needs real parameters, not {p.dtype}")
        if takes_muon(p, group):
            block_shape(p.shape, group["row_blocks"], group["flatten"])
