"""Conversations as token ids that only ever grow, framed by the tokenizer's own chat template."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase

from playground.agent.chat.calls import GRANITE, HERMES, TERSE, CallFormat, TerseFormat, call_id
from playground.agent.chat.signatures import tool_schema
from playground.agent.chat.template import CALL_ID, NAME, SLOT, Template
from playground.agent.chat.tokenizer import CALL, SMALLEST_VOCABULARY, train_tokenizer
from playground.agent.episode import ToolCall
from playground.common.errors import InputError

MARKUP = re.compile(r"<.+>|\[[A-Z_/]+\]")


def plain_tokenizer(tokenizer: PreTrainedTokenizerBase) -> Tokenizer:
    """A copy that takes "<|end|>" for ordinary text, so that a file can never end a turn or pose as the user."""
    description = json.loads(tokenizer.backend_tokenizer.to_str())
    for token in description["added_tokens"]:  # Qwen's <tool_call> and its kin are not marked as special
        token["special"] |= bool(MARKUP.fullmatch(token["content"]))
    plain = Tokenizer.from_str(json.dumps(description | {"padding": None, "truncation": None}))
    plain.encode_special_tokens = True
    return plain


@lru_cache(2**14)
def _encode(tokenizer: Tokenizer, text: str) -> list[int]:
    """Short texts, such as calls and their results, come up again and again."""
    return tokenizer.encode(text, add_special_tokens=False).ids


class Chat:
    """Builds a conversation piece by piece, so that sampled ids are never decoded and encoded again."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        if not tokenizer.chat_template:
            raise InputError("The model's tokenizer has no chat template, which the agent needs. Add one to it.")
        self.tokenizer, self._plain = tokenizer, plain_tokenizer(tokenizer)
        self._markup = {
            token.content: i for i, token in self._plain.get_added_tokens_decoder().items() if token.special
        }
        self._splitter = re.compile(
            f"({'|'.join(map(re.escape, sorted(self._markup, key=len, reverse=True))) or '$^'})"
        )
        self._openings: dict[str, str] = {}
        try:
            self.template = template = Template(tokenizer)
            closing = self._frame(template.closing)
            self._closing = closing[next(i for i, token in enumerate(closing) if token in self._markup.values()) :]
        except (TemplateError, IndexError, ValueError, StopIteration) as error:
            needs = "user and assistant messages, and end the assistant's with a special token"
            raise InputError(f"The tokenizer's chat template must take {needs}, but it does not. {error}") from None
        self.stop = self._closing[0]
        self.header, self.header_after_tool = self._frame(template.user.header), self._frame(template.tool.header)
        unspoken = TERSE if CALL in self._markup else GRANITE if "<|tool_call|>" in self._markup else HERMES
        self.calls = CallFormat(template.call or unspoken)

    @property
    def is_terse(self) -> bool:
        """Whether this is our own format. Its models learn their tools by heart, and could not read about them."""
        return isinstance(self.calls, TerseFormat)

    def encode(self, text: str) -> list[int]:
        return list((_encode if len(text) <= 256 else _encode.__wrapped__)(self._plain, text))

    def decode(self, tokens: Sequence[int]) -> str:
        return self._plain.decode(list(tokens), skip_special_tokens=False)

    def opening(self, prompt: str, tools: Mapping[str, Callable] | None = None, system: str | None = None) -> list[int]:
        """The start of a conversation, up to the end of the user's first message."""
        schemas = [] if self.is_terse else [tool_schema(name, tool) for name, tool in (tools or {}).items()]
        if (key := repr((system, schemas))) not in self._openings:
            if schemas and not self.template.shows_tools:
                system, schemas = "\n\n".join(filter(None, [system, self.calls.describe(schemas)])), []
            elif schemas and system and not self.template.call:  # Granite explains calls only in its default prompt
                system = f"{system}\n\nTo call a tool, reply with:\n{self.calls.usage}"
            self._openings[key] = self.template.opening(system, schemas)
        return self._frame(self._openings[key], {SLOT: prompt})

    def message(self, role: str, content: list[int], call: ToolCall | None = None) -> list[int]:
        """A later message from the "user", or from the "tool" that answers `call`."""
        frame = self.template.tool if role == "tool" else self.template.user
        slots = {CALL_ID: call_id(call), NAME: call.name} if call else {}
        return self._frame(frame.before, slots) + content + self._frame(frame.after, slots)

    def closing(self, turn: Sequence[int]) -> list[int]:
        """What must follow a turn: the template's separator, and the stop token too if the turn was cut short."""
        return self._closing[1:] if turn[-1] == self.stop else self._closing

    def hinted(self, context: list[int], hint: str) -> list[int]:
        """A turn's context with a hint just before the turn's header. An empty hint changes nothing."""
        if not hint:
            return context
        header = self.header if context[len(context) - len(self.header) :] == self.header else self.header_after_tool
        return context[: len(context) - len(header)] + self.message("user", self.encode(hint)) + self.header

    def write(self, turn: str | ToolCall) -> list[int]:
        """The ids that the model would write for a message or a call."""
        if not isinstance(turn, str | ToolCall):
            raise InputError(f"A turn is a message, as text, or a tool_call(name, **arguments), not {turn!r:.60}.")
        return [*(self.encode(turn) if isinstance(turn, str) else self._frame(*self.calls.fill(turn))), self.stop]

    def read(self, turn: Sequence[int]) -> tuple[str, ToolCall | None]:
        """A turn's text, and the call in it if there is one."""
        text = self.decode(turn[:-1] if turn[-1] == self.stop else turn)
        return text, self.calls.read(text)

    def _frame(self, text: str, slots: Mapping[str, str] | None = None) -> list[int]:
        """Special tokens count in the template's own text, and never in what fills its slots."""
        ids = []
        for piece in filter(None, self._splitter.split(text)):
            if piece in self._markup:
                ids.append(self._markup[piece])
            else:
                filled = re.sub("|".join(map(re.escape, slots)), lambda slot: slots[slot[0]], piece) if slots else piece
                ids += self.encode(filled)
        return ids


def byte_chat() -> Chat:
    """For playing scripts where there is no tokenizer yet, or none that we can see."""
    return Chat(train_tokenizer([], SMALLEST_VOCABULARY))


def tool_call(tool: str, /, **arguments: Any) -> ToolCall:
    """A call, spelled as the chat template spells it."""
    return ToolCall(tool, json.dumps(arguments, ensure_ascii=False) if arguments else "")
