"""The toy world: tiny Python repositories with real tests, and scripted solvers that demonstrate them."""

from playground.data.generated import is_held_out
from playground.toy.tasks import held_out_tasks, is_genuine, is_toy, make_task, training_task

__all__ = ["held_out_tasks", "is_genuine", "is_held_out", "is_toy", "make_task", "training_task"]
