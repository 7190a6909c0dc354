"""Where the experiment runs: the ranks, their meshes, and how a model is spread over them."""

from playground.parallel.world import World

__all__ = ["World"]
