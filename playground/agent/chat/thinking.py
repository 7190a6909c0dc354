"""The block in which a model thinks before it answers. It is no part of a note, a call or a final message."""

import re
from dataclasses import dataclass
from typing import Self

NAME = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
# Each pair opens and closes a thought: as in XML, in other brackets, with special tokens, or as a channel.
TAGS = (
    (rf"<{NAME}>", rf"</{NAME}>"),
    (r"\[THINK\]|◁think▷", r"\[/THINK\]|◁/think▷"),
    (rf"<\|(?:start|begin_of)_{NAME}\|>", rf"<\|end_(?:of_)?{NAME}\|>"),
    (r"<\|channel>thought", r"<channel\|>"),
    (r"<\|channel\|>analysis", r"(?:<\|end\|><\|start\|>assistant)?<\|channel\|>final<\|message\|>"),
)
OPEN, CLOSE = (f"(?:{'|'.join(tags)})" for tags in zip(*TAGS, strict=True))
QUOTED = r"```.*?```|`[^`\n]*`|\"(?:\\.|[^\"\\\n])*\""
IN_SENTENCE = rf"(?<=[\w,] |.['(])(?:{OPEN}(?:[^\n]*?{CLOSE})?|{CLOSE}(?=(?-i: [a-z])|[.,;:')]))"
PARTS = re.compile(
    rf"{QUOTED}|{IN_SENTENCE}|(?P<thought>{OPEN}.*?(?:{CLOSE}\s*|(?P<unclosed>\Z)))|(?P<unopened>{CLOSE}\s*)",
    re.DOTALL | re.IGNORECASE,
)


@dataclass(frozen=True)
class Thinking:
    """The tags of a model whose template we have. Its header tells where a thought begins, so nothing is guessed."""

    opener: str = "<think>"
    closer: str = "</think>"

    @classmethod
    def named_in(cls, text: str) -> Self:
        """The tags that a template or a vocabulary mentions, or else the usual ones."""
        for pair in TAGS:
            opener, closer = (re.search(tag, text, re.IGNORECASE) for tag in pair)
            if opener and closer:
                return cls(opener[0], closer[0])
        return cls()

    def is_open(self, header: str) -> bool:
        """Whether a turn that follows `header` begins within the block."""
        return header.rstrip().endswith(self.opener)

    def answer(self, text: str, is_open: bool = False, was_cut: bool = False) -> str:
        """What follows a turn's thinking. A model that ends its turn in a block that it did not open has answered."""
        opens = text.lstrip().startswith(self.opener)
        if not (is_open or opens or text.lstrip().startswith(self.closer)):
            return text
        _, closed, answer = text.partition(self.closer)
        return answer.lstrip() if closed or opens or was_cut else text


def without_thinking(text: str, keep_unclosed: bool = False) -> str:
    """What an endpoint's reply says, whatever tags its model thinks in.

    A tag in code, in quotes or within a sentence is only text.
    """
    said, at = "", 0
    for part in PARTS.finditer(text):
        if part["unopened"]:  # the chat template opened it
            said, at = "", part.end()
        elif part["thought"] and not (keep_unclosed and part["unclosed"] is not None):
            said, at = said + text[at : part.start()], part.end()
    return (said + text[at:]).strip() if at else text


def begins_in_thought(text: str) -> bool:
    """Whether the text closes a thought that it never opened."""
    return any(part["unopened"] for part in PARTS.finditer(text))
