"""Lessons in following hints, which a model this small cannot do untaught.

A lesson picks a turn of a flawless demonstration and gives a hint for it, with the turn that obeys that hint.
"""

from collections.abc import Iterator
from random import Random

from playground.agent.episode import Episode, Hint, ToolCall
from playground.agent.hints import UNTESTED_HINT, lint_hint, tools_hint
from playground.toy.solver import RETIRED_TOOL, UNTESTED

SYNONYMS = {
    "list": ["show"],
    "read": ["open"],
    "search": [RETIRED_TOOL, "find", "look"],
    "edit": ["patch"],
    "write": ["make"],
    "test": ["run"],
    "lint": ["check"],
    "finish": ["stop"],
}


def draw_lesson(episode: Episode, rng: Random) -> Hint | None:
    """A hint whose `better` turn is the one to teach."""
    if (direct := list(_direct_lessons(episode))) and rng.random() < 0.3:
        return rng.choice(direct)
    lessons = list(_tool_lessons(episode, rng))
    cheapness = [1 / (1 + lesson.turn) for lesson in lessons]  # a lesson ends at its turn
    return rng.choices(lessons, cheapness)[0] if lessons else None


def _tool_lessons(episode: Episode, rng: Random) -> Iterator[Hint]:
    """The hint lists tools, each under one of its names at random, and the turn calls its tool by the listed name.

    The real list never comes up, and the retired name is the answer as often as the real one. So these lessons do not
    hold the cure for the planted call to a missing tool: the model has to read it off the hint.
    """
    for index, turn in enumerate(episode.turns):
        if turn.call and not turn.fault:
            share = rng.uniform(0, 1.25)  # of the other tools: the skill starts on short lists
            listed = [tool for tool in episode.tools if tool == turn.call.name or rng.random() < share]
            names = {tool: rng.choice([tool, *SYNONYMS.get(tool, [])]) for tool in listed}
            if list(names.values()) != episode.tools:
                yield Hint(index, tools_hint(names.values()), ToolCall(names[turn.call.name], turn.call.arguments))


def _direct_lessons(episode: Episode) -> Iterator[Hint]:
    """The style and communication lessons do show their cure: the real hint, and then the turn without the flaw."""
    for index, turn in enumerate(episode.turns):
        if turn.call and turn.call.name == "write":
            yield Hint(index, lint_hint("F401", "`os` imported but unused"), turn.call)
    if episode.final_message == UNTESTED:
        yield Hint(len(episode.turns) - 1, UNTESTED_HINT, episode.turns[-1].call)
