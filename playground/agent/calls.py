"""Writing and reading a tool call, in whichever way a model's chat template spells one."""

import json
import re

from playground.agent.episode import ToolCall
from playground.agent.template import ARGUMENTS, CALL_ID, NAME
from playground.agent.tokenizer import CALL

TOY = f"{CALL}{NAME} {ARGUMENTS}"
OBJECT = f'{{"name": "{NAME}", "arguments": {ARGUMENTS}}}'
# For templates that cannot show a call. Granite's asks for the first, and most small models have seen the second.
GRANITE, HERMES = f"<|tool_call|>[{OBJECT}]", f"<tool_call>\n{OBJECT}\n</tool_call>"


class CallFormat:
    """`example` is a call with slots for its name and arguments. Only a turn's first call is read."""

    def __init__(self, example: str) -> None:
        self.example = example
        before, _, rest = example.partition(NAME)
        self.between, _, self.after = rest.partition(ARGUMENTS)
        self.is_json = '"name"' in before
        self.opener = re.split(r"[\[{]", before)[0].strip() if self.is_json else before.strip()

    def fill(self, call: ToolCall) -> tuple[str, dict[str, str]]:
        """The text of a call, and what goes in its slots."""
        if self.example == TOY and not call.arguments:
            return f"{CALL}{NAME}", {NAME: call.name}
        return self.example, {NAME: call.name, ARGUMENTS: call.arguments or "{}"}

    def read(self, text: str) -> ToolCall | None:
        if self.example == TOY:
            call = re.search(rf"{re.escape(CALL)}\s*([^\s{{]*)\s*(.*)", text, re.DOTALL)
            return ToolCall(call[1], call[2]) if call else None
        return self._read_json(text) if self.is_json else self._read_delimited(text)

    def _read_json(self, text: str) -> ToolCall | None:
        """{"name": …, "arguments": …} after the opener. Llama has no opener, and says "parameters"."""
        opener = re.escape(self.opener) or r'^\s*(?:<\|python_tag\|>)?(?=\s*\{\s*"(?:name|type)")'
        if not (found := re.search(rf"{opener}\s*\[?\s*(.*)", text, re.DOTALL)):
            return None
        try:
            call = json.JSONDecoder().raw_decode(found[1])[0]
            arguments = call.get("arguments", call.get("parameters", {}))
            spelled = "" if arguments == {} else json.dumps(arguments, ensure_ascii=False)
            return ToolCall(str(call["name"]), spelled)
        except (ValueError, RecursionError, AttributeError, KeyError):
            name = re.search(r'"name"\s*:\s*"([^"]*)"', found[1])
            return ToolCall(name[1] if name else "", f"(unreadable) {found[1]}")

    def _read_delimited(self, text: str) -> ToolCall | None:
        """The name and the arguments, between tokens of their own, as Kimi and DeepSeek have them."""
        first, last = (re.search(r"<[^<>]+>|```|$", part.strip())[0] for part in (self.opener, self.after))  # type: ignore[index]
        between = _loosely(self.between).replace(":0", r":(?P<number>\d+)")
        pattern = rf"{_loosely(self.opener)}\s*(?P<name>[\w.-]+)\s*{between}\s*(?P<arguments>.*)"
        if not (call := re.search(pattern, text, re.DOTALL)):
            return ToolCall("", f"(unreadable) {text}") if first and first in text else None
        try:
            end = json.JSONDecoder().raw_decode(call["arguments"])[1]
        except (ValueError, RecursionError):
            end = call["arguments"].find(last) if last and last in call["arguments"] else None  # type: ignore[assignment]
        arguments, number = call["arguments"][:end].strip(), call.groupdict().get("number")
        return ToolCall(call["name"], "" if arguments == "{}" else arguments, int(number[:9]) if number else 0)


def call_id(call: ToolCall) -> str:
    return f"{CALL_ID.replace(NAME, call.name).removesuffix('0')}{call.number}"


def _loosely(text: str) -> str:
    """A pattern that matches `text` with any white space, or none, where it has some."""
    return r"\s*".join(map(re.escape, text.split()))
