"""A tool's signature, as a model is shown it and as its JSON arguments are checked against it."""

import inspect
import json
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from playground.common import limits
from playground.common.json_lines import is_too_deep


def tool_schema(name: str, tool: Callable[..., Any]) -> dict[str, Any]:
    """The tool as chat templates and OpenAI's API describe one, from its signature and docstring."""
    return _schema(name, getattr(tool, "__func__", tool), inspect.ismethod(tool))


@lru_cache
def _schema(name: str, function: Callable[..., Any], is_method: bool) -> dict[str, Any]:
    named = [
        p
        for p in _signature(function, is_method).parameters.values()
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    parameters = {
        "type": "object",
        "properties": {p.name: _adapter(str if p.annotation is p.empty else p.annotation).json_schema() for p in named},
        "required": [p.name for p in named if p.default is p.empty],
    }
    description = " ".join((function.__doc__ or "").split())
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def argument_types(tool: Callable[..., Any], key: str) -> set[str | None]:
    """The JSON types that a model is told an argument may have. None stands for any."""
    shape = tool_schema("", tool)["function"]["parameters"]["properties"].get(key, {"type": "string"})
    return {option.get("type") for option in shape.get("anyOf", [shape])}


class BadArguments(Exception):
    """The text of a call does not fit the tool."""


def read_arguments(tool: Callable[..., Any], text: str) -> dict[str, Any]:
    """The keyword arguments that `text` stands for."""
    if len(text) > limits.CALL_CHARACTERS:
        raise BadArguments(f"the arguments are longer than the limit of {limits.CALL_CHARACTERS:,} characters")
    try:
        arguments = json.loads(text.strip() or "{}")
        json.dumps(arguments, ensure_ascii=False).encode()  # "\ud800" is valid JSON, but not text
    except (ValueError, RecursionError):
        raise BadArguments("the arguments are not valid JSON") from None
    if not isinstance(arguments, dict):
        raise BadArguments("the arguments must be a JSON object")
    if is_too_deep(arguments):
        raise BadArguments("the arguments are nested too deeply")
    signature = _signature(getattr(tool, "__func__", tool), inspect.ismethod(tool))
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise BadArguments(str(error)) from None
    for name, parameter in signature.parameters.items():
        if name in arguments and parameter.annotation is not parameter.empty:
            try:
                arguments[name] = _adapter(parameter.annotation).validate_python(arguments[name])
            except ValidationError as error:
                raise BadArguments(f"{name}: {error.errors()[0]['msg']}") from None
    return arguments


@lru_cache
def _signature(function: Callable[..., Any], is_method: bool) -> inspect.Signature:
    """Looked up by the plain function, because each episode has its own bound methods."""
    return inspect.signature(partial(function, None) if is_method else function, eval_str=True)


@lru_cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)
