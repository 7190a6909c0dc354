"""Using each plug-in once before any training, so that a fault in one does not wait for its stage."""

import inspect
import logging

from playground.agent.episode import Episode
from playground.agent.hints import hints_for
from playground.agent.loop import Reply, play
from playground.agent.rollout import Agent
from playground.common.errors import InputError
from playground.config import Config
from playground.config.plugins import load, load_all
from playground.data.curriculum import open_curriculum
from playground.data.generated import content
from playground.data.supply import TaskSupply
from playground.train.losses import AVERAGED_OVER
from playground.train.rl import episode_metrics

log = logging.getLogger(__name__)

STEP_METRICS = ("stage", "step", "loss", "lr", "grad_norm", "seconds", "input_tokens", "max_logit", "expert_load")


def check_names(config: Config) -> None:
    """A plug-in's loss is logged under its name, so it must not take one of ours."""
    taken = {*STEP_METRICS, *AVERAGED_OVER, *AVERAGED_OVER.values(), *episode_metrics([Episode("", "", 0, "", [])])}
    for stage in config.stages:
        for name, loss in load_all(config, f"{stage}.losses").items():
            if loss.plugin.home and name in taken - {"next_token_loss", "policy_loss"}:
                raise InputError(f"{stage}.losses: {name} is already the name of a metric. Rename {loss.plugin}.")


def check_tasks(config: Config, tasks: TaskSupply) -> None:
    if tasks.training:
        return
    if config.generator == "toy":
        if not tasks.is_coding:
            log.warning("Your environment will get the toy world's coding tasks. Set `generator` or `rl.tasks`.")
        return
    task = tasks.generate(0, 0)
    if content(task) != content(tasks.generate(0, 0)):
        raise tasks.generator.fault("gives different tasks for one seed. Draw from Random(seed) alone")
    if config.environment == "coding" and not (task.tests or task.fail_to_pass or task.pass_to_pass or task.command):
        raise tasks.generator.fault("gives tasks with no `tests`. Add some, or set `environment` to your own")
    if not config.eval.tasks and len(tasks.held_out) < config.eval.count:
        log.warning("The generator has only %d distinct tasks to hold out.", len(tasks.held_out))


def rehearse_rl(agent: Agent, tasks: TaskSupply) -> None:
    """Score, hint at and centre one episode, in which the policy finishes at once."""
    environment, loop = agent.start(open_curriculum(tasks, lambda *_: None).draw(0))
    try:
        inspect.signature(environment.judge).bind("episode")
    except TypeError:
        raise agent.environment.fault("has a `judge` that does not take the episode") from None
    episode = agent.score(play(loop, lambda _: Reply(agent.chat.write(""))), environment)
    if episode.turns:  # or the prompt alone has filled the context
        for name, writer in load_all(agent.config, "feedback.writers").items():
            hints_for(episode, name, writer)
    size = agent.config.rl.group_size
    load(agent.config, "rl.advantage")([float(i) for i in range(size)], episodes=[episode] * size)
