"""Finding reward hacks in episodes. See docs/monitor.md."""

from playground.monitor.reviewer import Reviewer, find_flags, open_reviewer, review_config
from playground.monitor.rules import RULES, apply_rules
from playground.monitor.stored import Findings, review_run
from playground.monitor.training import Monitor

__all__ = [
    "RULES",
    "Findings",
    "Monitor",
    "Reviewer",
    "apply_rules",
    "find_flags",
    "open_reviewer",
    "review_config",
    "review_run",
]
