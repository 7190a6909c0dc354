"""The keys for scoring a policy."""

from pathlib import Path

from pydantic import NonNegativeInt as Count

from playground.config.section import Section


class EvalConfig(Section):
    tasks: Path | None = None
    """A file of held-out tasks. null splits `rl.tasks` by a hash of the id, or else uses `generator`."""
    count: Count = 300
    """Held-out tasks drawn from `generator`."""
    every: Count = 0
    """Also evaluate after every so many RL steps. 0 evaluates only before and after RL."""


class RemoteConfig(Section):
    url: str | None = None
    """An OpenAI-compatible endpoint. With it, MODEL is the name of a model there."""
