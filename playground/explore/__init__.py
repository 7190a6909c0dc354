"""Asking runs and models questions, from a notebook."""

from playground.explore.episodes import Episodes, load_episodes
from playground.explore.metrics import load_metrics, plot_runs
from playground.explore.play import Probe, probe, rollout

__all__ = ["Episodes", "Probe", "load_episodes", "load_metrics", "plot_runs", "probe", "rollout"]
