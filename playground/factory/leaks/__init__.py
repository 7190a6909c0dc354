"""Searches a task's workspace for the code that the agent is meant to write. Content counts, never a file's name."""

from typing import NamedTuple

from playground.factory.leaks.compiled import compiled_trace
from playground.factory.leaks.source import copied_piece, missing_pieces, surviving_piece
from playground.factory.leaks.unpack import unpack
from playground.factory.reference import edits
from playground.tasks import Task
from playground.tasks.workspace import to_bytes


class Leak(NamedTuple):
    path: str
    reason: str


def find_leaks(task: Task) -> list[Leak]:
    """The workspace's files that give away part of the solution, by path. No code is run."""
    changes = edits(task)
    pieces = [piece for edit in changes for piece in missing_pieces(edit)]

    def search(path: str, content: str | bytes) -> str | None:
        if path in task.solution and isinstance(content, str):
            return surviving_piece(pieces, path, content, task.solution[path] or "")
        for wrapping, data in unpack(to_bytes(content)):
            if found := compiled_trace(changes, data) or copied_piece(pieces, data):
                return f"{found}, inside {wrapping}" if wrapping else found
        return None

    files = sorted(task.workspace().items()) if changes else []
    return [Leak(path, reason) for path, content in files if (reason := search(path, content))]
