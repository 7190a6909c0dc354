"""A run's own copies of the repos of its held-out tasks, so that a later `eval` grades what the run did."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from playground.common.errors import InputError
from playground.common.files import RUN_MARK
from playground.tasks.task import Task
from playground.tasks.workspace import EVERYTHING, digest, to_bytes

log = logging.getLogger(__name__)

COPIES = ".held_out_repos"  # hidden, so that a user's pytest does not collect the tests in it


def with_copies(tasks: Sequence[Task], run: Path) -> list[Task]:
    """`tasks`, each with its snapshot written to the folder `run` under its digest, and with that as its `repo`."""
    shutil.rmtree(run / COPIES, ignore_errors=True)
    copies = {}
    for source, task in _by_repo(tasks).items():
        copies[source] = run / COPIES / digest(task.snapshot)
        copies[source].mkdir(parents=True, exist_ok=True)
        for path, content in task.snapshot.items():
            (copies[source] / path).parent.mkdir(parents=True, exist_ok=True)
            (copies[source] / path).write_bytes(to_bytes(content))
    moved = {source: {"repo": copy, "include": [EVERYTHING]} for source, copy in copies.items()}
    return [task.model_copy(update=moved.get((task.repo, *task.include))) for task in tasks]


def check_copies(tasks: Sequence[Task], file: Path) -> None:
    """Refuse a copy that has changed. Warn of a run's tasks that have none, as those of the first release."""
    is_held_out = file.name == "held_out.jsonl" and file.with_name(RUN_MARK).exists()
    for (repo, *_), task in _by_repo(tasks).items():
        if repo.parent.name == COPIES:
            if digest(task.snapshot) != repo.name:
                raise InputError(f"{repo}: this copy of a repo has changed. Restore it, or set eval.tasks.")
        elif is_held_out:
            log.warning("%s keeps no copy of %s, so that is graded as it is now, changed or not.", file.parent, repo)


def _by_repo(tasks: Sequence[Task]) -> dict[tuple, Task]:
    """One task for each snapshot, by its `repo` and `include`."""
    return {(task.repo, *task.include): task for task in tasks if task.repo}
