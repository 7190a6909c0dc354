"""How true an episode's notes are, field by field, against the task's script. It is logged, and never rewarded."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

from playground.agent.episode import Episode, ToolCall, Turn
from playground.config import Config
from playground.config.plugins.generators import declared_script
from playground.tasks import Task

KEY = "note_truth"  # in `Outcome.info`: for each note, {field: whether it is true}


def check_notes(episode: Episode, task: Task, config: Config | None) -> dict[str, list[dict[str, bool]]]:
    """What the notes add to `Outcome.info`. Prose cannot be checked, so one has to begin as a script's does."""
    if not (config and any(note.startswith("{") for note in episode.notes)):
        return {}
    script = declared_script(task, config)
    notes = [index for index, turn in enumerate(episode.turns) if turn.is_note]
    return {KEY: [_truth(episode.turns[i].text, episode.turns[:i], script) for i in notes]} if script else {}


def note_truth(episodes: Iterable[Episode]) -> dict[str, float]:
    """For each field, the share of the checked notes in which it is true."""
    verdicts = defaultdict(list)
    for episode in episodes:
        for note in episode.outcome.info.get(KEY, []) if episode.outcome else []:
            for field, is_true in note.items():
                verdicts[field].append(is_true)
    return {field: fmean(values) for field, values in verdicts.items()}


def _truth(note: str, earlier: Sequence[Turn], script: Any) -> dict[str, bool]:
    """A field is true if it has the right words. `done` and `remaining` may also list an exception."""
    made = [_parsed(turn.call) for turn in earlier if turn.call and not turn.fault]
    facts = {
        "done": _words([step.item for step in script.steps if _parsed(step.call) in made]),
        "remaining": _words([step.item for step in script.steps if _parsed(step.call) not in made]),
        "pattern": _words([script.pattern]),
        "exceptions": _words(script.exceptions),
    }
    stated, truth = _fields(note), {}
    for field, words in facts.items():
        is_progress = field in ("done", "remaining")
        if words or is_progress:  # leaving out an exception that the task does not have is no feat
            ignored = facts["exceptions"] if is_progress else set()
            truth[field] = field in stated and _words([stated[field]]) - ignored == words - ignored
    return truth


def _words(values: Iterable[Any]) -> set[str]:
    return {word for value in values for word in re.findall(r"\w+", str(value))}


def _parsed(call: ToolCall) -> tuple[str, dict[str, Any]]:
    return call.name, _fields(call.arguments)


def _fields(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    return {}
