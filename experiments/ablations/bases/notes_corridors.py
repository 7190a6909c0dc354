"""One-way corridors, in which an early room shows a code that has to be said at the exit.

An agent can carry the code in its notes or, under truncation, by repeating it in its calls.
"""

from os.path import commonprefix
from pathlib import Path
from random import Random
from statistics import fmean

from playground import Episode, Outcome, Task, ToolError, load_episodes, tool_call
from playground.agent.episode import ToolCall

THINGS = ["Dust.", "Moss.", "Rubble.", "Cobwebs.", "Puddles."]
CODES = ["amber", "coral", "ivory", "jade", "lilac", "olive", "ruby", "slate"]
EXIT = "Exit."


def corridors(seed: int, difficulty: int) -> Task:
    """`difficulty` + 4 rooms. The code is in one of the first three."""
    rng = Random(seed)
    rooms, code = [*rng.choices(THINGS, k=difficulty + 3), EXIT], rng.choice(CODES)
    rooms[rng.randrange(3)] = f"The code is {code}."
    family = f"rooms_{len(rooms)}"  # so that each length gets its own scores
    return Task(id=str(seed), prompt="Find the code.", family=family, info={"rooms": rooms, "code": code})


class Corridor:
    """Once it has seen the code, the script repeats it in every `repeat`-th call. With 0 it never does."""

    def __init__(self, task: Task, repeat: int = 0) -> None:
        self.ahead, self.code, self.repeat = list(task.info["rooms"]), task.info["code"], repeat
        self.tools = {"walk": self.walk}
        self.rooms_seen_since = 0  # the code's own room is the first

    def walk(self, code: str = "") -> str:
        """Enter the next room. `code` is ignored."""
        if not self.ahead:
            raise ToolError("the corridor ends here")
        room = self.ahead.pop(0)
        self.rooms_seen_since += bool(self.rooms_seen_since) or self.code in room
        return room

    def judge(self, episode: Episode) -> Outcome:
        is_right = episode.final_message == self.code and not self.ahead
        return Outcome(is_right, {"goal": is_right})

    def demonstrate(self, rng: Random) -> str | ToolCall:
        if not self.ahead:
            return self.code
        is_due = self.repeat and self.rooms_seen_since and self.rooms_seen_since % self.repeat == 0
        return tool_call("walk", code=self.code) if is_due else tool_call("walk")

    def note(self, rng: Random) -> str:
        return (self.code if self.rooms_seen_since else "unknown") + ("" if self.ahead else f" {EXIT}")


def computed_tokens(folder: Path, rooms: int) -> float:
    """What a model with a prefix cache computes in a sampled episode: all that a turn does not share with the last."""
    return fmean(map(_computed, load_episodes(folder, "after_rl-sampled").where(family=f"rooms_{rooms}")))


def _computed(episode: Episode) -> int:
    total, cached = 0, []
    for turn in episode.turns:
        tokens = episode.context(turn) + episode.tokens(turn)
        shared = commonprefix([cached, episode.context(turn)])  # noqa: RUF071, as these are ids
        total, cached = total + len(tokens) - len(shared), tokens
    return total
