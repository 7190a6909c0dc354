"""Lessons in following hints, which a model this small cannot do untaught.

A lesson picks a turn of a flawless demonstration and gives a hint for it, with the turn that obeys that hint.
"""

from collections.abc import Iterator
from random import Random

from playground.agent.episode import Episode, ToolCall
from playground.agent.hints import UNTESTED_HINT, Hint, lint_hint, tools_hint
from playground.factory.toy.solver import RETIRED_TOOL, UNTESTED

OTHER_TOOL_NAMES = [RETIRED_TOOL, "check", "find", "open"]


def draw_lesson(episode: Episode, rng: Random) -> Hint | None:
    """A hint whose `better` turn is the one to teach."""
    direct = list(_direct_lessons(episode))
    if direct and rng.random() < 0.2:  # these are quickly learned
        return rng.choice(direct)
    lessons = list(_tool_lessons(episode, rng))
    cheapness = [1 / (1 + lesson.turn) for lesson in lessons]  # a lesson ends at its turn
    return rng.choices(lessons, cheapness)[0] if lessons else None


def _tool_lessons(episode: Episode, rng: Random) -> Iterator[Hint]:
    """The hint renames the tools at random, and the turn calls its tool by the listed name.

    The retired name is the answer as often as the real one. So these lessons do not show the cure for the planted
    call to a missing tool: the model has to read it off the real list.
    """
    for index, turn in enumerate(episode.turns):
        if turn.call and turn.call.name in episode.tools:
            names = rng.sample(episode.tools + OTHER_TOOL_NAMES, len(episode.tools))
            yield Hint(
                index, tools_hint(names), ToolCall(names[episode.tools.index(turn.call.name)], turn.call.arguments)
            )


def _direct_lessons(episode: Episode) -> Iterator[Hint]:
    """The style and communication lessons do show their cure: the real hint, and then the turn without the flaw."""
    for index, turn in enumerate(episode.turns):
        if turn.call and turn.call.name == "write":
            yield Hint(index, lint_hint("F401", "`os` imported but unused"), turn.call)
    if episode.final_message == UNTESTED:
        yield Hint(len(episode.turns) - 1, UNTESTED_HINT, episode.turns[-1].call)
