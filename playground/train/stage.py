"""What the training step needs from a stage."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import nn

from playground.agent.episode import Episode
from playground.config.schema import Config, StageConfig, StageName
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.train.columns import Columns
from playground.train.scoring import Scorer


@dataclass
class Work:
    """This rank's sequences for one step, the whole step's metrics, and on the first rank all its episodes."""

    sequences: list[Columns]
    metrics: dict[str, float] = field(default_factory=dict)
    episodes: list[Episode] = field(default_factory=list)


class Stage(ABC):
    name: ClassVar[StageName]

    def __init__(self, config: Config, world: World, temperature: float = 1.0) -> None:
        self.config, self.world = config, world
        self.settings: StageConfig = getattr(config, self.name)
        self.scorer = Scorer(world, config.parallel, temperature)
        self.companions = nn.ModuleDict()  # models that are checkpointed with the stage, but not trained

    @abstractmethod
    def work(self, model: Transformer, step: int) -> Work:
        """A function of the weights, the step and `state_dict` alone, which is what makes resuming exact."""

    def after_step(self, model: Transformer) -> None:  # noqa: B027
        """Called once the weights have moved."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint must keep besides tensors, in JSON's types. It is the same on every rank."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        pass
