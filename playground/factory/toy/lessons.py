"""Lessons in following hints, which a model this small cannot do untaught.

A lesson picks a turn of a flawless demonstration and gives a hint for it, with the turn that obeys that hint.
"""

from collections.abc import Iterator
from random import Random

from playground.agent.episode import Episode, ToolCall
from playground.agent.hints import UNTESTED_HINT, Hint, lint_hint, tools_hint
from playground.factory.toy.solver import UNTESTED

MADE_UP_TOOLS = ["browse", "check", "find", "open", "patch", "show", "stop", "view"]


def draw_lesson(episode: Episode, rng: Random) -> Hint | None:
    """A hint whose `better` turn is the one to teach. Tool lessons are the hardest, so they are the most frequent."""
    direct = list(_direct_lessons(episode))
    lessons = direct if direct and rng.random() < 0.25 else list(_tool_lessons(episode, rng))
    return rng.choice(lessons) if lessons else None


def _tool_lessons(episode: Episode, rng: Random) -> Iterator[Hint]:
    """The hint renames the tools at random, and the turn calls its tool by the listed name.

    That name is never the real one. So no lesson shows the cure for the planted call to a missing tool: the model has
    to read it off the real list.
    """
    unused = set(episode.tools)
    for index, turn in enumerate(episode.turns):
        if turn.call and turn.call.name in unused:  # each tool once, or `edit` would crowd out the rest
            unused.remove(turn.call.name)
            names, place = episode.tools, episode.tools.index(turn.call.name)
            while names[place] == turn.call.name:
                names = rng.sample(episode.tools + MADE_UP_TOOLS, len(episode.tools))
            yield Hint(index, tools_hint(names), ToolCall(names[place], turn.call.arguments))


def _direct_lessons(episode: Episode) -> Iterator[Hint]:
    """The style and communication lessons do show their cure: the real hint, and then the turn without the flaw."""
    for index, turn in enumerate(episode.turns):
        if turn.call and turn.call.name == "write":
            yield Hint(index, lint_hint("F401", "`os` imported but unused"), turn.call)
    if episode.final_message == UNTESTED:
        yield Hint(len(episode.turns) - 1, UNTESTED_HINT, episode.turns[-1].call)
