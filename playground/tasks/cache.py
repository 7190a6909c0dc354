"""Many rollouts end in the same files, so verdicts and lint findings are remembered by content."""

import threading
from contextlib import suppress
from typing import Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")


class Cache(Generic[T]):
    """Thread-safe. Forgets the least recently used entries once their total size, in rough bytes, passes `capacity`."""

    def __init__(self, capacity: int = 32 << 20) -> None:
        self._entries: LRUCache[str, T] = LRUCache(capacity, getsizeof=lambda value: 512 + 2 * len(repr(value)))
        self._lock = threading.Lock()

    def get(self, key: str) -> T | None:
        with self._lock:
            return self._entries.get(key)

    def put(self, key: str, value: T) -> None:
        with self._lock, suppress(ValueError):  # a value that is larger than the whole cache is not kept
            self._entries[key] = value
