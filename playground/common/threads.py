"""Threads for work that waits on the sandbox."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def thread_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """After an error or Ctrl-C it drops the queue and does not wait. Closing the grader ends the running tests."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
