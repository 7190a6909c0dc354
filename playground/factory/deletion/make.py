"""Makes tasks from a repository, one after another, and saves each as soon as it is verified."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from playground.errors import InputError
from playground.factory.deletion.deleters import Play, delete_by_agent, delete_by_rule
from playground.factory.deletion.features import Rejected, features
from playground.factory.deletion.repository import read_repository
from playground.factory.deletion.survey import survey
from playground.factory.deletion.verify import is_deletion, task_id, verify
from playground.tasks import Grader, Task, load_tasks, save_tasks
from playground.tasks.workspace import digest

log = logging.getLogger(__name__)

PATIENCE = 40  # rejections in a row, after which the rest are not worth their time


@dataclass
class Made:
    tasks: list[Task]
    """All that the file holds for this repository."""
    resumed: int
    """How many it held at the start."""
    flaky: list[str] = field(default_factory=list)
    failing: list[str] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)
    """Features that made no task, by reason."""


def make_tasks(
    repo: str | Path, count: int, out: str | Path, grader: Grader, *, seed: int = 0, play: Play | None = None
) -> Made:
    """Add tasks to the file `out`, until it has `count` from `repo` or the features run out.

    With `play`, an agent does the deleting. The interpreter and the time limit are the grader's.
    """
    folder, out = Path(repo), Path(out)
    files = read_repository(folder, out)
    saved = load_tasks(out) if out.exists() and out.stat().st_size else []
    this = digest(files)
    ours = [task for task in saved if is_deletion(task) and task.info["digest"] == this]
    others = [task for task in saved if task not in ours]
    made = Made(ours, resumed=len(ours))
    if len(ours) >= count:
        return made

    log.info("Running the tests of %s.", folder)
    found = survey(folder, files, grader)
    repository, flaky, made.failing = found.repository, set(found.flaky), found.failing
    log.info("%d tests pass every time.", len(repository.passing))
    _warn("fail", made.failing)
    _warn("are flaky", found.flaky)
    for name in found.installed:
        log.warning("The interpreter has its own copy of %s, which an agent's code could read. Uninstall it.", name)

    done, in_a_row = [task.info["feature"] for task in ours], 0
    unsafe: list[set[str]] = []  # no rule can delete these, so it cannot delete more than them either
    for feature in features(repository.graph, found.coverage, seed):
        if len(made.tasks) >= count or in_a_row >= PATIENCE:
            break
        if feature.names in done or any(names <= set(feature.names) for names in unsafe):
            continue
        own_tests, known = feature.tests(found.coverage), set(flaky)
        try:
            left = (
                delete_by_agent(repository, feature, own_tests, play) if play else delete_by_rule(repository, feature)
            )
            made.tasks.append(task := verify(repository, feature, left, own_tests, grader, flaky))
            log.info("[%d/%d] %s: %d tests to pass", len(made.tasks), count, task.id, len(task.fail_to_pass))
            in_a_row = 0
        except Rejected as rejection:
            log.info("Skipped %s: %s", task_id(repository, feature), ": ".join(rejection.args))
            made.rejected[rejection.args[0]] += 1
            unsafe += [] if play else [set(feature.names)]
            in_a_row += 1
        _warn("are flaky", sorted(flaky - known))
        made.tasks = [steady for task in made.tasks if (steady := _without(task, flaky)).fail_to_pass]
        if made.tasks or ours:
            save_tasks([*others, *made.tasks], out)

    made.flaky = sorted(flaky)
    if not made.tasks:
        reasons = (
            ", ".join(f"{reason} ({n})" for reason, n in made.rejected.most_common()) or "none is public and tested"
        )
        raise InputError(
            f"{folder}: no feature makes a task: {reasons}. A task needs a public function that tests call."
        )
    if len(made.tasks) < count:
        log.warning("Only %d of the %d tasks could be made from %s.", len(made.tasks), count, folder)
    return made


def _without(task: Task, flaky: set[str]) -> Task:
    lists = {"fail_to_pass": task.fail_to_pass, "pass_to_pass": task.pass_to_pass}
    return task.model_copy(update={name: [test for test in ids if test not in flaky] for name, ids in lists.items()})


def _warn(fault: str, tests: list[str]) -> None:
    if tests:
        shown = ", ".join(tests[:5]) + (", ..." if len(tests) > 5 else "")
        log.warning("Left out %d of the tests, which %s: %s", len(tests), fault, shown)
