"""Thinking that a server has left in a reply's text, because it has no parser for it, told apart from what is said."""

import re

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


def without_thinking(text: str, keep_unclosed: bool = False) -> str:
    """What is left to say. A tag in code, in quotes or within a sentence is only text."""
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
