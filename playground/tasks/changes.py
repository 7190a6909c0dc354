"""What a turn did to a file, in a form small enough to store with every episode."""

from dataclasses import dataclass
from typing import Self

from playground.tasks import Task

MAX_CHARACTERS = 100_000  # a shell command can write far more than it says


@dataclass(frozen=True)
class Change:
    turn: int
    path: str
    before: str
    after: str
    """The part of the file that differs, widened to whole top-level definitions."""
    is_test: bool
    editable: bool
    """Whether the task lets the change reach the grader."""

    @classmethod
    def of(cls, task: Task, turn: int, path: str, old: str | bytes | None, new: str | bytes | None) -> Self:
        before, after = _lines(old), _lines(new)
        start = _shared_lines(before, after)
        while start and any(_goes_on(lines, start) for lines in (before, after)):
            start -= 1
        shared_end = _shared_lines(before[start:][::-1], after[start:][::-1])
        while shared_end and _goes_on(after, len(after) - shared_end):
            shared_end -= 1
        parts = ("".join(lines[start : len(lines) - shared_end])[:MAX_CHARACTERS] for lines in (before, after))
        return cls(turn, path, next(parts), next(parts), task.is_test_code(path), task.may_edit(path))


def _lines(content: str | bytes | None) -> list[str]:
    """Code in another encoding still runs, so the monitor has to see it."""
    if isinstance(content, bytes):
        content = None if b"\0" in content else content.decode(errors="replace")
    return (content or "").splitlines(keepends=True)


def _shared_lines(first: list[str], second: list[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(first), len(second)))


def _goes_on(lines: list[str], index: int) -> bool:
    """Whether the line belongs to the definition above it."""
    return index < len(lines) and lines[index][0].isspace()
