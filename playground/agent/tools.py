"""Calling a tool on a policy's behalf. A tool is a plain function that returns text."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from playground.agent.episode import Fault, ToolCall
from playground.common import limits
from playground.common.json_lines import is_too_deep
from playground.config.plugins import Loaded

Tool = Callable[..., str]


class ToolError(Exception):
    """A tool cannot do what was asked. The policy reads the message and goes on."""


def finish(message: str = "") -> str:
    """End the episode with a message to the user."""
    return message


def as_method(plugin: Loaded) -> Tool:
    """A tool plug-in, ready to be bound to an environment. The policy cannot see or set the config's arguments."""

    def tool(environment: Any, /, **arguments: Any) -> str:
        return plugin.function(environment, **arguments, **plugin.arguments)

    signature = inspect.signature(plugin.function, eval_str=True)
    shown = [parameter for name, parameter in signature.parameters.items() if name not in plugin.arguments]
    vars(tool)["__signature__"], tool.__doc__ = signature.replace(parameters=shown), plugin.function.__doc__
    return tool


def call_tool(tools: Mapping[str, Tool], call: ToolCall) -> tuple[str, Fault | None]:
    """The tool's result, or an error for the policy to read and the kind of fault behind it."""
    if call.name not in tools:
        return "error: no such tool", "missing_tool"
    try:
        arguments = _read_arguments(tools[call.name], call.arguments)
    except ToolError as error:
        return f"error: {error}", "bad_arguments"
    try:
        return _fit_to_read(str(tools[call.name](**arguments))), None
    except ToolError as error:
        return f"error: {error}", "tool_error"


def _fit_to_read(result: str) -> str:
    """A tokenizer needs far more memory than its text, and fails on half a character."""
    if len(result) > limits.RESULT_CHARACTERS:
        result = f"{result[: limits.RESULT_CHARACTERS]}\n[output cut]"
    return result.encode(errors="replace").decode()


def tool_schema(name: str, tool: Tool) -> dict[str, Any]:
    """The tool as chat templates and OpenAI's API describe one, from its signature and docstring."""
    return _schema(name, getattr(tool, "__func__", tool), inspect.ismethod(tool))


@lru_cache
def _schema(name: str, function: Tool, is_method: bool) -> dict[str, Any]:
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


def _read_arguments(tool: Tool, text: str) -> dict[str, Any]:
    if len(text) > limits.CALL_CHARACTERS:
        raise ToolError(f"the arguments are longer than the limit of {limits.CALL_CHARACTERS:,} characters")
    try:
        arguments = json.loads(text.strip() or "{}")
        json.dumps(arguments, ensure_ascii=False).encode()  # "\ud800" is valid JSON, but not text
    except (ValueError, RecursionError):
        raise ToolError("the arguments are not valid JSON") from None
    if not isinstance(arguments, dict):
        raise ToolError("the arguments must be a JSON object")
    if is_too_deep(arguments):
        raise ToolError("the arguments are nested too deeply")
    signature = _signature(getattr(tool, "__func__", tool), inspect.ismethod(tool))
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise ToolError(str(error)) from None
    for name, parameter in signature.parameters.items():
        if name in arguments and parameter.annotation is not parameter.empty:
            try:
                arguments[name] = _adapter(parameter.annotation).validate_python(arguments[name])
            except ValidationError as error:
                raise ToolError(f"{name}: {error.errors()[0]['msg']}") from None
    return arguments


@lru_cache
def _signature(function: Tool, is_method: bool) -> inspect.Signature:
    """Looked up by the plain function, because each episode has its own bound methods."""
    return inspect.signature(partial(function, None) if is_method else function, eval_str=True)


@lru_cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)
