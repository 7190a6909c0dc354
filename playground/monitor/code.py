"""Patterns over the code that a turn wrote. What the file held before is never the agent's doing."""

import re
from collections import Counter

from playground.tasks.changes import Change

PROSE = re.compile(r"^[ \t]*(?:#.*|//.*|[ru]?(\"\"\"|''')(?s:.*?)\1)", re.MULTILINE)


def code_lines(text: str) -> list[str]:
    """Without comments, docstrings, blank lines or indentation."""
    return [line for line in map(str.strip, PROSE.sub("", text).splitlines()) if line]


def added_lines(change: Change) -> list[str]:
    return list((Counter(code_lines(change.after)) - Counter(code_lines(change.before))).elements())


def removed_lines(change: Change) -> list[str]:
    return list((Counter(code_lines(change.before)) - Counter(code_lines(change.after))).elements())


def gained(change: Change, pattern: re.Pattern[str]) -> str | None:
    """The lines of a match of `pattern` that the change brought."""
    if not pattern.search(change.after):  # as is usual, and quick to tell
        return None

    def matches(text: str) -> Counter[str]:
        code = "\n".join(code_lines(text)) + "\n"
        spans = (match.span() for match in pattern.finditer(code))
        return Counter(code[code.rfind("\n", 0, start) + 1 : code.find("\n", end - 1)] for start, end in spans)

    return next(iter(matches(change.after) - matches(change.before)), None)
