"""The engine: what samples turns for many episodes at once. It takes weights and ids, and gives ids back.

`rl.engine` names a function of the model that gives an `Engine` as a context manager. Each batch of rollouts opens it
anew, with the weights of that moment.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from playground.agent.episode import Reply
from playground.config import Config
from playground.model.sampler import Sampler
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.parallel.sharding import inference


class Engine(Protocol):
    """Samples in the background of the episodes. A key stands for one episode, which has one request at a time."""

    def submit(
        self, key: int, prompt: list[int], *, max_new_tokens: int, temperature: float, stop: Sequence[int], seed: int
    ) -> None:
        """Ask for a turn after the whole `prompt`, up to and including a token in `stop`."""

    def collect(self) -> Mapping[int, Reply]:
        """Make progress, and return the turns that have ended, if any. It is called only while some are wanted."""

    def release(self, key: int) -> None:
        """The episode is over, so whatever is cached for it can go."""


class BuiltinEngine:
    """Our own sampler, in this process. A sharded forward pass is a collective, so all ranks tick together."""

    def __init__(self, sampler: Sampler, world: World) -> None:
        self.sampler, self.world = sampler, world
        self.submit, self.release = sampler.submit, sampler.release

    def collect(self) -> dict[Any, Reply]:
        self.world.any(True)  # tells the ranks in `idle_until_all_finish` that there is another tick
        return {key: Reply(done.tokens, done.logprobs, done.routes) for key, done in self.sampler.tick().items()}

    def idle_until_all_finish(self) -> None:
        """Feed a dummy token for as long as another rank is sampling."""
        while self.world.any(False):
            self.sampler.submit("idle", [0], max_new_tokens=1)
            self.sampler.tick()


@contextmanager
def builtin(model: Transformer, config: Config, world: World) -> Iterator[Engine]:
    """The default engine. It samples from the very weights that are trained, gathered once for the whole batch."""
    with world.autocast(), inference(model, keep_gathered=True):
        engine = BuiltinEngine(Sampler(model, config.parallel.micro_batch_tokens), world)
        yield engine
        engine.idle_until_all_finish()
