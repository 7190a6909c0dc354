"""Episodes that wait in a tool. Whatever the model samples is read as a call to it."""

from playground import Outcome, Task
from playground.agent.episode import ToolCall

SMALL = ("model.hidden=32", "model.layers=2", "agent.max_turn_tokens=3", "agent.max_turns=3", "feedback.weight=0")


def always_waits(*_):
    """In place of `Chat.read`."""
    return "wait", ToolCall("wait")


def tasks(count):
    return [Task(id=str(number), prompt="go " * (number + 1)) for number in range(count)]


def waiting(wait, grade=lambda number: None):
    """An environment whose tool calls `wait(task's number, calls so far)`, and whose judge calls `grade`."""

    class Waiting:
        def __init__(self, task):
            self.number, self.calls, self.tools = int(task.id), 0, {"wait": self.wait}

        def wait(self) -> str:
            wait(self.number, self.calls)
            self.calls += 1
            return "ok " * (self.number % 3)

        def judge(self, episode):
            grade(self.number)
            return Outcome(False, {"goal": sum(episode.segments[0].tokens) % 2})

    return Waiting
