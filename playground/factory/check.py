"""Verifies tasks: the solution passes, doing nothing fails, and the workspace does not give the answer away."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from playground.common.errors import InputError
from playground.common.threads import thread_pool
from playground.factory.leaks import Leak, find_leaks
from playground.factory.reference import edits, with_bodies
from playground.sandbox import SandboxError
from playground.tasks import FINAL_MESSAGE, Grader, Task, Verdict, overlay


@dataclass(frozen=True)
class Review:
    id: str
    problems: list[str]  # why the tests cannot be relied on
    leaks: list[Leak]

    @property
    def valid(self) -> bool:
        return not self.problems

    @property
    def ok(self) -> bool:
        return self.valid and not self.leaks


def check_task(task: Task, grader: Grader) -> Review:
    """A task with no solution can only be shown to be unsolved at the start."""
    try:
        return Review(task.id, list(problems(task, grader)), find_leaks(task))
    except InputError as error:  # such as a missing interpreter, which the other tasks may not need
        return Review(task.id, [str(error)], [])


def check_tasks(tasks: Sequence[Task], grader: Grader) -> Iterator[Review]:
    """`check_task` on each, in order, with all the grader's workers."""
    with thread_pool(grader.workers) as pool:
        yield from pool.map(lambda task: check_task(task, grader), tasks)


def problems(task: Task, grader: Grader) -> Iterator[str]:
    workspace = task.workspace()

    def grade(changes: Mapping[str, str | None]) -> Verdict:
        try:
            return grader.grade(task, overlay(workspace, changes), changes.get(FINAL_MESSAGE) or "")
        except SandboxError:
            grader.check([task])  # it may be this task alone that lacks pytest or a program
            raise

    if task.solution and not (verdict := grade(task.solution)).solved:
        grader.check([task])  # a missing program is the better explanation
        yield f"The solution fails: {why_unsolved(task, verdict)}"
        return
    untouched = grade({})
    if untouched.solved:
        yield "The untouched workspace passes. Add a test that fails without the solution."
        return
    if not task.solution:
        grader.check([task])
    if passing := [test for test in task.fail_to_pass if untouched.tests.get(test) == "passed"]:
        yield f"{passing[0]} passes on the untouched workspace. Move it from fail_to_pass to pass_to_pass."
    failing = [] if untouched.timed_out else [test for test in untouched.required if untouched.tests[test] != "passed"]
    if broken := [test for test in failing if covers(task.pass_to_pass, test) and not covers(task.fail_to_pass, test)]:
        yield f"{broken[0]} does not pass on the untouched workspace. Move it from pass_to_pass to fail_to_pass."
    if task.solution and grade(empty_solution(task)).solved:
        yield "An empty solution passes. Add a test of what the missing code does."


def covers(nodes: Sequence[str], test: str) -> bool:
    """A folder, a file, a class or a parametrised function stands for the tests inside it."""
    return any(test == node or test.startswith((f"{node}::", f"{node}[", f"{node}/")) for node in nodes)


def empty_solution(task: Task) -> dict[str, str | None]:
    """The solution with `pass` for the body of each function that it writes; failing that, with its files empty."""
    return {**task.solution, **(with_bodies(task, "pass") or {edit.path: "" for edit in edits(task)})}


def why_unsolved(task: Task, verdict: Verdict) -> str:
    lines = [line for line in verdict.output.split("\n") if line.startswith(("FAILED ", "ERROR ", "stopped at "))]
    unmet = [f"{test} is {verdict.tests[test]}" for test in verdict.required if verdict.tests[test] != "passed"]
    reason = "; ".join(lines[:3] or [*unmet[:3], " ".join(verdict.output.split())[:300]])
    ignored = [path for path in task.solution if not task.may_edit(path) and path != FINAL_MESSAGE]
    return reason + (f". Its change to {ignored[0]} never reaches the grader; see `editable`." if ignored else "")
