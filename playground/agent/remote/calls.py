"""An endpoint's reply, read into text and tool calls, and written back in a form that any server accepts."""

import json
import re
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from playground.agent.chat.calls import GRANITE, HERMES, OBJECT, CallFormat, json_calls
from playground.agent.chat.thinking import without_thinking
from playground.agent.episode import ToolCall
from playground.common import limits

Message = dict[str, Any]
IN_TEXT = CallFormat(HERMES)  # how a model is asked to call tools, where the server cannot pass them on
FORMATS = (IN_TEXT, CallFormat(GRANITE), CallFormat(OBJECT))
# The names of fields, and the types of content, in which servers put reasoning or a signature that stands for it.
REASONING = re.compile("reasoning|think|thought|signature|encrypted|extra_content|provider_specific", re.IGNORECASE)
# Values of `finish_reason`. There are few ways to say that the model ended its turn or ran on for too long, and any
# number to say that the server broke off, so every other value means that.
ENDED = re.compile(
    r"|stop(ped|_sequence|_token|_word)?|eos(_token)?|end(_turn|_of_\w+)?|completed?|finish(ed)?|done|success|normal"
    r"|(malformed_)?(tool|function)[_-](calls?|use)|refusal"
)
CUT = re.compile(r"(max_|model_)?length|max_(\w+_)?tokens|token_limit|repetition")


class Function(BaseModel):
    name: str | None = None
    arguments: Any = None


class NativeCall(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str | None = None
    function: Function


class AssistantMessage(BaseModel):
    model_config = ConfigDict(extra="allow")

    content: str = ""
    refusal: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[NativeCall] | None = None
    parts: list[dict[str, Any]] = []
    """The content as it came, if it came in parts."""

    @model_validator(mode="before")
    @classmethod
    def _with_content_as_text(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        content, parts = fields.get("content") or "", []
        if isinstance(content, list):
            parts = [part for part in content if isinstance(part, dict)]
            content = "".join(str(part.get("text") or "") for part in parts if not _is_reasoning(part))
        return fields | {"content": content, "parts": parts}

    @property
    def text(self) -> str:
        """As it was written, with any thinking that the server has not set apart."""
        return self.content or self.refusal or ""


class Choice(BaseModel):
    message: AssistantMessage
    finish_reason: str | None = None
    error: Any = None


class Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None


class ChatCompletion(BaseModel):
    """The part of a chat completion that we read. The client does not check it, and servers differ."""

    choices: list[Choice] = Field(min_length=1)
    usage: Usage | None = None
    error: Any = None


@dataclass(frozen=True)
class Answer:
    said: AssistantMessage
    was_cut: bool
    usage: Usage
    error: Any = None
    """Why the server broke off, if it did."""
    begins_in_thought: bool = False
    """Whether the chat template is known to open a thought, which a reply that was cut may never have closed."""

    @classmethod
    def read(cls, body: Any) -> "Answer":
        completion = ChatCompletion.model_validate(body)
        choice = completion.choices[0]
        reason, error = (choice.finish_reason or "").lower(), choice.error or completion.error
        if not (error or ENDED.fullmatch(reason) or CUT.fullmatch(reason)):
            error = f"the reply was broken off, with the finish_reason {reason!r}"
        return cls(choice.message, bool(CUT.fullmatch(reason)), completion.usage or Usage(), error)

    @property
    def text(self) -> str:
        """What the model says, without its thinking."""
        return without_thinking("<think>" * (self.begins_in_thought and self.was_cut) + self.said.text)

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.calls)

    @property
    def calls(self) -> list[ToolCall]:
        if not self.said.tool_calls:  # a model may go from a thought to its call, and end the turn with no closing tag
            return calls_in(self.text if self.was_cut else without_thinking(self.said.text, keep_unclosed=True))
        native = self.said.tool_calls[: limits.CALLS]
        return [ToolCall(call.function.name or "", _as_json(call.function.arguments)) for call in native]

    def as_message(self, first_turn: int) -> Message:
        """Thinking models need their reasoning back where it came, and some a signature that came with each call."""
        content = self.said.parts if any(map(_is_reasoning, self.said.parts)) else self.said.text
        message: Message = {"role": "assistant", "content": content} | _reasoning_in(self.said)
        for number, (native, call) in enumerate(zip(self.said.tool_calls or [], self.calls, strict=False), first_turn):
            function = {"name": call.name or "unnamed", "arguments": _an_object(call.arguments)}
            written = {"id": native.id or f"call{number:05d}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(written | _reasoning_in(native))
        return message


def calls_in(text: str) -> list[ToolCall]:
    """The calls that a server has left in the text, because it knows no parser for this model."""
    return json_calls(text, [form.opener for form in FORMATS])


def _is_reasoning(part: dict[str, Any]) -> bool:
    return bool(REASONING.search(str(part.get("type"))))


def _reasoning_in(fields: BaseModel) -> Message:
    return {name: value for name, value in fields if REASONING.search(name) and value is not None}


def _as_json(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False) if arguments else ""


def _an_object(arguments: str) -> str:
    """Servers parse earlier calls again, and refuse the whole conversation over one that is not a JSON object."""
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"
