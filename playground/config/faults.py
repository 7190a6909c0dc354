"""Putting pydantic's complaints about a config or a study into words."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

SHOWN_FAULTS = 20


def explain_all(error: ValidationError, explain: Callable[[ErrorDetails], str]) -> str:
    return "\n".join(map(explain, error.errors()[:SHOWN_FAULTS]))


def keys_of(annotation: Any, prefix: str = "") -> Iterator[str]:
    """Every dotted key under a model, those in optional sections and in the items of lists too."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield from list(keys_of(field.annotation, f"{prefix}{name}.")) or [prefix + name]
    for inner in get_args(annotation):
        yield from keys_of(inner, prefix)


def closest_key(key: str, known: Iterable[str]) -> str | None:
    """What was probably meant: the same name in another section, if nothing is spelt like it."""
    key, known = key.lower(), list(known)
    ending = "." + key.rpartition(".")[2]
    return next(iter(difflib.get_close_matches(key, known, n=1) or [k for k in known if k.endswith(ending)]), None)


def wrong_value(fault: ErrorDetails) -> str:
    message, given = fault["msg"], fault["input"]
    if fault["type"] == "tuple_type":
        message = "Input should be a list in brackets, such as [a,b]"
    if fault["type"] == "model_type":
        message = "Input should be `key: value` lines, indented under it"
    needs_quotes = fault["type"] in ("string_type", "path_type") and given is not None
    return f"{message}, not {given!r:.60}." + " Put it in quotes." * needs_quotes
