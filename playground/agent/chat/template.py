"""A chat template, read once by rendering it around slots. What lies between the slots frames every later message."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

SLOT = "\ue000"  # a private-use character that stands for a message's text
NAME, ARGUMENTS = "slot_name", '{"slot_key": "slot_value"}'
CALL_ID = f"functions.{NAME}:0"  # Kimi's form. Other templates show no id, or take any
OPTIONS: dict[str, Any] = {"enable_thinking": False, "thinking": False}
# Some templates print today's date, which would make a run depend on its day. For them it is always 1 January 2025.
FIXED_DAY = (
    "{% macro strftime_now(form) %}{{ form.replace('%B', 'January').replace('%b', 'Jan')"
    ".replace('%m', '01').replace('%d', '01').replace('%Y', '2025') }}{% endmacro %}\n"
)

Message = dict[str, Any]
USER, ASSISTANT = {"role": "user", "content": SLOT}, {"role": "assistant", "content": SLOT}


@dataclass(frozen=True)
class Frame:
    """The text around a message's content."""

    before: str
    after: str
    header: str
    """What opens the assistant's turn after this message."""


class Template:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        _, self._between, self.closing = self.render([USER, ASSISTANT]).split(SLOT)
        self.user = self._frame([USER, ASSISTANT], USER)
        self.call, caller = self._call()
        tool = {"role": "tool", "content": SLOT, "tool_call_id": CALL_ID}
        try:
            self.tool = self._frame([USER, caller], tool)
        except (TemplateError, ValueError):  # the template has no such role, so the user reports the result
            self.tool = self.user

    def render(self, messages: Sequence[Message], header: bool = False, tools: Sequence[dict] | None = None) -> str:
        options: dict[str, Any] = OPTIONS | {"tools": list(tools) if tools else None, "add_generation_prompt": header}
        options["chat_template"] = FIXED_DAY + self.tokenizer.get_chat_template(tools=options["tools"])
        return str(self.tokenizer.apply_chat_template(list(messages), tokenize=False, **options))

    def opening(self, system: str | None, tools: Sequence[dict] | None) -> str:
        """The conversation up to the end of the user's first message, with a slot for that."""
        try:
            messages = [{"role": "system", "content": system}, USER] if system else [USER]
            text = self.render(messages, True, tools)
        except TemplateError:  # it has no system role
            text = self.render([USER | {"content": f"{system}\n\n{SLOT}"}], True, tools)
        return text.removesuffix(self.user.header)

    @property
    def shows_tools(self) -> bool:
        parameters = {"type": "object", "properties": {}}
        tool = {"type": "function", "function": {"name": NAME, "description": "", "parameters": parameters}}
        return NAME in self.opening(None, [tool])

    def _frame(self, history: list[Message], message: Message) -> Frame:
        texts = self.render([*history, message]), self.render([*history, message], header=True)
        if texts[0].count(SLOT) != sum(each["content"] == SLOT for each in [*history, message]):
            raise ValueError(f"it does not show a {message['role']} message")
        before = texts[0].split(SLOT)[-2].rpartition(self.closing)[2]
        after, with_header = (text.split(SLOT)[-1] for text in texts)
        if with_header == after and message["role"] == "user":  # the message itself ends in the assistant's header
            return Frame(before, "", after)
        if not with_header.startswith(after):  # it closes a conversation that has no more turns
            after = ""
        return Frame(before, after, with_header.removeprefix(after))

    def _call(self) -> tuple[str | None, Message]:
        """How the template spells a call, if it can, and an assistant message that makes one."""
        for arguments in ({"slot_key": "slot_value"}, ARGUMENTS):
            call = {"id": CALL_ID, "type": "function", "function": {"name": NAME, "arguments": arguments}}
            message = {"role": "assistant", "content": "", "tool_calls": [call]}
            try:
                text = self.render([USER, message]).split(SLOT)[-1]
            except (TemplateError, TypeError):
                continue
            text = (
                text.removeprefix(self._between)
                .removeprefix(self.user.after + self.user.header)
                .rpartition(self.closing)[0]
            )
            text = text.replace(ARGUMENTS.replace(" ", ""), ARGUMENTS)
            if NAME in text.partition(ARGUMENTS)[0] and ARGUMENTS in text:
                return text, message
        return None, ASSISTANT
