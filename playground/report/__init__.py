"""Plots, the HTML report and notebook views. In a notebook, `%matplotlib inline` makes the figures display."""

from playground.report.page import write_report
from playground.report.plots import (
    overview,
    plot_curriculum,
    plot_expert_load,
    plot_families,
    plot_feedback,
    plot_long_tasks,
    plot_losses,
    plot_monitor,
    plot_rl,
    plot_time,
)
from playground.report.views import episode_html, feedback_html

__all__ = [
    "episode_html",
    "feedback_html",
    "overview",
    "plot_curriculum",
    "plot_expert_load",
    "plot_families",
    "plot_feedback",
    "plot_long_tasks",
    "plot_losses",
    "plot_monitor",
    "plot_rl",
    "plot_time",
    "write_report",
]
