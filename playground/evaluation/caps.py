"""The `agent.*` caps of a pretrained model, and warnings of caps that would fail episodes whatever the model does."""

import logging
from collections.abc import Sequence

from playground.agent.chat import Chat
from playground.agent.rollout import Agent
from playground.model.architecture import Architecture
from playground.runs.models import Source
from playground.tasks import Task

log = logging.getLogger(__name__)

DEFAULT_CONTEXT, DEFAULT_TURN = 32768, 4096


def warn_of_long_prompts(agent: Agent, tasks: Sequence[Task]) -> None:
    context = agent.config.agent.context
    lengths = {task.id: len(agent.chat.opening(task.prompt) + agent.chat.header) for task in tasks}
    if ids := [name for name, length in lengths.items() if length >= context]:
        message = "%d tasks, such as %r, cannot be played: prompts of up to %d tokens fill agent.context=%d."
        log.warning(f"{message} They count as failed. Raise it.", len(ids), ids[0], max(lengths.values()), context)


def warn_of_long_context(agent: Agent, architecture: Architecture) -> None:
    context, positions = agent.config.agent.context, architecture.max_positions
    if positions and context > positions:
        log.warning("agent.context=%d is above the %d positions that the model has. Lower it.", context, positions)


def default_caps(source: Source | None) -> list[str]:
    """Overrides that give a pretrained model room, to go before the user's own. None stands for an endpoint."""
    positions = source.architecture().max_positions if source else None
    if source and Chat(source.tokenizer()).is_terse:
        return []
    context = max(min(positions or DEFAULT_CONTEXT, DEFAULT_CONTEXT), 32)
    return [
        f"agent.context={context}",
        f"agent.max_turn_tokens={min(context // 4, DEFAULT_TURN)}",
        f"agent.max_episode_tokens={context}",
        "agent.max_turns=50",
        "agent.describe_tools=true",
        "parallel.rollouts=8",  # each may fill a cache of the whole context
    ]
