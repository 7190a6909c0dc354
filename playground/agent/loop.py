"""The agent loop. An episode yields a request and receives a turn; it never calls a model itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from playground.agent.chat import Chat
from playground.agent.episode import Ending, Episode, Fault, Outcome, Segment, ToolCall, Turn
from playground.agent.tools import Tool, call_tool, finish
from playground.config.schema import AgentConfig
from playground.tasks import Task

NOTE_REQUEST = "Summarize"  # a toy has been taught what that means, and other models are told
FULL_NOTE_REQUEST = (
    "Your context is nearly full. Write a short note, from which alone you will go on. "
    "State the task, and then: done, remaining, pattern, exceptions."
)
NOTE_PREAMBLE = "Go on with your task, from your own note:\n"
CUT_MARK = " [cut]"


class Environment(Protocol):
    """Serves one episode: it supplies the tools and judges the result.

    For the warm start it may also have `demonstrate(rng)`, which returns a script's next turn, and `note(rng)`.
    """

    @property
    def tools(self) -> Mapping[str, Tool]: ...

    def judge(self, episode: Episode) -> Outcome: ...


@dataclass(frozen=True)
class Request:
    episode: Episode
    """The record so far, for scripts. A model sees `context` alone."""
    context: list[int]
    max_tokens: int
    wants_note: bool


@dataclass(frozen=True)
class Reply:
    tokens: list[int]
    logprobs: list[float] | None = None
    routes: Any = None


Loop = Generator[Request, Reply, Episode]
Policy = Callable[[Request], Reply]
Watch = Callable[[Episode, Environment], None]
"""Called as an episode begins, and whenever it has gained a turn or a result."""
Asked = TypeVar("Asked")
Answered = TypeVar("Answered")


class Ended(Exception):
    """Raised in place of a turn that cannot be had."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


def play(loop: Generator[Asked, Answered, Episode], policy: Callable[[Asked], Answered]) -> Episode:
    """Run one episode to its end, with a policy that answers at once."""
    try:
        request = next(loop)
        while True:
            request = loop.send(policy(request))
    except StopIteration as stop:
        return stop.value


def agent_loop(
    task: Task,
    environment: Environment,
    chat: Chat,
    config: AgentConfig,
    more_tools: Mapping[str, Tool] | None = None,
    watch: Watch | None = None,
) -> Loop:
    """An episode for a policy that reads and writes token ids."""
    episode, tools = begin(task, environment, more_tools)
    return (yield from take_turns(Window(episode, chat, config, tools), environment, watch))


def begin(
    task: Task, environment: Environment, more_tools: Mapping[str, Tool] | None = None
) -> tuple[Episode, dict[str, Tool]]:
    """An empty record, and every tool that the policy has."""
    tools = {**environment.tools, **(more_tools or {}), "finish": finish}
    return Episode(task.id, task.family, task.difficulty, task.prompt, list(tools)), tools


def take_turns(
    window: "View[Asked, Answered]", environment: Environment, watch: Watch | None = None
) -> Generator[Asked, Answered, Episode]:
    """Take turns and run their tool calls, until the policy finishes or a cap is reached."""
    episode, overflow = window.episode, window.config.overflow
    show = partial(watch or (lambda *_: None), episode, environment)
    try:
        while episode.ending is None:
            show()
            if overflow == "summarize" and window.needs_note() and not window.cap(for_note=True):
                window.ask_for_note()
                note = yield from window.take_turn(is_note=True)
                window.go_on_from(note.text)
            elif overflow == "truncate":
                window.drop_oldest_turns()

            if cap := window.cap():
                raise Ended(cap)
            turn = yield from window.take_turn()
            show()
            result, turn.fault = (turn.text, None) if turn.call is None else window.run(turn.call)
            if turn.call is None or (turn.call.name == "finish" and turn.fault is None):  # either is the final message
                episode.final_message = result
                episode.ending = (window.cap() or "token_limit") if window.was_cut(turn) else "finished"
            else:
                window.add_result(turn, result)
    except Ended as ended:
        episode.ending = ended.ending
    return episode


class View(ABC, Generic[Asked, Answered]):
    """What the policy can see. It writes the episode's segments and turns, and keeps them within the caps."""

    def __init__(self, episode: Episode, config: AgentConfig, tools: Mapping[str, Tool] | None) -> None:
        self.episode, self.config, self.tools = episode, config, tools or {}
        self._counted_turns = self._written = 0

    @property
    def tokens_left(self) -> int:
        """Of `max_episode_tokens`. A running count, since adding up every turn at every turn would be quadratic."""
        self._written += sum(turn.end - turn.start for turn in self.episode.turns[self._counted_turns :])
        self._counted_turns = len(self.episode.turns)
        return self.config.max_episode_tokens - self._written

    @property
    def limit(self) -> int:
        """How far turns and tool output may fill the context. A note keeps half of the space above `summarize_at`."""
        spared = (1 - self.config.summarize_at) / 2 if self.config.overflow == "summarize" else 0
        return round(self.config.context * (1 - spared))

    def cap(self, for_note: bool = False) -> Ending | None:
        """The cap that forbids another turn, if any."""
        if len(self.episode.turns) >= self.config.max_turns:
            return "turn_limit"
        if self.tokens_left <= 0:
            return "token_limit"
        return "context_limit" if self.next_context(for_note) >= self.config.context else None

    def room(self, free: int) -> int:
        """How many tokens the next turn may have, with `free` left in the context."""
        return min(self.config.max_turn_tokens, self.tokens_left, max(free, 1))

    def run(self, call: ToolCall) -> tuple[str, Fault | None]:
        return call_tool(self.tools, call)

    @abstractmethod
    def next_context(self, for_note: bool) -> int:
        """How many tokens the policy would read for its next turn."""

    @abstractmethod
    def needs_note(self) -> bool: ...

    @abstractmethod
    def ask_for_note(self) -> None: ...

    @abstractmethod
    def go_on_from(self, note: str) -> None: ...

    @abstractmethod
    def drop_oldest_turns(self) -> None: ...

    @abstractmethod
    def take_turn(self, is_note: bool = False) -> Generator[Asked, Answered, Turn]: ...

    @abstractmethod
    def was_cut(self, turn: Turn) -> bool: ...

    @abstractmethod
    def add_result(self, turn: Turn, result: str) -> None: ...


