"""Makes tasks from a repository, and saves each as soon as it is verified."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from playground.common.errors import InputError
from playground.common.terminal import printable
from playground.common.threads import thread_pool
from playground.factory.deletion.deleters import Play, delete_by_agent, delete_by_rule
from playground.factory.deletion.features import Feature, Rejected, features
from playground.factory.deletion.repository import read_repository
from playground.factory.deletion.survey import Survey, survey
from playground.factory.deletion.verify import task_id, verify
from playground.tasks import Grader, Task, load_tasks, save_tasks
from playground.tasks.deletions import is_deletion
from playground.tasks.workspace import digest

log = logging.getLogger(__name__)

PATIENCE = 40  # rejections in a row, after which the rest are not worth their time


@dataclass
class Made:
    tasks: list[Task]
    """All that the file holds for this repository."""
    resumed: int
    """How many of them it held at the start."""
    flaky: list[str] = field(default_factory=list)
    failing: list[str] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)
    """Features that made no task, by reason."""

    def drop(self, flaky: set[str]) -> None:
        """Take flaky tests out of every task, also those that were made before the tests were found out."""
        _warn("are flaky", sorted(flaky.difference(self.flaky)))
        self.flaky = sorted(flaky)
        tasks = []
        for task in self.tasks:
            lists = {"fail_to_pass": task.fail_to_pass, "pass_to_pass": task.pass_to_pass}
            tasks.append(task.model_copy(update={key: [t for t in lists[key] if t not in flaky] for key in lists}))
        self.tasks = [task for task in tasks if task.fail_to_pass]


def make_tasks(
    repo: str | Path,
    count: int,
    out: str | Path,
    grader: Grader,
    *,
    seed: int = 0,
    play: Play | None = None,
    include: Sequence[str] = (),
) -> Made:
    """Add tasks to the file `out`, until it has `count` from `repo` or the features run out.

    With `play`, an agent does the deleting. The interpreter and the time limit are the grader's.
    `include` has globs of files to carry though git ignores them or they look secret.
    """
    folder, out = Path(repo), Path(out)
    files = read_repository(folder, out, include)
    _require_writable(out)
    saved, this = load_tasks(out) if out.exists() and out.stat().st_size else [], digest(files)
    ours = [task for task in saved if is_deletion(task) and task.info["digest"] == this]
    others = [task for task in saved if task not in ours]
    made = Made(ours, resumed=len(ours))
    if len(ours) >= count:
        return made

    log.info("Running the tests of %s.", folder)
    found = survey(folder, files, grader)
    log.info("%d tests pass every time.", len(found.repository.passing))
    for name in found.installed:
        log.warning("The interpreter has its own copy of %s, which an agent's code could read. Uninstall it.", name)
    made.failing = found.failing
    _warn("fail", made.failing)
    made.drop(set(found.flaky))
    for _ in _add_tasks(made, count, found, grader, seed, play):
        if made.tasks:
            save_tasks([*others, *made.tasks], out)

    if not made.tasks:
        reasons = ", ".join(f"{reason} ({number})" for reason, number in made.rejected.most_common())
        cure = "A task needs a public function that some tests call, and that the others can do without"
        raise InputError(f"{folder}: no feature makes a task: {reasons or 'none was found'}. {cure}.")
    if len(made.tasks) < count:
        log.warning("Only %d of the %d tasks could be made from %s.", len(made.tasks), count, folder)
    return made


def _require_writable(out: Path) -> None:
    try:
        if out.is_dir():
            raise InputError(f"{out}: this is a folder. Give --out the name of a task file.")
        tempfile.TemporaryFile(dir=next(folder for folder in out.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise InputError(f"{out}: cannot write the tasks there: {error.strerror}. Give another --out.") from None


def _add_tasks(made: Made, count: int, found: Survey, grader: Grader, seed: int, play: Play | None) -> Iterator[None]:
    """Try features, a few at once but always in order, and yield whenever `made` has changed."""
    repository, flaky = found.repository, set(made.flaky)

    def attempt(feature: Feature) -> Task | Rejected:
        own_tests = feature.tests(found.coverage)
        try:
            if play:
                files = delete_by_agent(repository, feature, own_tests, play)
            else:
                files = delete_by_rule(repository, feature)
            return verify(repository, feature, files, own_tests, grader, flaky)
        except Rejected as rejection:
            return rejection

    done = [task.info["feature"] for task in made.tasks]
    hopeless: list[set[str]] = []  # the rule would fail again on any feature that holds one of these
    candidates = (
        feature
        for feature in features(repository.graph, found.coverage, seed)
        if feature.names not in done and not any(names <= set(feature.names) for names in hopeless)
    )
    in_a_row = 0
    with thread_pool(grader.workers) as pool:
        while in_a_row < PATIENCE and (batch := list(islice(candidates, min(grader.workers, count - len(made.tasks))))):
            results = map(attempt, batch) if play else pool.map(attempt, batch)  # a policy may not be thread-safe
            for feature, result in zip(batch, results, strict=True):
                if isinstance(result, Task):
                    made.tasks.append(result)
                    log.info("[%d/%d] %s (%d to pass)", len(made.tasks), count, result.id, len(result.fail_to_pass))
                    in_a_row = 0
                else:
                    log.info("Skipped %s: %s", task_id(repository, feature), ": ".join(result.args))
                    made.rejected[result.args[0]] += 1
                    hopeless += [] if play else [set(feature.names)]
                    in_a_row += 1
                made.drop(flaky.copy())
                yield


def _warn(fault: str, tests: list[str]) -> None:
    if tests:
        shown = ", ".join(tests[:5]) + (", ..." if len(tests) > 5 else "")
        log.warning("Left out %d of the tests, which %s: %s", len(tests), fault, printable(shown, keep=""))
