"""What a task from `tasks make` says of itself. Training reads that much, and never imports the factory."""

from typing import Any

from playground.tasks.task import Task

FAMILY = "deletion"


def is_deletion(task: Task) -> bool:
    """Whether `task` was made by feature deletion, and so can be combined."""
    return task.family == FAMILY and {"repo", "digest", "packages", "feature"} <= task.info.keys()


def features(task: Task) -> set[tuple[str, str]]:
    """What has been deleted, as (repository, name)."""
    return {(task.info["digest"], name) for name in task.info["feature"]} if is_deletion(task) else set()


def can_combine(first: set[tuple[str, str]], second: set[tuple[str, str]]) -> bool:
    """Whether two tasks' features are of one repository, and neither holds the other."""
    return bool(first - second and second - first) and len({repository for repository, _ in first | second}) == 1


def shrink(task: Task, parent: Task) -> dict[str, Any]:
    """A combined task as a checkpoint keeps it: its fields, with `true` for each file that is the parent's."""
    fields, old = task.model_dump(mode="json"), parent.model_dump(mode="json")
    for key in ("files", "tests"):
        fields[key] = {path: old[key].get(path, False) == text or text for path, text in fields[key].items()}
    return fields


def expand(fields: dict[str, Any], parent: Task) -> Task:
    """The reverse of `shrink`."""
    whole, old = dict(fields), parent.model_dump(mode="json")
    for key in ("files", "tests"):
        whole[key] = {path: old[key][path] if text is True else text for path, text in fields[key].items()}
    return Task(**whole | {"python": parent.python})  # a checkpoint never chooses a program to start
