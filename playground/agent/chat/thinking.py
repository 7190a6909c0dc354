"""The block in which a model thinks before it answers. It is no part of a note, a call or a final message."""

import re
from dataclasses import dataclass
from typing import Self

OPENER = re.compile(r"[<\[◁](?:\w+:)?(?:think|thinking|thought)[>\]▷]", re.IGNORECASE)


@dataclass(frozen=True)
class Thinking:
    """A pair of tags, such as <think> and </think>."""

    opener: str = "<think>"

    @classmethod
    def named_in(cls, text: str) -> Self:
        """The tags that a template or a vocabulary mentions, or else the usual ones."""
        return cls(found[0]) if (found := OPENER.search(text)) else cls()

    @property
    def closer(self) -> str:
        return f"{self.opener[0]}/{self.opener[1:]}"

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
