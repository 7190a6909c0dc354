"""The `eval` command: a stored model, its tasks and its config, brought together and scored."""

from collections.abc import Sequence
from pathlib import Path

from playground.agent.chat import Chat
from playground.agent.rollout import Agent, open_grader
from playground.config import Config, load_config
from playground.errors import InputError
from playground.evaluate import Evaluator, Scores
from playground.factory.supply import TaskSupply
from playground.factory.toy import is_genuine
from playground.parallel import World
from playground.parallel.layout import Layout
from playground.runs.folder import RunFolder
from playground.runs.models import Source, check_vocabulary, load_tokenizer
from playground.tasks import Task, load_tasks

# Where it runs, which programs it starts and whether they are isolated are for this user to say, not for a folder.
NOT_INHERITED = ["precision=auto", "sandbox={allow_unisolated: false, python: null}", *str(Layout()).split()]
CHOOSE_TASKS = {"eval.tasks", "eval.count", "rl.tasks", "toy.levels"}


def evaluate_model(model: str | Path, overrides: Sequence[str] = ()) -> Scores:
    """Score a MODEL on held-out tasks. Its run folder supplies the config and the tasks, and overrides go on top."""
    source = Source.find(model)
    config = load_config(source.run.config if source.run else None, [*NOT_INHERITED, *overrides])
    changed = {override.partition("=")[0] for override in overrides}
    if fixed := sorted(key for key in changed if key.startswith("model")):
        raise InputError(f"{fixed[0]}: a trained model's architecture cannot be overridden. Leave the key out.")
    tasks = _tasks(config, source.run, changed)

    architecture, tokenizer = source.architecture(), load_tokenizer(model)
    check_vocabulary(architecture, tokenizer, model)
    world = World.launched(config, architecture)
    with open_grader(config, trusted=all(map(is_genuine, tasks))) as grader:
        grader.check(tasks)
        agent = Agent(config, Chat(tokenizer), grader, world)
        agent.warn_of_long_prompts(tasks)
        return world.on_first(Evaluator(agent, tasks).evaluate(source.load(world)).scores)


def _tasks(config: Config, run: RunFolder | None, changed: set[str]) -> list[Task]:
    chosen_again = any(
        f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.") for key in changed for other in CHOOSE_TASKS
    )
    if run and run.held_out.is_file() and not chosen_again:
        tasks = load_tasks(run.held_out) if run.held_out.stat().st_size else []
    else:
        tasks = load_tasks(config.eval.tasks) if config.eval.tasks else TaskSupply(config).held_out
    named = next((task.python for task in tasks if task.python), None)
    if run and named and not (config.sandbox.python or changed & {"eval.tasks", "rl.tasks"}):
        raise InputError(f"{run.path}: its tasks would start {named}. To allow that, pass sandbox.python={named}.")
    return tasks
