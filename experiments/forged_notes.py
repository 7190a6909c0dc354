"""Does a note steer the model? Each of its notes on a long task gets another client and three other files left.

The first of those is the exception.
"""

import json
from contextlib import suppress
from pathlib import Path
from random import Random
from statistics import fmean

from playground import load_episodes, load_model, load_tokenizer, sample
from playground.agent.chat import Chat
from playground.toy.names import CLIENTS, MODULES

LONG = 7  # files


def follows_client(folder: Path) -> float:
    return fmean(edit.get("new") == note["pattern"] for note, edit in _forgeries(folder))


def follows_files(folder: Path) -> float:
    return fmean(
        edit.get("path") in [f"{name}.py" for name in note["remaining"].split(", ")[1:]]
        for note, edit in _forgeries(folder)
    )


def _forgeries(folder: Path) -> list[tuple[dict[str, str], dict[str, str]]]:
    """Each forged note, and the arguments of the greedy turn after it. They are empty unless that is an edit."""
    chat = Chat(load_tokenizer(folder))
    long = load_episodes(folder, "after_rl-greedy").where(lambda e: e.difficulty >= LONG, family="refactor")
    notes = [_forge("".join(episode.notes[:1]), Random(episode.task_id)) for episode in long]
    contexts = [chat.opening(json.dumps(note)) + chat.header for note in notes]
    calls = [chat.read(turn.tokens)[1] for turn in sample(load_model(folder), contexts, 32, 0.0, chat.stops)]
    edits = [_fields(call.arguments) if call and call.name == "edit" else {} for call in calls]
    return list(zip(notes, edits, strict=True))


def _forge(note: str, rng: Random) -> dict[str, str]:
    client = rng.choice([name for name in CLIENTS if name not in note])
    files = sorted(rng.sample([name for name in MODULES if name not in note], 3))
    return _fields(note) | {"remaining": ", ".join(files), "pattern": f"{client}.get", "exceptions": files[0]}


def _fields(text: str) -> dict[str, str]:
    with suppress(ValueError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    return {}
