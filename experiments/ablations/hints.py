"""Controls for the `missing_tool` writer. Each finds the same faults, and changes what is said or where."""

from collections.abc import Iterator

from playground import Episode, Hint
from playground.agent.hints import missing_tool, tools_hint
from playground.toy.solver import RETIRED_TOOL


def empty(episode: Episode) -> Iterator[Hint]:
    """The teacher is told nothing, so the KL only pulls the faulty turn towards the model that began RL."""
    for hint in missing_tool(episode):
        yield Hint(hint.turn, "", hint.better)


def wrong(episode: Episode) -> Iterator[Hint]:
    """The list of tools has the missing one in the place of `search`."""
    text = tools_hint(RETIRED_TOOL if tool == "search" else tool for tool in episode.tools)
    for hint in missing_tool(episode):
        yield Hint(hint.turn, text, hint.better)


def whole_episode(episode: Episode) -> Iterator[Hint]:
    """The true hint on every turn of an episode that has the fault, as SDPO's loss covers a whole response."""
    if faulty := {hint.turn: hint for hint in missing_tool(episode)}:
        for turn in range(len(episode.turns)):
            yield faulty.get(turn, Hint(turn, tools_hint(episode.tools)))
