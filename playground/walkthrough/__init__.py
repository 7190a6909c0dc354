"""What the notebooks need besides the library: its source to quote, their look, and a few measurements and pictures."""

from playground.walkthrough.drafting import Pass, draft_passes, plot_passes
from playground.walkthrough.meshes import plot_meshes, plot_muon_timeline
from playground.walkthrough.session import scratch_folder, set_up
from playground.walkthrough.source import show_source
from playground.walkthrough.views import show

__all__ = [
    "Pass",
    "draft_passes",
    "plot_meshes",
    "plot_muon_timeline",
    "plot_passes",
    "scratch_folder",
    "set_up",
    "show",
    "show_source",
]
