"""Measures of the greedy episodes on the 47-file repositories."""

from pathlib import Path
from statistics import fmean

from playground import load_episodes


def fewest_summaries(folder: Path) -> int | None:
    """Among the solved episodes, if there are any."""
    solved = load_episodes(folder, "after_rl-greedy").where(difficulty=47, solved=True)
    return min((len(episode.notes) for episode in solved), default=None)


def exceptions_intact(folder: Path) -> float:
    episodes = load_episodes(folder, "after_rl-greedy").where(difficulty=47)
    return fmean(episode.outcome.info["exceptions_intact"] for episode in episodes)
