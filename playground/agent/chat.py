"""Conversations as token ids that only ever grow, framed by the tokenizer's own chat template."""

import json
import re
from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase

from playground.agent.episode import ToolCall
from playground.agent.tokenizer import CALL
from playground.errors import InputError

SLOT = "\ue000"  # a private-use character that stands for a message's text


def plain_tokenizer(tokenizer: PreTrainedTokenizerBase) -> Tokenizer:
    """A copy that takes "<|end|>" for ordinary text, so that a file can never end a turn or pose as the user."""
    plain = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    plain.encode_special_tokens = True
    return plain


class Chat:
    """Builds a conversation piece by piece, so that sampled ids are never decoded and encoded again.

    The template is rendered once, with slots for the texts. What lies between the slots frames every later message.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        if not tokenizer.chat_template:
            raise InputError("The model's tokenizer has no chat template, which the agent needs. Add one to it.")
        self.tokenizer = tokenizer
        self._plain = plain_tokenizer(tokenizer)
        try:
            self._read_template()
        except (TemplateError, IndexError, ValueError) as error:
            needs = "user, assistant and tool messages, each with an end token"
            raise InputError(f"The tokenizer's chat template must take {needs}, but it does not: {error}.") from None

    def _read_template(self) -> None:
        before_prompt, after_prompt = self._frames("user")
        closing = self._frames("user", "assistant")[-1]
        self._opening = (self._special(before_prompt), self._special(after_prompt))
        self._closing = self._special(closing)
        self.stop = self._closing[0]
        self.header = self._special(self._frames("user", header=True)[-1].removeprefix(after_prompt))
        self._around = {}
        for role in ("user", "tool"):
            *_, before, after = self._frames("user", "assistant", role)
            self._around[role] = (self._special(before.removeprefix(closing)), self._special(after))

    def encode(self, text: str) -> list[int]:
        return self._plain.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: Sequence[int]) -> str:
        return self._plain.decode(list(tokens), skip_special_tokens=False)

    def opening(self, prompt: str) -> list[int]:
        """The start of a conversation, up to the end of the user's first message."""
        before, after = self._opening
        return before + self.encode(prompt) + after

    def message(self, role: str, content: list[int]) -> list[int]:
        """A later message from the "user" or a "tool"."""
        before, after = self._around[role]
        return before + content + after

    def closing(self, turn: Sequence[int]) -> list[int]:
        """What must follow a turn: the template's separator, and the stop token too if the turn was cut short."""
        return self._closing[1:] if turn[-1] == self.stop else self._closing

    def hinted(self, context: list[int], hint: str) -> list[int]:
        """A turn's context with a hint just before the turn's header. An empty hint changes nothing."""
        if not hint:
            return context
        return context[: len(context) - len(self.header)] + self.message("user", self.encode(hint)) + self.header

    def write(self, turn: str | ToolCall) -> list[int]:
        """The ids that the model would write for a message or a call."""
        if isinstance(turn, str):
            return [*self.encode(turn), self.stop]
        return [*self._special(CALL), *self.encode(str(turn)), self.stop]

    def read(self, turn: Sequence[int]) -> tuple[str, ToolCall | None]:
        """A turn's text, and the call in it if there is one."""
        text = self.decode(turn[:-1] if turn[-1] == self.stop else turn)
        call = re.search(rf"{re.escape(CALL)}\s*([^\s{{]*)\s*(.*)", text, re.DOTALL)
        return text, ToolCall(*call.groups()) if call else None

    def _frames(self, *roles: str, header: bool = False) -> list[str]:
        messages = [{"role": role, "content": SLOT} for role in roles]
        text = self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=header)
        return str(text).split(SLOT)

    def _special(self, text: str) -> list[int]:
        return self.tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids


def tool_call(tool: str, /, **arguments: Any) -> ToolCall:
    """A call, spelled as the chat template spells it."""
    return ToolCall(tool, json.dumps(arguments, ensure_ascii=False) if arguments else "")
