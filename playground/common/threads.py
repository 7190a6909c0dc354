"""Threads for work that waits on the sandbox."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Lock, Thread
from typing import Any, TypeVar

T = TypeVar("T")


@contextmanager
def thread_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """After an error or Ctrl-C it drops the queue and does not wait. Closing the grader ends the running tests."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class DaemonPool:
    """Runs jobs in order, on threads that last while there is work. Unlike an executor's, they never delay the exit."""

    def __init__(self, workers: int, name: str) -> None:
        self._spare, self._name = workers, name
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._lock = Lock()

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._jobs.append((future, job))
            if self._spare:
                self._spare -= 1
                Thread(target=self._work, name=self._name, daemon=True).start()
        return future

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self._spare += 1
                    return
                future, job = self._jobs.popleft()
            try:
                future.set_result(job())
            except BaseException as failure:
                future.set_exception(failure)
