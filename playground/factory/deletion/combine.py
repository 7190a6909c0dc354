"""Makes a harder task from two of the same repository."""

from playground.factory.deletion.deleters import delete_by_rule
from playground.factory.deletion.features import Feature, Rejected
from playground.factory.deletion.repository import Repository
from playground.factory.deletion.verify import verify
from playground.tasks import Grader, Task, overlay
from playground.tasks.deletions import is_deletion


def combine(a: Task, b: Task, grader: Grader) -> Task | None:
    """The verified task that lacks both features, whichever way round they are given. Its difficulty is above either's.

    None if they are not deletions from one repository, if one holds the other, or if the tests reject the result.
    The repository is rebuilt and both are deleted afresh, which never conflicts as a merge of two edits could.
    """
    if not (is_deletion(a) and is_deletion(b) and a.info["digest"] == b.info["digest"]):
        return None
    a, b = sorted([a, b], key=lambda task: task.id)
    repository = _restore(a, b)
    names = [name.rpartition("::") for name in a.info["feature"] + b.info["feature"]]
    seeds = [piece for path, _, name in names for piece in repository.graph.named(path, name)]
    feature = Feature.around(seeds, repository.graph)
    if feature.difficulty <= max(a.difficulty, b.difficulty):
        return None
    try:
        own_tests = {*a.fail_to_pass, *b.fail_to_pass}
        return verify(repository, feature, delete_by_rule(repository, feature), own_tests, grader, set())
    except Rejected:
        return None


def _restore(task: Task, other: Task) -> Repository:
    files = overlay(task.workspace(), task.solution)
    files |= {path: text for path, text in task.tests.items() if path in files or path.endswith(".py")}
    shared = {*other.fail_to_pass, *other.pass_to_pass}
    passing = sorted(shared.intersection(task.fail_to_pass + task.pass_to_pass))
    name, digest, packages = (task.info[key] for key in ("repo", "digest", "packages"))
    return Repository(name, digest, files, dict(task.tests), packages, passing, task.python, task.timeout)
