"""`rl.engine=vllm(url='…')`. Each rank sends its own episodes' turns, and all ranks send the weights together."""

import asyncio
import math
import re
import secrets
import weakref
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import TypeVar

import torch

from playground.agent.engine import Engine, Sampling
from playground.agent.engines.vllm.api import Api
from playground.agent.engines.vllm.command import Needs
from playground.agent.engines.vllm.event_loop import EventLoop
from playground.agent.engines.vllm.probe import Probe, tolerance_for
from playground.agent.engines.vllm.server import Server
from playground.agent.engines.vllm.weights import SharedFolder
from playground.agent.episode import Reply
from playground.common.errors import InputError
from playground.config import Config
from playground.model.architecture import Architecture
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.parallel.sharding import empty_model

T = TypeVar("T")
URL = re.compile(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:(?P<port>\d{1,5}))?(/[\w./-]*)?", re.ASCII)


class VLLMEngine(Engine):
    """Samples from `vllm serve` servers, and keeps them on the trainer's weights.

    `url` is one address, or several with commas between them. The weights pass through `folder`, which all ranks and
    servers must see. `tolerance` is the largest gap in a log-probability that a server may have after an update.
    A request may take `timeout` seconds, and is tried again for `patience` seconds after it first fails.
    """

    def __init__(
        self,
        config: Config,
        world: World,
        url: str | Sequence[str],
        folder: str | None = None,
        tolerance: float | None = None,
        timeout: float = 600,
        patience: float = 600,
    ) -> None:
        urls = read_urls(url)
        _check_positive(timeout=timeout, patience=patience, tolerance=1 if tolerance is None else tolerance)
        self.config, self.world, self.tolerance, self.patience = config, world, tolerance, patience
        self.apis = [Api(each, timeout) for each in urls]
        self.folder = SharedFolder(folder, urls, world)
        self.servers: list[Server] = []
        self.loop = EventLoop()
        self._homes: dict[int, int] = {}  # episode -> server
        self._next_home = count(world.rank)
        self._model: Callable[[], Transformer | None] = lambda: None  # a weak reference to what was loaded last
        self._version: int | None = None

    def check(self, architecture: Architecture) -> None:
        """If other stages come first, rehearse an update with random weights, so that no fault waits for RL."""
        try:
            self._meet(architecture)
            if self.config.stages[0] != "rl":
                model = empty_model(architecture, self.world, frozen=True)
                model.init_weights(self.config.seed)
                self.load(model)
        except BaseException:
            self.close()  # the run has not begun, so it will not do that
            raise

    def load(self, model: Transformer) -> None:
        """Write the weights, have every server read them, and see that each then agrees with the trainer."""
        if model is self._model() and model.version is not None and model.version == self._version:
            return
        if not self.servers:
            self._meet(model.architecture)
        weights = self.folder.write(model, self._dtype)
        answers = self._with_each_server(lambda server: server.update(weights))
        self.folder.keep_only(weights)  # a server that is restarted needs them again

        gaps = [self.probe.gap(each, model, self.world) for each in answers]
        for api, gap in zip(self.apis, gaps, strict=True):
            if problem := self.probe.disagreement(gap):
                raise api.error(problem)
        self.metrics = {"engine_gap": max(gap.logprob for gap in gaps)}
        self._model, self._version = weakref.ref(model), model.version

    def generate(self, key: int, prompt: list[int], sampling: Sampling) -> Reply:
        """An episode stays on one server, which has its earlier turns in its prefix cache."""
        if key not in self._homes:
            self._homes[key] = next(self._next_home) % len(self.servers)
        version = self._version  # the server has these weights, or newer ones
        reply = self.loop.start(self.servers[self._homes[key]].generate(prompt, sampling)).result()
        return replace(reply, version=version)

    def release(self, key: int) -> None:
        self._homes.pop(key, None)

    def close(self) -> None:
        self.loop.close(api.http.aclose for api in self.apis)
        self.folder.remove()

    def _meet(self, architecture: Architecture) -> None:
        """See that the servers suit the run, and learn their precision."""
        world = self.world
        needs = Needs.of(self.config, architecture, world.precision, world.device.type)
        run = world.on_first(lambda: secrets.token_hex(6))
        self.probe = Probe(architecture.vocab_size, needs.length)
        self.servers = [Server(api, run, needs, self.probe, self.patience) for api in self.apis]
        dtypes = {started.dtype for started in self._with_each_server(Server.meet)}
        self._dtype = torch.bfloat16 if dtypes == {"bfloat16"} else torch.float32
        self.probe.tolerance = tolerance_for(dtypes == {"float32"} and world.precision == "fp32", self.tolerance)
        self.folder.create(run)

    def _with_each_server(self, work: Callable[[Server], Awaitable[T]]) -> list[T]:
        """The first rank does it, to all servers at once. Every rank gets the results, or the failure."""

        async def with_each() -> list[T]:
            return await asyncio.gather(*map(work, self.servers))

        return self.world.on_first(lambda: self.loop.start(with_each()).result())


def read_urls(url: object) -> list[str]:
    """The servers' addresses, from a list or from one text. An OpenAI client's `/v1` may stay on."""
    given = url if isinstance(url, list | tuple) else str(url).replace(",", " ").split()
    urls = [str(each).rstrip("/").removesuffix("/v1") for each in given]
    for each in urls or [""]:
        if not (match := URL.fullmatch(each)) or int(match["port"] or 0) >= 2**16:
            example = "vllm(url='http://localhost:8000') or vllm(url='http://a:8000,http://b:8000')"
            raise InputError(f"rl.engine: {each!r:.80} is not a server's address. Write {example}.")
    return list(dict.fromkeys(urls))


def _check_positive(**arguments: object) -> None:
    for name, value in arguments.items():
        if not (isinstance(value, int | float) and 0 < value < math.inf):
            raise InputError(f"rl.engine: vllm's {name} must be a number above 0, not {value!r:.40}.")
