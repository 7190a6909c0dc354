"""An endpoint's reply, read into text and tool calls, and written back in a form that any server accepts."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, field_validator

from playground.agent.chat.calls import GRANITE, HERMES, OBJECT, CallFormat, json_calls
from playground.agent.episode import ToolCall
from playground.common import limits

Message = dict[str, Any]
IN_TEXT = CallFormat(HERMES)  # how a model is asked to call tools, where the server cannot pass them on
FORMATS = (IN_TEXT, CallFormat(GRANITE), CallFormat(OBJECT))


class Function(BaseModel):
    name: str | None = None
    arguments: Any = None


class NativeCall(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str | None = None
    function: Function


class AssistantMessage(BaseModel):
    content: str = ""
    refusal: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[NativeCall] | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _as_text(cls, content: Any) -> Any:
        if isinstance(content, list):
            return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
        return content or ""


class Choice(BaseModel):
    message: AssistantMessage
    finish_reason: str | None = None


class Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None


class ChatCompletion(BaseModel):
    """The part of a chat completion that we read. The client does not check it, and servers differ."""

    choices: list[Choice] = Field(min_length=1)
    usage: Usage | None = None


@dataclass(frozen=True)
class Answer:
    said: AssistantMessage
    was_cut: bool
    usage: Usage

    @classmethod
    def read(cls, body: Any) -> "Answer":
        completion = ChatCompletion.model_validate(body)
        choice = completion.choices[0]
        return cls(choice.message, choice.finish_reason == "length", completion.usage or Usage())

    @property
    def text(self) -> str:
        return self.said.content or self.said.refusal or ""

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.said.tool_calls)

    @property
    def calls(self) -> list[ToolCall]:
        if not self.said.tool_calls:
            return calls_in(self.text)
        native = self.said.tool_calls[: limits.CALLS]
        return [ToolCall(call.function.name or "", _as_json(call.function.arguments)) for call in native]

    def as_message(self, first_turn: int) -> Message:
        """Thinking models need their reasoning back, and some a signature that came with each call."""
        message: Message = {"role": "assistant", "content": self.text}
        if self.said.reasoning_content:
            message["reasoning_content"] = self.said.reasoning_content
        for number, (native, call) in enumerate(zip(self.said.tool_calls or [], self.calls, strict=False), first_turn):
            function = {"name": call.name or "unnamed", "arguments": _an_object(call.arguments)}
            signature = native.model_dump(include={"extra_content"})
            written = {"id": native.id or f"call{number:05d}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(written | signature)
        return message


def calls_in(text: str) -> list[ToolCall]:
    """The calls that a server has left in the text, because it knows no parser for this model."""
    return json_calls(text, [form.opener for form in FORMATS])


def _as_json(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False) if arguments else ""


def _an_object(arguments: str) -> str:
    """Servers parse earlier calls again, and refuse the whole conversation over one that is not a JSON object."""
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"