class Window(View[Request, Reply]):
    """The view as token ids, which are kept exactly as they were sampled."""

    def __init__(
        self, episode: Episode, chat: Chat, config: AgentConfig, tools: Mapping[str, Tool] | None = None
    ) -> None:
        super().__init__(episode, config, tools)
        self.chat, self.full = chat, self.limit - len(chat.header)
        self.cut_mark = chat.encode(CUT_MARK)
        self.note_request = chat.message("user", chat.encode(NOTE_REQUEST if chat.is_toy else FULL_NOTE_REQUEST))
        self.restart(episode.prompt)

    @property
    def tokens(self) -> list[int]:
        return self.episode.segments[-1].tokens

    def restart(self, prompt: str) -> None:
        """Begin a new segment that holds nothing but `prompt`."""
        described = self.tools if self.config.describe_tools else None
        self.episode.segments.append(Segment(self.chat.opening(prompt, described, self.config.system)))
        self.header = self.chat.header
        self.turn_offsets: list[int] = []  # where each turn in view begins, header included

    def go_on_from(self, note: str) -> None:
        self.restart(note if self.chat.is_toy else NOTE_PREAMBLE + note)

    def add(self, tokens: list[int]) -> None:
        self.tokens.extend(tokens)

    def ask_for_note(self) -> None:
        self.add(self.note_request)
        self.header = self.chat.header

    def needs_note(self) -> bool:
        return bool(self.turn_offsets) and len(self.tokens) >= self.config.summarize_at * self.config.context

    def drop_oldest_turns(self) -> None:
        """The truncation baseline: once the context is full, keep the prompt and as many of the last turns as fit."""
        offsets, tokens = self.turn_offsets, self.tokens
        if len(tokens) < self.full or len(offsets) < 2:
            return
        prompt_end = offsets[0]
        cut = next((at for at in offsets if prompt_end + len(tokens) - at < self.full), offsets[-1])
        self.episode.segments.append(Segment(tokens[:prompt_end] + tokens[cut:]))
        self.turn_offsets = [at - cut + prompt_end for at in offsets if at >= cut]

    def next_context(self, for_note: bool) -> int:
        return len(self.tokens) + len(self.note_request if for_note else []) + len(self.chat.header)

    def was_cut(self, turn: Turn) -> bool:
        return self.episode.tokens(turn)[-1] != self.chat.stop

    def take_turn(self, is_note: bool = False) -> Generator[Request, Reply, Turn]:
        episode, config = self.episode, self.config
        end = config.context
        if config.overflow == "truncate":  # so that nothing is dropped for the sake of a turn that might not need it
            end += config.max_turn_tokens
        elif config.overflow == "summarize" and self.turn_offsets and not is_note:  # a long turn must spare the note
            end = self.full - len(self.chat.message("tool", self.cut_mark))
        self.turn_offsets.append(len(self.tokens))
        self.add(self.header)
        start = len(self.tokens)
        reply = yield Request(episode, self.tokens.copy(), self.room(end - start), is_note)
        text, call = self.chat.read(reply.tokens)
        turn = Turn(len(episode.segments) - 1, start, start + len(reply.tokens), text, reply.logprobs, is_note)
        turn.call = None if is_note else call
        episode.turns.append(turn)
        episode.segments[-1].routes = reply.routes
        self.add(reply.tokens + self.chat.closing(reply.tokens))
        return turn

    def add_result(self, turn: Turn, result: str) -> None:
        """Show a tool's result, cut to the space that there is for it."""
        content = self.chat.encode(result)
        # Truncation will make space by dropping older turns. Otherwise all that is in view has to stay.
        older = self.turn_offsets[-1] - self.turn_offsets[0] if self.config.overflow == "truncate" else 0
        space = max(self.full - (len(self.tokens) - older) - len(self.chat.message("tool", [], turn.call)), 0)
        if len(content) > max(space, len(self.cut_mark)):
            content = content[: max(space - len(self.cut_mark), 0)] + self.cut_mark
            result = self.chat.decode(content)
        turn.result, turn.result_tokens = result, len(content)
        self.add(self.chat.message("tool", content, turn.call))
        self.header = self.chat.header_after_tool
