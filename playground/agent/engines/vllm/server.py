"""One server over the length of a run, in which it may be down, slow or restarted.

A restarted server answers as if nothing had happened, from the weights that it was started with. So the first rank
labels each server once it has the run's weights, and a turn counts only if the same label stood before and after it.
The first rank also watches for a lost label, and mends it. No other rank ever changes a server.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from itertools import count
from pathlib import Path
from typing import TypeVar

from playground.agent.engine import Sampling
from playground.agent.engines.vllm.api import Api, Unavailable
from playground.agent.engines.vllm.command import Needs, Started
from playground.agent.engines.vllm.probe import Probe
from playground.agent.episode import Reply
from playground.common.errors import InputError

log = logging.getLogger(__name__)

T = TypeVar("T")
OURS = "playground"  # a label is "playground RUN claimed", and then "playground RUN ready N"
WATCH_SECONDS = 1.0
FIRST_PATIENCE = 2.0  # a server that has never answered more likely has a wrong URL than a passing fault


class Server:
    """A server as one rank sees it. All of its methods run on one event loop."""

    def __init__(self, api: Api, run: str, needs: Needs, probe: Probe, patience: float) -> None:
        self.api, self.needs, self.probe, self.patience = api, needs, probe, patience
        self._run, self._claims = f"{OURS} {run}", count(1)
        self._label = ""  # as it was last read
        self._was_claimed = False
        self._is_failing = False  # so that an outage is logged once, and not by every episode
        self._changing = asyncio.Lock()
        self._latest: tuple[Path, list[Reply]] | None = None  # the weights, and how the server answered the probe
        self._watcher: asyncio.Task[None] | None = None

    async def meet(self) -> Started:
        """How the server was started, which must suit the run."""
        try:
            return await self._retrying(self._inspect, min(self.patience, FIRST_PATIENCE))
        except InputError as error:
            raise InputError(f"{error}\n{self.needs.advice()}") from None

    async def generate(self, prompt: list[int], sampling: Sampling) -> Reply:
        """A turn that is sure to come from this run's weights."""

        async def attempt() -> Reply:
            if self._watcher and self._watcher.done():
                self._watcher.result()  # raises what kept it from mending the server
            before = self._label if self._is_ready else await self._read_label()
            if self._is_ready:
                reply = await self.api.generate(prompt, sampling, self.needs.architecture)
                if await self._read_label() == before:
                    return reply
            raise Unavailable("was restarted, and does not have the run's weights back. Look at the server's log.")

        return await self._retrying(attempt, self.patience)

    async def update(self, folder: Path) -> list[Reply]:
        """Have it serve the weights in `folder` from now on, restarts or not. Returns its answers to the probe."""

        async def attempt() -> list[Reply]:
            async with self._changing:
                await self._read_label()
                answers = await self._install(folder)
                await self._declare_ready()
                self._latest = folder, answers
                return answers

        answers = await self._retrying(attempt, self.patience)
        self._watcher = self._watcher or asyncio.create_task(self._watch())
        return answers

    async def _watch(self) -> None:
        """Mend a restart, whichever rank is waiting for the server."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            try:
                async with self._changing:
                    await self._mend()
            except Unavailable:
                continue  # whoever needs the server decides when to give up
            except InputError as error:
                log.error("%s", error)  # only other ranks may be waiting, and they cannot know why
                raise

    async def _mend(self) -> None:
        await self._read_label()
        if self._latest and not self._is_ready:
            folder, expected = self._latest  # the trainer has moved on, so the server must agree with its former self
            if problem := self.probe.changed(expected, await self._install(folder)):
                raise self.api.error(problem)
            await self._declare_ready()
            log.warning("The vLLM server at %s was restarted, and has the run's weights again.", self.api.url)

    async def _install(self, folder: Path) -> list[Reply]:
        if not self._is_ready:  # it may have other options than before, or a killed run's pause and requests
            await self._inspect()
            await self.api.set_label(f"{self._run} claimed")
        await self.api.reload(folder, keep_requests=self._is_ready)
        turns = (self.api.generate(*question, self.needs.architecture) for question in self.probe.questions)
        return await asyncio.gather(*turns)

    async def _declare_ready(self) -> None:
        """The number is new each time, so that a turn from before the mending cannot pass for one from after it."""
        await self._read_label()
        if not self._label.startswith(self._run):
            raise Unavailable("was restarted while it took the weights. Look at the server's log.")
        if not self._is_ready:
            await self.api.set_label(f"{self._run} ready {next(self._claims)}")

    async def _inspect(self) -> Started:
        info = await self.api.info()
        try:
            started = Started.read(info)
        except (LookupError, TypeError, ValueError) as error:
            raise self.api.error(f"describes itself in a way that we cannot read ({error!r}). Use vLLM 0.30.") from None
        if problem := self.needs.unmet_by(started):
            raise self.api.error(problem)
        return started

    async def _read_label(self) -> str:
        label = await self.api.label()
        if label.startswith(self._run):
            self._was_claimed = True
        elif label.startswith(OURS) and self._was_claimed:
            raise self.api.error("has been taken over by another run. Give each run and each `eval` its own servers.")
        self._label = label
        return label

    @property
    def _is_ready(self) -> bool:
        return self._label.startswith(f"{self._run} ready")

    async def _retrying(self, attempt: Callable[[], Awaitable[T]], patience: float) -> T:
        """Try until `patience` seconds have passed since the first failure."""
        give_up, pause = None, 0.05
        while True:
            try:
                result = await attempt()
            except Unavailable as failure:
                give_up = give_up or time.monotonic() + patience
                if time.monotonic() >= give_up:
                    resume = " Then give the same command again, to resume." if self._was_claimed else ""
                    raise self.api.error(f"{failure}{resume}") from None
                if self._was_claimed and not self._is_failing:
                    log.warning("The vLLM server at %s %s Trying again for %g s.", self.api.url, failure, patience)
                self._is_failing = True
                await asyncio.sleep(pause := min(2 * pause, 2.0))
            else:
                self._is_failing = False
                return result
