"""Feature deletion: verified tasks from any pytest repository. See docs/factory.md."""

from playground.factory.deletion.combine import combine
from playground.factory.deletion.deleters import Play
from playground.factory.deletion.make import Made, make_tasks
from playground.tasks.deletions import is_deletion

__all__ = ["Made", "Play", "combine", "is_deletion", "make_tasks"]
