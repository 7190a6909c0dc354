"""An event loop on a thread of its own. Unlike a blocking read, a request on it can be given up at any moment."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import CancelledError, Future
from threading import Lock, Thread
from typing import Any, TypeVar

T = TypeVar("T")


class EventLoop:
    """Any thread may start work on it, and any may close it."""

    def __init__(self) -> None:
        self._loop, self._lock, self._is_closed = asyncio.new_event_loop(), Lock(), False
        self._thread = Thread(target=self._loop.run_forever, name="vllm", daemon=True)
        self._thread.start()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Once the loop is closed, both this and the future raise `CancelledError`."""
        with self._lock:
            if self._is_closed:
                work.close()
                raise CancelledError
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def close(self, cleanups: Iterable[Callable[[], Awaitable[None]]]) -> None:
        """Cancel all work, run the `cleanups` and end the thread."""

        async def wind_down() -> None:
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            while tasks := {task for task in tasks if task.cancel()}:  # a library may swallow the first attempt
                await asyncio.wait(tasks, timeout=0.1)
            for cleanup in cleanups:
                await cleanup()

        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                asyncio.run_coroutine_threadsafe(wind_down(), self._loop).result()
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join()
                self._loop.close()
