"""The threads of the rollouts. An episode has one to itself, and waits there for the engine and for its tools."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from functools import partial
from itertools import count
from threading import Event, Semaphore
from typing import Any

from playground.agent.engine import Engine, Sampling
from playground.agent.episode import Episode, Reply
from playground.agent.tools import SLOTS
from playground.common.threads import DaemonPool
from playground.common.timeline import Timeline
from playground.config import Config
from playground.config.plugins import load
from playground.model.transformer import Transformer
from playground.parallel import World

Generate = Callable[[list[int], Sampling], Reply]
Grade = Callable[[], Episode]
Attempt = Callable[[Generate], Grade]
"""Plays an episode with the turns that it is given, and returns the work of grading it."""
Pending = Future[Future[Episode]]
"""An episode that is first played, and then graded."""


class Slots:
    """Lets so many threads in at once, and none once `closed` is set."""

    def __init__(self, count: int, closed: Event) -> None:
        self._free, self._closed = Semaphore(count), closed

    def __enter__(self) -> None:
        self._free.acquire()
        if self._closed.is_set():
            self._free.release()
            raise CancelledError

    def __exit__(self, *_: object) -> None:
        self._free.release()


class Dispatcher:
    """Plays `parallel.rollouts` episodes at once, the oldest first. `sandbox.workers` may be in tools, as many graded.

    The first failure, on any thread, closes it: the other episodes are dropped, and that failure is raised.
    """

    def __init__(self, config: Config, world: World, timeline: Timeline) -> None:
        self.world, self.timeline = world, timeline
        plugin = load(config, "rl.engine")
        self.engine: Engine = plugin(world=world)
        if not isinstance(self.engine, Engine):
            raise plugin.error(f"gave {self.engine!r:.60}, which is no subclass of playground.agent.engine.Engine")
        self.closed = Event()
        self._players = DaemonPool(config.parallel.rollouts, "episode")
        self._graders = DaemonPool(config.sandbox.workers, "grader")
        self._slots = Slots(config.sandbox.workers, self.closed)
        self._keys = count()
        self._failures: list[BaseException] = []

    def launch(self, model: Transformer, attempts: Sequence[Attempt]) -> list[Pending]:
        """Begin a batch on these weights. All ranks call it together."""
        with self._closing_on_failure():
            with self.timeline.doing("weights"):
                self.engine.load(model)
            batch = [self._players.submit(partial(self._play, next(self._keys), attempt)) for attempt in attempts]
            self.engine.serve(len(batch), self.timeline)
        return batch

    def wait(self, batch: Sequence[Pending]) -> list[Episode]:
        """The batch's episodes, once every rank has its own."""
        with self._closing_on_failure(), self.world.patiently():
            return [self._result(self._result(pending)) for pending in batch]

    def close(self) -> None:
        """Drop the episodes in play, without waiting for them. Closing the grader ends the tests that are running."""
        self.closed.set()
        self.engine.close()

    def _play(self, key: int, attempt: Attempt) -> Future[Episode]:
        def generate(prompt: list[int], sampling: Sampling) -> Reply:
            self._raise_if_closed()
            with self.timeline.meanwhile("sampling"):
                reply = self.engine.generate(key, prompt, sampling)
            self._raise_if_closed()
            return reply

        SLOTS.set(self._slots)
        with self._closing_on_failure(), self.timeline.meanwhile("tools"):
            grade = attempt(generate)
            self.engine.release(key)
            return self._graders.submit(partial(self._grade, grade))

    def _grade(self, grade: Grade) -> Episode:
        with self._closing_on_failure(), self.timeline.meanwhile("grading"):
            return grade()

    def _result(self, future: Future[Any]) -> Any:
        """As `future.result()`, but a failure elsewhere does not have to wait for it."""
        done = Event()
        future.add_done_callback(lambda _: done.set())
        while not done.wait(0.1):
            self._raise_if_closed()
        return future.result()

    def _raise_if_closed(self) -> None:
        if self.closed.is_set():
            raise CancelledError

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            self._raise_if_closed()
            yield
        except BaseException as failure:
            if not self.closed.is_set() or not self._failures:
                self._failures.append(failure)
                self.close()
            first = self._failures[0]
            raise first from first.__cause__


class DispatcherHolder:
    """Opens a dispatcher on first use, and a new one after `close`."""

    def __init__(self, config: Config, world: World) -> None:
        self.timeline = Timeline()
        self._open = partial(Dispatcher, config, world, self.timeline)
        self._current: Dispatcher | None = None

    def get(self) -> Dispatcher:
        self._current = self._current or self._open()
        return self._current

    def close(self) -> None:
        current, self._current = self._current, None
        if current:
            current.close()
