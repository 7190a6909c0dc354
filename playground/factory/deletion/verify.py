"""Turns a deletion into a task, if the tests show that it is one. Every way of deleting ends here."""

from typing import Any

from playground.factory.check import check_task
from playground.factory.deletion.features import Feature, Rejected
from playground.factory.deletion.hiding import file_of, hidden_tests, names_feature, visible_tests
from playground.factory.deletion.prompt import rebuilding_prompt
from playground.factory.deletion.repository import Repository
from playground.factory.leaks import find_leaks
from playground.tasks import Files, Grader, Task, Verdict, overlay
from playground.tasks.deletions import FAMILY
from playground.tasks.workspace import digest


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

    without = _grade(task, task.workspace(), grader)
    others = [test for test in _unpassed(task, without) if test not in own_tests]
    others = [test for test in others if not names_feature(test, repository, feature)]
    if broken := _failing_again(others, task, task.workspace(), grader, flaky):
        raise Rejected("other tests break", broken[0])

    solution = overlay(task.workspace(), task.solution)
    if unsolved := _failing_again(_unpassed(task, _grade(task, solution, grader)), task, solution, grader, flaky):
        raise Rejected("the solution fails", unsolved[0])

    steady = [test for test in task.pass_to_pass if test not in flaky]
    # A module may need the feature to be imported at all, as a base class say. By now all its tests are the feature's.
    unimportable = {piece.path for piece in feature.dependents if without.tests.get(piece.path) == "error"}
    # A test that is skipped, or is no longer generated, would not fail for whoever runs it by its id.
    failing = [t for t in steady if without.tests[t] in ("failed", "error") or file_of(t) in unimportable]
    if not failing:
        raise Rejected("no test fails")
    task = _with(task, fail_to_pass=failing, pass_to_pass=[test for test in steady if without.tests[test] == "passed"])
    task = _without_own_tests(task, repository, feature, grader)

    review = check_task(_with(task, pass_to_pass=[]), grader)  # a second run each way, and one with empty bodies
    if not review.ok:
        raise Rejected("it fails `tasks check`", *review.problems, *(leak.path for leak in review.leaks))
    return task


def _grade(task: Task, files: Files, grader: Grader, message: str = "") -> Verdict:
    if (verdict := grader.grade(task, files, message)).timed_out:
        raise Rejected("the tests time out")
    return verdict


def _unpassed(task: Task, verdict: Verdict) -> list[str]:
    return [test for test in task.pass_to_pass if verdict.tests[test] != "passed"]


def _failing_again(tests: list[str], task: Task, files: Files, grader: Grader, flaky: set[str]) -> list[str]:
    """Give a second run to `tests`, which should not have failed. Those that now pass are `flaky`."""
    if not tests:
        return []
    task = _with(task, pass_to_pass=tests)
    failing = _unpassed(task, _grade(task, files, grader, "again"))  # a new message, or the cache would answer
    flaky.update(set(tests) - set(failing))
    return failing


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
