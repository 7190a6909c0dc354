"""The migration's tools, its judge, and the script that the warm start imitates.

A tiny model cannot go far beyond the lengths that it was shown. So a search shows one match and a note has a fixed
size, and a context in the middle of 47 files looks like one in the middle of 6.
"""

import json
from collections.abc import Mapping
from random import Random

from playground import Episode, Outcome, Task, tool_call
from playground.agent.coding import CodingEnvironment
from playground.agent.episode import ToolCall
from playground.agent.tools import Tool
from playground.tasks import Grader

OLD_CALL = "net.fetch"


class Migration(CodingEnvironment):
    def __init__(self, task: Task, grader: Grader) -> None:
        super().__init__(task, grader)
        self.pattern, self.streaming = f"{task.info['client']}.get", task.info["streaming"]
        # What the script knows: the last file that it has dealt with, and the match that it has just been shown.
        self.done, self.shown = "", ""

    @property
    def tools(self) -> Mapping[str, Tool]:
        return {"search": self.next_match, "read": self.read, "edit": self.edit}

    def next_match(self, text: str, after: str = "") -> str:
        """Show the first line that contains `text`, among the files whose names sort after `after`."""
        for path in sorted(path for path in self.files if path > after):
            for line in self.read(path).splitlines():
                if text in line:
                    return f"{path}: {line.strip()}"
        return "no matches"

    def judge(self, episode: Episode) -> Outcome:
        verdict = self.grader.grade(self.task, self.files)
        intact = all(self.files[path] == self.original[path] for path in self.task.info["exceptions"])
        terms = {"tests": verdict.share_passed, "goal": verdict.solved and episode.finished}
        return Outcome(verdict.solved, terms, {"exceptions_intact": intact})

    def demonstrate(self, rng: Random) -> ToolCall:
        if self.shown == "no matches":
            return tool_call("finish")
        path, _, line = self.shown.partition(": ")
        self.done, self.shown = path or self.done, ""
        if line and f"({self.streaming}=" not in line:
            return tool_call("edit", path=path, old="fetch", new=self.pattern)
        self.shown = self.next_match(OLD_CALL, self.done)
        return tool_call("search", text=OLD_CALL, after=self.done)

    def note(self, rng: Random) -> str:
        self.shown = ""  # it is about to leave the context
        fields = {"done": self.done, "remaining": "later files", "pattern": self.pattern, "exceptions": self.streaming}
        return json.dumps(fields)
