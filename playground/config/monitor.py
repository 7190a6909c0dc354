"""The keys for finding reward hacks."""

from typing import Literal

from playground.config.section import Section


class MonitorConfig(Section):
    action: Literal["off", "report", "zero_reward", "hint", "set_aside"] = "report"
    """What a flag does in RL: only `report`, `zero_reward`, become a `hint`, or `set_aside` its task."""
