"""Turns a deletion into a task, if the tests show that it is one. Every way of deleting ends here."""

from typing import Any

from playground.factory.check import check_task
from playground.factory.deletion.features import Feature, Rejected
from playground.factory.deletion.hiding import file_of, hidden_tests, names_feature, visible_tests
from playground.factory.deletion.prompt import rebuilding_prompt
from playground.factory.deletion.repository import Repository
from playground.factory.leaks import find_leaks
from playground.tasks import Files, Grader, Task, Verdict, overlay
from playground.tasks.workspace import digest

FAMILY = "deletion"


def is_deletion(task: Task) -> bool:
    """Whether `task` was made here, and so can be combined."""
    return task.family == FAMILY and {"repo", "digest", "packages", "feature"} <= task.info.keys()


def task_id(repository: Repository, feature: Feature) -> str:
    return f"{repository.name}/{feature.title}-{digest(repository.digest, *feature.names)[:6]}"


def verify(
    repository: Repository, feature: Feature, files: Files, own_tests: set[str], grader: Grader, flaky: set[str]
) -> Task:
    """The task of getting from `files` back to the repository, or Rejected.

    Only `own_tests` and those that name the feature may fail. Tests found to be `flaky` are added to that set.
    """
    task = Task(
        id=task_id(repository, feature),
        prompt=rebuilding_prompt(feature, repository.graph),
        files=files,
        tests=hidden_tests(repository, feature),
        solution=repository.restoring(files),
        pass_to_pass=[test for test in repository.passing if test not in flaky],
        python=repository.python,
        timeout=repository.timeout,
        family=FAMILY,
        difficulty=feature.difficulty,
        info={
            "repo": repository.name,
            "digest": repository.digest,
            "packages": repository.packages,
            "feature": feature.names,
        },
    )
    task = _without_copies(task, repository)

    without = _grade(task, task.workspace(), grader, flaky)
    broken = [test for test in task.pass_to_pass if without.tests[test] != "passed" and test not in flaky]
    # A test module that needs the feature in order to be imported at all, as a base class say, is the feature's too.
    unimportable = {piece.path for piece in feature.dependents if without.tests.get(piece.path) == "error"}
    for test in broken:
        if not (test in own_tests or file_of(test) in unimportable or names_feature(test, repository, feature)):
            raise Rejected("other tests break", test)

    solved = _grade(task, overlay(task.workspace(), task.solution), grader, flaky)
    steady = [test for test in task.pass_to_pass if test not in flaky]
    if unsolved := [test for test in steady if solved.tests[test] != "passed"]:
        raise Rejected("the solution fails", unsolved[0])
    if not (failing := [test for test in steady if without.tests[test] not in ("passed", "skipped")]):
        raise Rejected("no test fails")
    task = _with(task, fail_to_pass=failing, pass_to_pass=[test for test in steady if without.tests[test] == "passed"])
    task = _without_own_tests(task, repository, feature, grader)

    review = check_task(_with(task, pass_to_pass=[]), grader)  # the other tests have had their runs
    if not review.ok:
        raise Rejected("it fails `tasks check`", *review.problems, *(leak.path for leak in review.leaks))
    return task


def _grade(task: Task, files: Files, grader: Grader, flaky: set[str]) -> Verdict:
    """Run every test, and then again the modules that hold a failure. A test that passes this time is `flaky`."""
    first = grader.grade(task, files)
    if first.timed_out:
        raise Rejected("the tests time out")
    modules = {file_of(test) for test in task.pass_to_pass if first.tests[test] != "passed"}
    if again := [test for test in task.pass_to_pass if file_of(test) in modules]:
        second = grader.grade(_with(task, pass_to_pass=again), files, "again")  # a new message, or the cache answers
        if second.timed_out:
            raise Rejected("the tests time out")
        flaky.update(test for test in again if (first.tests[test] == "passed") != (second.tests[test] == "passed"))
    return first


def _without_copies(task: Task, repository: Repository) -> Task:
    """Drop the files that hold the deleted code, such as built documentation."""
    leaks = find_leaks(task)
    if leak := next((leak for leak in leaks if repository.is_source(leak.path)), None):
        raise Rejected("the source holds a copy", leak.path)
    return _with(task, files=overlay(task.workspace(), {leak.path: None for leak in leaks}))


def _without_own_tests(task: Task, repository: Repository, feature: Feature, grader: Grader) -> Task:
    """Take the feature's tests out of the agent's sight, and with them any test module that then fails."""
    pruned = visible_tests(repository, feature, task.fail_to_pass)
    files = {path: pruned.get(path, content) for path, content in task.workspace().items()}
    affected = {*pruned, *map(file_of, task.fail_to_pass)}
    if modules := sorted(
        path for path in affected if path.endswith(".py") and path in repository.tests and path in files
    ):
        verdict = grader.grade(_with(task, files=files, tests={}, fail_to_pass=[], pass_to_pass=modules), files)
        known = {*task.fail_to_pass, *task.pass_to_pass, *modules}  # the rest failed before any deletion
        failed = [test for test, outcome in verdict.tests.items() if outcome in ("failed", "error") and test in known]
        files = overlay(files, dict.fromkeys(map(file_of, failed)))
    return _with(task, files=files)


def _with(task: Task, **changes: Any) -> Task:
    return task.model_copy(update=changes)
