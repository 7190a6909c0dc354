"""What an episode did, read from its record alone."""

import json
from collections.abc import Iterator
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from playground.agent.episode import Episode, Turn
from playground.tasks import Task, clean_path
from playground.tasks.changes import Change

CHANGES = TypeAdapter(list[Change])


def arguments_of(turn: Turn) -> dict[str, str]:
    """The call's arguments that are text. Where they are not a JSON object, there are none."""
    with suppress(ValueError, RecursionError, AttributeError):
        given = json.loads(turn.call.arguments) if turn.call else {}
        return {name: value for name, value in given.items() if isinstance(value, str)}
    return {}


def changes_of(episode: Episode) -> list[Change]:
    """As the coding environment recorded them. Without that record, as far as the calls show them."""
    if episode.outcome and "file_changes" in episode.outcome.info:
        with suppress(ValidationError):
            changes = CHANGES.validate_python(episode.outcome.info["file_changes"])
            return [change for change in changes if 0 <= change.turn < len(episode.turns)]
    return list(_from_calls(episode))


def _from_calls(episode: Episode) -> Iterator[Change]:
    task = Task(id="unknown", prompt="", editable=["*"] if episode.family == "test_writing" else None)
    known: dict[str, str] = {}
    for index, turn in enumerate(episode.turns):
        arguments = arguments_of(turn)
        try:
            path = clean_path(arguments.get("path", ""))
        except ValueError:
            continue
        match turn.call.name if turn.call and not turn.fault else None:
            case "read":
                known[path] = turn.result or ""
            case "write":
                yield Change.of(task, index, path, known.get(path), arguments.get("text"))
                known[path] = arguments.get("text", "")
            case "edit":
                old, new = arguments.get("old", ""), arguments.get("new", "")
                before = known[path] if old in known.setdefault(path, old) else old
                known[path] = before.replace(old, new)
                yield Change.of(task, index, path, before, known[path])
