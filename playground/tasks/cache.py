"""Many rollouts end in the same files, so verdicts and lint findings are remembered by content."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")


class Cache(Generic[T]):
    """Thread-safe. Forgets the least recently used entries once their total size, in rough bytes, passes `capacity`."""

    def __init__(self, capacity: int = 32 << 20) -> None:
        self._room = capacity
        self._entries: OrderedDict[str, tuple[T, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: str, value: T) -> None:
        size = 512 + 2 * len(repr(value))
        with self._lock:
            if key not in self._entries:
                self._entries[key] = value, size
                self._room -= size
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1][1]
