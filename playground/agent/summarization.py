"""Self-summarization: when its context fills, the agent writes itself a note, and goes on from that note alone.

With a context c that may hold L tokens, and τ = `agent.summarize_at`:

    once |c| ≥ τ·L:    note ~ π(· | c, request)        c ← (preamble, note)

The note is a turn like any other, so RL gives its tokens the episode's advantage. It has no reward of its own: a note
that loses what mattered fails the task, and becomes less likely.

`Stop` and `Truncate` are the baselines. All three serve our own model and endpoints alike, through a `ContextWindow`.
"""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from playground.agent.window import ContextWindow

Requests = Generator[Any, Any, None]  # yields a request for each turn that it needs, and is sent the reply


class Wording(NamedTuple):
    """What asks for a note, and what introduces it in the next context. `agent.note_*` overrides either."""

    request: str
    preamble: str


FULL_WORDING = Wording(
    request=(
        "Your context is nearly full. Write a short note, from which alone you will go on. "
        "State the task, and then: done, remaining, pattern, exceptions."
    ),
    preamble="Go on with your task, from your own note:\n",
)
TERSE_WORDING = Wording(request="Summarize", preamble="")  # for a model that knows only what the warm start showed it


class Overflow:
    """A value of `agent.overflow`: what happens as the context fills. Left as it is, nothing does."""

    def make_room(self, window: "ContextWindow") -> Requests:
        """Shorten the context before a turn, if that is due."""
        yield from ()

    def limit(self, window: "ContextWindow") -> int:
        """How far turns and tool output may fill the context."""
        return window.config.context

    def turn_limit(self, window: "ContextWindow") -> int:
        """Where the next turn must end."""
        return window.config.context

    def reclaimable(self, window: "ContextWindow") -> int:
        """How many tokens in view may give way to a tool's result."""
        return 0


class Summarize(Overflow):
    """Write a note, and start again from it."""

    def make_room(self, window: "ContextWindow") -> Requests:
        if self.is_due(window) and window.cap(for_note=True) is None:  # no cap forbids another turn
            window.add_user_message(window.wording.request)
            note = yield from window.take_turn(is_note=True)
            window.restart(self.prompt_after(note.text, window))

    def is_due(self, window: "ContextWindow") -> bool:
        """|c| ≥ τ·L, and there is a turn to summarize."""
        threshold = window.config.summarize_at * window.config.context
        return window.turns_in_view > 0 and window.size >= threshold

    def prompt_after(self, note: str, window: "ContextWindow") -> str:
        """All that the next context starts with. An empty note would leave the agent with no task at all."""
        return window.wording.preamble + note if note.strip() else window.episode.prompt

    def limit(self, window: "ContextWindow") -> int:
        """Half of the space above τ·L is kept for the note."""
        kept = (1 - window.config.summarize_at) / 2
        return round(window.config.context * (1 - kept))

    def turn_limit(self, window: "ContextWindow") -> int:
        """A long turn must spare the note's space. A context's first turn may have it all, as no note could help it."""
        if window.turns_in_view == 0:
            return window.config.context
        return self.limit(window) - window.shortest_result


class Stop(Overflow):
    """A baseline: the episode ends when the context is full."""


class Truncate(Overflow):
    """A baseline: keep the prompt, and as many of the last turns as fit."""

    def make_room(self, window: "ContextWindow") -> Requests:
        drop_oldest_turns(window)
        yield from ()

    def turn_limit(self, window: "ContextWindow") -> int:
        """A turn may run over, so that nothing is dropped for the sake of one that turns out short."""
        return window.config.context + window.config.max_turn_tokens

    def reclaimable(self, window: "ContextWindow") -> int:
        return window.older_turns_size


def drop_oldest_turns(window: "ContextWindow") -> None:
    """Once the context is full, forget turns down to the share `agent.truncate_to`. The last one always stays."""

    def fills(share: float) -> bool:
        return window.turns_in_view > 1 and window.next_context(for_note=False) >= share * window.limit

    if fills(1):
        window.continue_in_new_segment()
        while fills(window.config.truncate_to):
            window.drop_oldest_turn()


OVERFLOWS = {"summarize": Summarize(), "stop": Stop(), "truncate": Truncate()}
