"""Where the time of an RL step goes. Each moment is charged to one activity, so the parts add up to the step."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

ACTIVITIES = ("weights", "sampling", "tools", "grading", "teacher", "training", "other")


class Timeline:
    """A moment counts for what the trainer's thread is doing, or else for the first activity of any other thread."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._own: str | None = None
        self._threads: Counter[str] = Counter()
        self._seconds = dict.fromkeys(ACTIVITIES, 0.0)
        self._charged_until = time.perf_counter()

    @contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        """For the trainer's thread."""
        with self._charged():
            before, self._own = self._own, activity
        try:
            yield
        finally:
            with self._charged():
                self._own = before

    @contextmanager
    def meanwhile(self, activity: str) -> Iterator[None]:
        """For any other thread. It counts only while the trainer waits."""
        with self._charged():
            self._threads[activity] += 1
        try:
            yield
        finally:
            with self._charged():
                self._threads[activity] -= 1

    def take(self) -> dict[str, float]:
        """The seconds of each activity since the last call, as metrics."""
        with self._charged():
            seconds, self._seconds = self._seconds, dict.fromkeys(ACTIVITIES, 0.0)
        return {f"seconds/{activity}": value for activity, value in seconds.items()}

    @contextmanager
    def _charged(self) -> Iterator[None]:
        with self._lock:
            now = time.perf_counter()
            activity = self._own or next((name for name in ACTIVITIES if self._threads[name]), "other")
            self._seconds[activity] += now - self._charged_until
            self._charged_until = now
            yield
