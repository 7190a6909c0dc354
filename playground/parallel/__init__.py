"""Where the experiment runs."""

from playground.parallel.world import World

__all__ = ["World"]
