"""One turn: write some digits in order. The warm start only shuffles them, so RL has the whole rule to find."""

from pathlib import Path
from random import Random
from statistics import fmean
from string import digits

from playground import Episode, Outcome, Task, load_episodes

LENGTH = 4


def shuffled(seed: int) -> Task:
    return Task(id=str(seed), prompt="".join(Random(seed).sample(digits, LENGTH)), family="sorting")


class Sorting:
    def __init__(self, task: Task) -> None:
        self.digits, self.tools = task.prompt, {}

    def judge(self, episode: Episode) -> Outcome:
        """The reward is the share of the places that hold the right digit."""
        answer, reply = "".join(sorted(self.digits)), episode.final_message or ""
        placed = sum(a == b for a, b in zip(answer, reply, strict=False))
        return Outcome(solved=reply == answer, terms={"placed": placed / max(LENGTH, len(reply))})

    def demonstrate(self, rng: Random) -> str:
        return "".join(rng.sample(self.digits, LENGTH))


def placed(folder: Path) -> float:
    """The mean reward of the held-out episodes after RL."""
    return fmean(episode.reward for episode in load_episodes(folder, "after_rl-sampled"))
