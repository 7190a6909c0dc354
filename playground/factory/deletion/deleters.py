"""The two ways to delete a feature: by rule, and by asking an agent. Each returns the workspace without it."""

from collections.abc import Callable

from playground.factory.deletion import edit
from playground.factory.deletion.features import Feature, Rejected
from playground.factory.deletion.hiding import hidden_tests
from playground.factory.deletion.pieces import by_path, split
from playground.factory.deletion.prompt import removal_prompt
from playground.factory.deletion.repository import Repository
from playground.factory.deletion.verify import task_id
from playground.factory.leaks import find_leaks
from playground.factory.syntax import NOT_PYTHON
from playground.tasks import Files, Task

Play = Callable[[Task], Files]  # runs an episode on a task, and returns the workspace that it leaves


def delete_by_rule(repository: Repository, feature: Feature) -> Files:
    edited = {path: edit.delete(repository.files[path], pieces) for path, pieces in by_path(feature.deleted).items()}
    return repository.files | edited


def delete_by_agent(repository: Repository, feature: Feature, own_tests: set[str], play: Play) -> Files:
    """The agent's changes to tests, settings and binary files are ignored, as on any task."""
    task = Task(
        id=f"remove/{task_id(repository, feature)}",
        prompt=removal_prompt(feature),
        files=repository.files,
        tests=hidden_tests(repository, feature),
        pass_to_pass=[test for test in repository.passing if test not in own_tests],
        python=repository.python,
        timeout=repository.timeout,
        family="removal",
        difficulty=feature.difficulty,
    )
    fixed = {path: old for path, old in repository.files.items() if repository.is_test(path) or isinstance(old, bytes)}
    files = task.with_edits(play(task)) | fixed
    _require_gone(repository, feature, files)
    return files


def _require_gone(repository: Repository, feature: Feature, files: Files) -> None:
    """The feature must be deleted: neither left, emptied, renamed, moved nor commented out."""
    solution = repository.restoring(files)
    for path in sorted({*solution, *(piece.path for piece in feature.described)}):
        if not (path.endswith(".py") and repository.is_source(path)):
            continue
        try:
            left = {str(piece) for piece in split(path, files.get(path, "")) if piece.is_code}
        except NOT_PYTHON:
            raise Rejected("the agent left invalid Python", path) from None
        if remaining := left.intersection(feature.names):
            raise Rejected("the agent left the feature in", min(remaining))
        if added := left - set(map(str, repository.graph.pieces.get(path, []))):
            raise Rejected("the agent added code", min(added))
    # The leak search is lenient with the files that a solution edits, so it gets them under other names.
    edited = {path: files[path] for path in solution if path in files}
    copies = {f".edited/{path}": content for path, content in edited.items()}
    if leaks := find_leaks(Task(id="copies", prompt="", files=edited | copies, solution=solution)):
        raise Rejected("the agent left a copy", leaks[0].path.removeprefix(".edited/"))
