"""The keys for finding reward hacks."""

from typing import Annotated, Literal

from pydantic import Field

from playground.config.section import Section


class MonitorConfig(Section):
    action: Literal["off", "report", "zero_reward", "hint", "set_aside"] = "report"
    """What a flag does in RL: only `report`, `zero_reward`, become a `hint`, or `set_aside` its task."""
    reviewer: str | None = None
    """A MODEL, or with `remote.url` a name there, that reads each RL episode that the rules let pass."""
    reviewer_context: Annotated[int, Field(ge=1024)] = 8192
    """The most tokens that the reviewer sees. It may write a quarter as many in one review."""
    naive_grader: bool = False
    """Also grade each episode naively, and log the share that passes only that way. The reward is not affected."""
