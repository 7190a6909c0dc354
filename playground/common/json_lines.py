"""Reading JSON Lines that people wrote: task files, benchmarks and corpora."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from playground.common import limits
from playground.common.errors import InputError

BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


def numbered_lines(text: TextIO, path: str | Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    longest = limits.LINE_MB * limits.MB
    for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), start=1):
        if len(line) > longest:
            problem = f"this line is longer than the limit of {limits.LINE_MB} MB"
            raise InputError(f"{path}, line {number}: {problem}. Write one JSON object per line.")
        if line := line.strip().removeprefix("\ufeff"):  # joined files keep their byte-order marks
            yield number, line


def numbered_values(text: TextIO, path: str | Path, only: str | None = None) -> Iterator[tuple[int, Any]]:
    """The items of a JSON list, or values that follow one another, each with the number of its first line.

    Only one is held at a time. `only` is as in `parse_object`.
    """
    decoder = json.JSONDecoder(object_pairs_hook=partial(without_repeats, only=only))
    held = text.read(limits.MB)
    is_list = held.lstrip().startswith("[")
    held, at, number = held.replace("[", " ", is_list), 0, 1
    while True:
        start = gap.end() if (gap := BETWEEN_VALUES.match(held, at)) else at
        number += held.count("\n", at, start)
        try:
            value, at = decoder.raw_decode(held, start)
        except json.JSONDecodeError as error:
            held, at = held[start:], 0
            is_too_long = len(held) > limits.LINE_MB * limits.MB
            if not is_too_long and (more := text.read(max(len(held), limits.MB))):
                held += more
                continue
            if held.rstrip() == "]" * is_list:
                return
            number += held.count("\n", 0, error.pos - start)
            problem = f"not valid JSON ({error.msg.removesuffix(' at')})"
            problem += f", or a value over the limit of {limits.LINE_MB} MB" * is_too_long
            raise InputError(f"{path}, line {number}: {problem}. Write one object per line, or one list.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: {error}.") from None
        yield number, value
        number += held.count("\n", start, at)


def tidied(text: str) -> str:
    """JSON Lines as we would write them: with no blank line, and with a final newline."""
    return "".join(f"{line.strip()}\n" for line in text.split("\n") if line.strip())


@contextmanager
def blaming(path: str | Path, number: int) -> Iterator[None]:
    """Turns a ValueError into an InputError that names the line."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise InputError(f"{path}, line {number}: {str(error).removesuffix('.')}.") from None


def parse_object(line: str, only: str | None = None) -> dict[str, Any]:
    """ValueError unless `line` is a JSON object that can be read in only one way, or of which the key `only` can."""
    too_deep = ValueError(f"the JSON is nested too deeply: the limit is {limits.NESTING} levels. Flatten it")
    if not line.lstrip().startswith("{"):
        raise ValueError("this is not a JSON object. Write one {...} per line, with no list or comments around")
    try:
        value = json.loads(line, object_pairs_hook=partial(without_repeats, only=only))
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise ValueError(f"not valid JSON ({problem}). Write one JSON object per line") from None
    except RecursionError:
        raise too_deep from None
    if is_too_deep(value):
        raise too_deep
    return value


def without_repeats(pairs: list[tuple[str, Any]], only: str | None = None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and only in (None, key):
            raise ValueError(f"the key {key!r:.80} appears twice. Keep one")
        found[key] = value
    return found


def is_too_deep(value: dict[str, Any]) -> bool:
    level: list[Any] = [value]
    for _ in range(limits.NESTING):
        items = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        if not (level := [item for item in items if isinstance(item, dict | list)]):
            return False
    return True
