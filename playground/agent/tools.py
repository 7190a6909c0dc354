"""Calling a tool on a policy's behalf. A tool is a plain function that returns text."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

from playground.agent.chat.signatures import BadArguments, read_arguments
from playground.agent.episode import Fault, ToolCall
from playground.common import limits
from playground.config.plugins import Loaded

Tool = Callable[..., str]
SLOTS: ContextVar[AbstractContextManager[Any]] = ContextVar("slots")
"""Set on an episode's thread, where only so many tools may run at once."""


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
    vars(tool)["__signature__"] = signature.replace(parameters=shown)
    tool.__doc__ = plugin.function.__doc__
    return tool


def call_tool(tools: Mapping[str, Tool], call: ToolCall) -> tuple[str, Fault | None]:
    """The tool's result, or an error for the policy to read and the kind of fault behind it."""
    if call.name not in tools:
        return "error: no such tool", "missing_tool"
    try:
        arguments = read_arguments(tools[call.name], call.arguments)
    except BadArguments as error:
        return f"error: {error}", "bad_arguments"
    try:
        with nullcontext() if tools[call.name] is finish else SLOTS.get(nullcontext()):
            return _fit_to_read(str(tools[call.name](**arguments))), None
    except ToolError as error:
        return f"error: {error}", "tool_error"


def _fit_to_read(result: str) -> str:
    """The result, cut and mended for a tokenizer, which needs far more memory than its text and whole characters."""
    if len(result) > limits.RESULT_CHARACTERS:
        result = f"{result[: limits.RESULT_CHARACTERS]}\n[output cut]"
    return result.encode(errors="replace").decode()
