"""A scripted policy: a fixed list of calls, and the note to write wherever the context happens to fill."""

import json
from dataclasses import dataclass, field

from playground.agent.chat import Chat, tool_call
from playground.agent.episode import Reply, Request, ToolCall
from playground.agent.loop import Policy
from playground.tasks import Task


@dataclass(frozen=True)
class Step:
    """One call of a script."""

    call: ToolCall
    item: str = ""
    """The piece of work that the call completes, as a note names it."""


@dataclass
class Script:
    """A task's calls in order, with the pattern and the exceptions that its notes state."""

    steps: list[Step]
    pattern: str = ""
    exceptions: list[str] = field(default_factory=list)
    items: list[str] = field(default_factory=list, kw_only=True)
    """If given, all of these that are not done count as remaining, even the exceptions."""

    def note(self, taken: int) -> str:
        """The note that is true once `taken` steps are done."""
        done = [step.item for step in self.steps[:taken]]
        left = [item for item in self.items if item not in done] or [step.item for step in self.steps[taken:]]
        fields = {"done": done, "remaining": left, "pattern": [self.pattern], "exceptions": self.exceptions}
        return json.dumps({name: ", ".join(filter(None, items)) for name, items in fields.items()})

    def policy(self, chat: Chat) -> Policy:
        """Plays the steps, and writes a true note whenever one is asked for."""

        def reply(request: Request) -> Reply:
            taken = sum(not turn.is_note for turn in request.episode.turns)
            turn = self.note(taken) if request.wants_note else self.steps[min(taken, len(self.steps) - 1)].call
            return Reply(chat.write(turn)[: request.max_tokens])

        return reply


def solution_script(task: Task) -> Script | None:
    """The script of a task with a reference answer: read each file that it changes, write the answer, and finish."""
    if not task.solution:
        return None
    workspace, steps = task.workspace(), []
    for path, text in task.solution.items():
        if path in workspace:
            steps.append(Step(tool_call("read", path=path)))
        steps.append(Step(tool_call("write", path=path, text=text or ""), path))
    return Script([*steps, Step(tool_call("finish"))])
