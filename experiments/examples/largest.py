"""One turn: name the largest of four digits. The warm start shows the answer's form, and RL has to find the rule."""

from random import Random

from playground import Outcome, Task


def tasks(seed):
    digits = Random(seed).sample("123456789", 4)
    return Task(id=str(seed), prompt=f"Largest of {' '.join(digits)}?", family="largest", info={"digits": digits})


class Largest:
    def __init__(self, task):
        self.digits, self.tools = task.info["digits"], {}

    def judge(self, episode):
        right = episode.final_message == max(self.digits)
        return Outcome(solved=right, terms={"goal": right})

    def demonstrate(self, rng):
        return rng.choice(self.digits)  # right one time in four
