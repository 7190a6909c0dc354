"""Many turns: walk a corridor, then say the code that one of its first rooms showed.

There is no way back, and the walk outgrows the context, so only a note can carry the code to the end.
"""

from random import Random

from playground import Outcome, Task, ToolError, tool_call

THINGS = ["a bare floor", "an old chair", "some dust", "a broken lamp", "a cold draught"]
CODES = ["amber", "coral", "ivory", "jade", "lilac", "olive", "ruby", "slate"]


def tasks(seed):
    rng = Random(seed)
    rooms, code = [f"You see {rng.choice(THINGS)}." for _ in range(rng.randint(6, 8))], rng.choice(CODES)
    rooms[rng.randrange(2)], rooms[-1] = f"The code is {code}.", "The exit."
    return Task(id=str(seed), prompt="Find the code.", family="corridor", info={"rooms": rooms, "code": code})


class Corridor:
    def __init__(self, task, forgets=0.5):
        self.ahead, self.code, self.forgets = list(task.info["rooms"]), task.info["code"], forgets
        self.tools, self.remembered = {"walk": self.walk}, "unknown"

    def walk(self):
        """Enter the next room."""
        if not self.ahead:
            raise ToolError("the corridor ends here")
        if self.code in self.ahead[0]:
            self.remembered = self.code
        return self.ahead.pop(0)

    def judge(self, episode):
        right = episode.final_message == self.code and not self.ahead
        return Outcome(solved=right, terms={"goal": right})

    def demonstrate(self, rng):
        return tool_call("walk") if self.ahead else self.remembered

    def note(self, rng):
        if rng.random() < self.forgets:  # planted, so that RL has something to cure
            self.remembered = "unknown"
        return f"The code is {self.remembered}." + ("" if self.ahead else " The exit.")
