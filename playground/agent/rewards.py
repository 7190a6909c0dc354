"""The built-in reward terms. An episode's reward is the sum of the terms under `reward.terms`."""

from playground.agent.episode import Episode
from playground.agent.loop import Environment
from playground.config import Config
from playground.objectives import length_cost


def outcome(episode: Episode, environment: Environment, config: Config) -> float:
    """Σ weight·term over the environment's judgement. A term weighs 1, unless `reward` has a key for it."""
    assert episode.outcome is not None
    weights = {"tests": config.reward.tests, "lint": config.reward.lint, "goal": config.reward.goal}
    return sum(weights.get(name, 1.0) * value for name, value in episode.outcome.terms.items())


def length(episode: Episode, environment: Environment, config: Config) -> float:
    """−weight·C(x), where x counts sampled tokens and, at a discount, tool output."""
    settings = config.reward
    tokens = episode.sampled_tokens + settings.tool_output * sum(turn.result_tokens for turn in episode.turns)
    return -settings.length * length_cost(tokens, settings.length_k, settings.length_q)


def bad_tool(episode: Episode, environment: Environment, cost: float = 0.5) -> float:
    """A penalty for calling a tool that does not exist. It is not among the default terms."""
    return -cost * episode.called_missing_tool
