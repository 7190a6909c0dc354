"""Episode files: JSON Lines, one episode a line, as `eval --episodes` and a run's `rollouts/` have them."""

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from playground.agent.episode import Episode
from playground.common.errors import InputError
from playground.common.files import json_line, open_text, write_text
from playground.common.json_lines import numbered_lines

EPISODE = TypeAdapter(Episode)


def save_episodes(episodes: Iterable[Episode], path: Path) -> None:
    write_text(path, "".join(json_line(EPISODE.dump_python(episode)) for episode in episodes))


def read_episodes(path: Path) -> list[Episode]:
    return list(episodes_by_line(path).values())


def episodes_by_line(path: Path) -> dict[int, Episode]:
    with open_text(path, "episode file") as text:
        return {number: _parse(line, f"{path}, line {number}") for number, line in numbered_lines(text, path)}


def _parse(line: str, place: str) -> Episode:
    try:
        return EPISODE.validate_python(json.loads(line))
    except ValidationError as error:
        fault = error.errors()[0]
        problem = ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
    except (ValueError, RecursionError):
        problem = "not valid JSON"
    cure = "Restore the file if it is damaged, or write one with `eval --episodes`"
    raise InputError(f"{place}: this is not an episode ({problem}). {cure}.")
