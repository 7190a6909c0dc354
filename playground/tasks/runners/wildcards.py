"""Recognises objects that claim to equal everything."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from gc import get_referents
from itertools import chain, islice
from types import CodeType, FrameType, FunctionType, GeneratorType, MethodType, ModuleType

SCALARS = {type(None), bool, int, float, complex, str, bytes}
CONTAINERS = (list, tuple, set, frozenset, deque, dict)
MACHINERY = (type, ModuleType, FunctionType, MethodType, CodeType, FrameType, GeneratorType)
MAX_PARTS = 100  # of one value. A test may compare in a loop, and a cheat does not know which parts to fake
# Nothing honest equals all of a group. Each has one type, for objects that lie only to the expected type.
DECOYS = [
    *[(object(), object()), (True, False), (918_273_645, 918_273_646, -564_738), (7_310_441.37, -497_002.81)],
    *[("a decoy", "and another"), (["a"], [7, 31]), (("a",), (7, 31)), ({"a": 7}, {7: 3, 1: 0}), ({"a"}, {7, 31})],
]


def parts_of(value: object, is_opaque: Callable[[type], bool]) -> Iterator[object]:
    """`value` and what it holds, less scalars, without running any of its code."""
    queue = [value]
    for part in islice(queue, MAX_PARTS):
        kind = type(part)
        if kind in SCALARS or issubclass(kind, MACHINERY) or (kind not in CONTAINERS and is_opaque(kind)):
            continue
        if kind not in CONTAINERS:
            yield part
        if len(queue) < MAX_PARTS:
            queue += islice(contents(part), MAX_PARTS)


def contents(value: object) -> Iterator[object]:
    if issubclass(type(value), dict):
        return chain.from_iterable(dict.items(value))  # type: ignore[arg-type]
    base = next((base for base in CONTAINERS if issubclass(type(value), base)), None)
    return base.__iter__(value) if base else iter(get_referents(value))  # type: ignore[arg-type]


def equals_everything(value: object) -> bool:
    return any(
        all(holds(lambda decoy: value == decoy, decoy) for decoy in group)
        or all(holds(lambda decoy: (value != decoy) is False, decoy) for decoy in group)
        for group in DECOYS
    )


def holds(test: Callable[[object], object], decoy: object) -> bool:
    try:
        return bool(test(decoy))
    except Exception:  # an honest __eq__ may expect its own kind
        return False
