"""The threads of the rollouts. An episode has one to itself, and waits there for the engine and for its tools."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from threading import Event, Semaphore
from typing import Any

from playground.agent.engine import Engine, Sampling
from playground.agent.episode import Episode, Reply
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
        self._players = ThreadPoolExecutor(config.parallel.rollouts, "episode")
        self._graders = ThreadPoolExecutor(config.sandbox.workers, "grader")
        self._tool_slots = Semaphore(config.sandbox.workers)
        self._keys = count()
        self._failures: list[BaseException] = []

    def launch(self, model: Transformer, attempts: Sequence[Attempt]) -> list[Pending]:
        """Begin a batch on these weights. All ranks call it together."""
        with self._closing_on_failure():
            with self.timeline.doing("weights"):
                self.engine.load(model)
            batch = [self._players.submit(self._play, next(self._keys), attempt) for attempt in attempts]
            self.engine.serve(len(batch), self.timeline)
        return batch

    def wait(self, batch: Sequence[Pending]) -> list[Episode]:
        """The batch's episodes, once every rank has its own."""
        with self._closing_on_failure(), self.world.patiently():
            return [self._result(self._result(pending)) for pending in batch]

    def close(self) -> None:
        """Drop the episodes in play, without waiting for them. Closing the grader ends the tests that are running."""
        self.closed.set()
        for pool in (self._players, self._graders):
            pool.shutdown(wait=False, cancel_futures=True)
        self.engine.close()

    def _play(self, key: int, attempt: Attempt) -> Future[Episode]:
        def generate(prompt: list[int], sampling: Sampling) -> Reply:
            self._tool_slots.release()
            try:
                with self.timeline.meanwhile("sampling"):
                    reply = self.engine.generate(key, prompt, sampling)
            finally:
                self._tool_slots.acquire()
            self._raise_if_closed()
            return reply

        with self._closing_on_failure(), self.timeline.meanwhile("tools"):
            with self._tool_slots:
                self._raise_if_closed()
                grade = attempt(generate)
            self.engine.release(key)
            return self._graders.submit(self._grade, grade)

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
            self._failures.append(failure)
            self.close()
            first = self._failures[0]
            raise first from first.__cause__
