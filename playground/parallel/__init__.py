"""Where the experiment runs: the ranks, their meshes, and how a model is spread over them.

Read world.py, sharding.py, experts.py and context.py. The rest checks, launches and plans a layout.
"""

from playground.parallel.world import World

__all__ = ["World"]
