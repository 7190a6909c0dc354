"""The warm start: next-token prediction on demonstrations, at the turns that the policy wrote."""

from playground.agent.episode import Episode
from playground.agent.rollout import Agent
from playground.common.seeds import seed_at
from playground.data.demonstrations import Demonstrations
from playground.data.supply import TaskSupply
from playground.model.transformer import Transformer
from playground.parallel.balance import balance
from playground.train.columns import episode_sequences
from playground.train.stage import Stage, Work


class WarmStart(Stage):
    """The stage that imitates, so that RL begins with a policy that sometimes succeeds."""

    name = "warm_start"

    def __init__(self, agent: Agent, tasks: TaskSupply | None = None) -> None:
        super().__init__(agent.config, agent.world)
        self.agent = agent
        self.demonstrations = Demonstrations(agent, tasks or TaskSupply(agent.config))

    def work(self, model: Transformer, step: int) -> Work:
        indices = self.world.share(range(self.config.warm_start.episodes))
        with self.world.patiently():  # a demonstration may run tests
            episodes = [self.demonstration(seed_at(self.config.seed, self.name, step, index)) for index in indices]
        sequences = [sequence for episode in episodes for sequence in episode_sequences(episode).values()]
        return Work(balance(sequences, model, self.world))

    def demonstration(self, seed: int) -> Episode:
        return self.demonstrations.draw(seed)
