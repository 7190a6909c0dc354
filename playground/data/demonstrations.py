"""The warm start's episodes. A script plays each through the real agent loop, and some end in a lesson on hints."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from random import Random
from typing import Any

from playground import toy
from playground.agent.chat import Chat
from playground.agent.episode import Episode, Segment
from playground.agent.hints import Hint
from playground.agent.loop import CUT_MARK, NOTE_REQUEST, Environment, Policy, Reply, Request, play
from playground.agent.rollout import Agent, demonstrates, uses_grader
from playground.common.errors import InputError
from playground.common.seeds import seed_at
from playground.config import Config
from playground.config.plugins import Loaded, load_all
from playground.data.recordings import recorded_text, replay_file
from playground.data.script import solution_script
from playground.data.supply import TaskSupply
from playground.tasks import Task
from playground.toy.lessons import draw_lesson
from playground.toy.solver import NO_FLAWS, demonstration_script, plain_script

Lessons = Callable[[Episode, Random], Hint | None]


class Demonstrations:
    """The script is the environment's `demonstrate` if it has one, else the toy world's, else the task's `solution`.

    The episodes in `warm_start.demonstrations` take the place of any script.
    """

    def __init__(self, agent: Agent, tasks: TaskSupply) -> None:
        self.agent, self.tasks, self.config = agent, tasks, agent.config
        self.is_toy = has_toy_script(self.config)
        writers = load_all(self.config, "feedback.writers").values()
        has_toy_lessons = self.is_toy or (_in_toy_world(self.config) and agent.chat.is_toy)
        self.lessons: list[Lessons] = [draw_lesson] if has_toy_lessons else []
        self.lessons += [partial(_lesson_from, writer) for writer in writers if writer.attribute("lessons")]

    @cached_property
    def recorded(self) -> list[Episode]:
        path = self.config.warm_start.demonstrations
        return replay_file(path, self.agent, self.tasks) if path else []

    def draw(self, seed: int) -> Episode:
        rng, chat, settings = Random(seed), self.agent.chat, self.config.toy
        task_seed = rng.getrandbits(63)
        is_lesson = rng.random() < self.config.warm_start.lessons and self.lessons
        if self.recorded:
            episode = rng.choice(self.recorded)
        elif self.is_toy:
            task = toy.training_task(settings.demonstrated, task_seed)
            script = demonstration_script(task, NO_FLAWS if is_lesson else settings.flaws, rng)
            episode = self.agent.play(task, script.policy(chat), score=False)
        else:
            task = self.tasks.sample(task_seed)
            if not (found := scripted_episode(self.agent, task, rng)):
                raise InputError(
                    f"The warm start has nothing to imitate on task {task.id!r}. Give the environment a "
                    "`demonstrate` method or the tasks a `solution`, or leave warm_start out of `stages`."
                )
            episode = found
        if not is_lesson:
            return episode
        lesson = (rng.choice(self.lessons) if len(self.lessons) > 1 else self.lessons[0])(episode, rng)
        return ending_in(lesson, episode, chat) if lesson else episode


def has_toy_script(config: Config) -> bool:
    """Whether the toy world's solver plays the demonstrations. The tokenizer then depends on none of RL's keys."""
    return _in_toy_world(config) and not config.warm_start.demonstrations


def _in_toy_world(config: Config) -> bool:
    return config.generator == "toy" and uses_grader(config) and not demonstrates(config)


def scripted_episode(agent: Agent, task: Task, rng: Random) -> Episode | None:
    """The task as its script plays it, unscored. None if there is no script for it."""
    environment, loop = agent.start(task)
    if hasattr(environment, "demonstrate"):
        return play(loop, _own_policy(environment, agent.chat, rng))
    script = plain_script(task) if toy.is_toy(task) else solution_script(task)
    return play(loop, script.policy(agent.chat)) if script else None


def transcripts(agent: Agent, tasks: TaskSupply, episodes: int = 400) -> Iterator[str]:
    """The text of a user's tasks and demonstrations, to train a tokenizer on. `agent` plays them in bytes."""
    if path := agent.config.warm_start.demonstrations:
        yield from recorded_text(path, tasks)
    agent = agent.without_limits().with_limits(context=4 * agent.config.agent.context)  # so that notes come up
    for index in range(episodes):
        rng = Random(seed_at(agent.config.seed, "transcripts", index))
        task = tasks.sample(rng.getrandbits(63))
        episode = scripted_episode(agent.with_limits(max_turns=100), task, rng)
        yield from (task.prompt, CUT_MARK, NOTE_REQUEST)
        for turn in episode.turns if episode else []:
            yield from (str(turn.call or turn.text), turn.result or "")


def ending_in(lesson: Hint, episode: Episode, chat: Chat) -> Episode:
    """The episode up to the lesson's turn, then its hint, placed as the teacher will see it, and the better turn."""
    assert lesson.better is not None
    turn = episode.turns[lesson.turn]
    context, tokens = chat.hinted(episode.context(turn), lesson.text), chat.write(lesson.better)
    text, call = chat.read(tokens)
    taught = replace(turn, start=len(context), end=len(context) + len(tokens), text=text, call=call)
    segments = [*episode.segments[: turn.segment], Segment(context + tokens)]
    return replace(episode, segments=segments, turns=[*episode.turns[: lesson.turn], taught])


def _own_policy(environment: Environment | Any, chat: Chat, rng: Random) -> Policy:
    def reply(request: Request) -> Reply:
        write = getattr(environment, "note" if request.wants_note else "demonstrate", None)
        if write is None:
            raise InputError(
                "environment: a demonstration has filled the context, and there is no `note(self, rng)` method "
                "to write the note. Add one, or raise agent.context."
            )
        return Reply(chat.write(write(rng))[: request.max_tokens])

    return reply


def _lesson_from(writer: Loaded, episode: Episode, rng: Random) -> Hint | None:
    try:
        lessons = list(writer.attribute("lessons")(episode, rng) or [])
    except TypeError as error:
        raise writer.fault(f"has `lessons`, which must work as lessons(episode, rng) -> Hints ({error})") from error
    if not all(isinstance(lesson, Hint) and lesson.better is not None for lesson in lessons):
        raise writer.fault("has `lessons` that are not all a Hint with a `better` turn to teach")
    return rng.choice(lessons).within(episode) if lessons else None
