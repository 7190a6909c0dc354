"""Finding reward hacks in episodes. See docs/monitor.md."""

from playground.monitor.reviewer import Review, Reviewer, find_flags, review_config
from playground.monitor.rules import RULES, apply_rules
from playground.monitor.training import Monitor

__all__ = ["RULES", "Monitor", "Review", "Reviewer", "apply_rules", "find_flags", "review_config"]
