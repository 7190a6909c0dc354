"""The toy world as plain text, to pretrain on and to train the tokenizer on. It comes from training tasks alone."""

from collections.abc import Iterator
from random import Random

from playground.agent.chat import byte_chat
from playground.agent.rollout import Agent
from playground.agent.summarization import TERSE_WORDING
from playground.agent.window import CUT_MARK
from playground.common.seeds import seed_at
from playground.config.schema import Config, FlawsConfig, ToyConfig
from playground.data.script import Script
from playground.tasks import Grader
from playground.toy.lessons import draw_lesson
from playground.toy.solver import demonstration_script
from playground.toy.tasks import training_task


def source_files(seed: int, repositories: int = 1000) -> Iterator[str]:
    """The files of solved tasks."""
    for index in range(repositories):
        task = training_task(ToyConfig().levels, seed_at(seed, "corpus", index))
        yield from (text for text in (task.files | task.solution).values() if isinstance(text, str) and text)


def transcripts(seed: int, grader: Grader, episodes: int = 400) -> Iterator[str]:
    """Every kind of text that an episode holds. There is no tokenizer yet, so the episodes are played in bytes."""
    agent = Agent(Config(), byte_chat(), grader).without_limits()
    for index in range(episodes):
        rng = Random(seed_at(seed, "transcripts", index))
        task = training_task(ToyConfig().levels, rng.getrandbits(63))
        script = demonstration_script(task, FlawsConfig(), rng)
        episode = agent.play(task, script.policy(agent.chat), score=False)
        # A note in its plain form: any change to this text renumbers the tokens, and so changes every seeded run.
        spared = [name for name in script.exceptions if all(step.item != name for step in script.steps)]
        note = Script(script.steps, script.pattern, spared).note(rng.randrange(len(script.steps)))
        yield from (task.prompt, CUT_MARK, TERSE_WORDING.request, note)
        if lesson := draw_lesson(episode, rng):
            yield lesson.text
        for turn in episode.turns:
            yield from (str(turn.call), turn.result or "")
