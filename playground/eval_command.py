"""The `eval` command: a stored model, its tasks and its config, brought together and scored."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from playground.agent.chat import Chat
from playground.agent.rollout import Agent, is_harmless, open_grader, uses_grader
from playground.config import Config, load_config
from playground.config.loading import Overrides
from playground.errors import InputError
from playground.evaluate import Evaluator, Scores
from playground.factory.supply import TaskSupply
from playground.factory.toy import is_genuine
from playground.model.architecture import Architecture
from playground.parallel import World
from playground.parallel.layout import Layout
from playground.runs.folder import RunFolder
from playground.runs.models import Source, check_vocabulary, load_tokenizer
from playground.tasks import Grader, Task, load_tasks

log = logging.getLogger(__name__)

# Where it runs, which programs it starts and whether they are isolated are for this user to say, not for a folder.
NOT_INHERITED = ["precision=auto", "sandbox={allow_unisolated: false, python: null}", *str(Layout()).split()]
CHOOSE_TASKS = {"eval.tasks", "eval.count", "rl.tasks", "toy.levels", "generator"}


def evaluate_model(model: str | Path, overrides: Sequence[str] = ()) -> Scores:
    """Score a MODEL on held-out tasks. Its run folder supplies the config and the tasks, and overrides go on top."""
    source = Source.find(model)
    config = stored_config(source, overrides)
    changed = {override.partition("=")[0] for override in overrides}
    if fixed := sorted(key for key in changed if key.startswith("model")):
        raise InputError(f"{fixed[0]}: a trained model's architecture cannot be overridden. Leave the key out.")
    tasks = stored_tasks(config, source.run, changed)

    architecture, tokenizer = source.architecture(), load_tokenizer(model)
    check_vocabulary(architecture, tokenizer, model)
    world = World.launched(config, architecture)
    with grader_for(config, tasks, architecture) as grader:
        agent = Agent(config, Chat(tokenizer), grader, world)
        agent.warn_of_long_prompts(tasks)
        return world.on_first(Evaluator(agent, tasks).evaluate(source.load(world)).scores)


def stored_config(source: Source, overrides: Overrides = ()) -> Config:
    """The config of a model's run, in which only built-ins and what the overrides name can ever be imported."""
    listed = [overrides] if isinstance(overrides, str | Mapping) else overrides
    config = load_config(source.run.config if source.run else None, [*NOT_INHERITED, *listed], trust=False)
    if foreign := [term for term in config.reward.terms if term.sealed and term.home]:  # no measure depends on them
        log.info("The run's own reward terms are not imported, and add nothing to rewards: %r", foreign)
        terms = tuple(term for term in config.reward.terms if not (term.sealed and term.home))
        return config.model_copy(update={"reward": config.reward.model_copy(update={"terms": terms})})
    return config


def grader_for(config: Config, tasks: Sequence[Task], architecture: Architecture | None) -> Grader:
    """A grader that is known to be able to run these tasks."""
    trusted = architecture is not None and is_harmless(architecture) and all(map(is_genuine, tasks))
    grader = open_grader(config, trusted)
    try:
        if uses_grader(config):
            grader.check(tasks)
    except BaseException:
        grader.close()
        raise
    return grader


def stored_tasks(config: Config, run: RunFolder | None, changed: set[str] | frozenset[str] = frozenset()) -> list[Task]:
    """The run's held-out tasks, unless one of the `changed` keys asks for others."""
    chosen_again = any(
        f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.") for key in changed for other in CHOOSE_TASKS
    )
    coding = uses_grader(config)
    if run and run.held_out.is_file() and not chosen_again:
        tasks = load_tasks(run.held_out, coding=coding) if run.held_out.stat().st_size else []
    else:
        tasks = load_tasks(config.eval.tasks, coding=coding) if config.eval.tasks else TaskSupply(config).held_out
    named = next((task.python for task in tasks if task.python), None)
    if run and named and not (config.sandbox.python or changed & {"eval.tasks", "rl.tasks"}):
        raise InputError(f"{run.path}: its tasks would start {named}. To allow that, pass sandbox.python={named}.")
    return tasks
