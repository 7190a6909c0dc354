"""A repository with nothing deleted yet, and the tests that it is known to pass."""

import io
import re
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from playground.common.errors import InputError
from playground.factory.deletion.graph import Graph
from playground.factory.deletion.settings import Settings
from playground.tasks import Files
from playground.tasks.task import HARNESS, TEST_CODE
from playground.tasks.workspace import changed, read_folder, require_size

BUILT = ("build", "dist")  # each holds a second copy of the code
# Folders that tools leave behind, each with the words by which Python code shows that it needs one.
BY_PRODUCTS = {
    r"htmlcov": r"htmlcov",
    r"node_modules": r"node_modules|[\"'](node|npm|npx)[\"' ]",
    r"[^/]+\.egg-info": r"importlib[._]metadata|importlib import .*metadata|pkg_resources|egg-info",
}
MAY_BE_NEEDED = ("*htmlcov", "*node_modules", "*.egg-info")  # those folders, which git usually ignores
NEVER_TESTED = re.compile(r"setup\.py|noxfile\.py|docs?/(.*/)?conf\.py")
MAX_BYTES = 50 << 20


@dataclass(frozen=True)
class Repository:
    name: str
    digest: str
    """Of the files as they were read. Tasks with the same digest have the same repository."""
    files: Files
    tests: Files
    """The files that hold the tests. Those that we made from docstrings are not in `files`."""
    packages: list[str]
    """The folders and single modules whose code the tests run. Features come from these."""
    passing: list[str]
    python: str | None = None
    timeout: float | None = None

    def is_test(self, path: str) -> bool:
        return path in self.tests or is_test_support(path)

    def is_source(self, path: str) -> bool:
        return not self.is_test(path) and any(path == top or path.startswith(f"{top}/") for top in self.packages)

    def restoring(self, files: Files) -> dict[str, str | None]:
        """The changes that turn `files` back into the repository. No deletion touches a binary file."""
        changes = changed(files, self.files)
        return {path: None if text is None else str(text) for path, text in sorted(changes.items())}

    @cached_property
    def graph(self) -> Graph:
        code = {path: content for path, content in self.files.items() if path.endswith(".py")}
        sources = {path: content for path, content in code.items() if self.is_source(path)}
        tests = {path: content for path, content in code.items() if self.is_test(path)}
        return Graph(sources, tests, Settings.read(self.files).roots)


def is_test_support(path: str) -> bool:
    """Whether `path` is one that an agent's changes never reach."""
    return bool(TEST_CODE.fullmatch(path) or HARNESS.fullmatch(path))


def read_repository(folder: Path, task_file: Path | None = None, include: Sequence[str] = ()) -> Files:
    """The files that every task will carry, by-products aside."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Give the top folder of a repository that has pytest tests.")
    files = read_folder(folder, *MAY_BE_NEEDED, *include)
    if task_file and task_file.resolve().is_relative_to(folder.resolve()):
        files.pop(task_file.resolve().relative_to(folder.resolve()).as_posix(), None)
    built = tuple(f"{top}/" for top in BUILT if f"{top}/__init__.py" not in files)
    files = {path: content for path, content in files.items() if not path.startswith(built)}
    sizes = {path: len(content) for path, content in without_by_products(files).items()}
    require_size(folder, sizes, MAX_BYTES >> 20, "Each task would carry them all, so use a copy without the data")
    return {path: _as_text(content) if path.endswith(".py") else content for path, content in files.items()}


def without_by_products(files: Files) -> Files:
    for folder, need in BY_PRODUCTS.items():
        rest = {path: content for path, content in files.items() if not re.search(rf"(^|/){folder}/", path)}
        code = (text for path, text in rest.items() if path.endswith(".py") and not NEVER_TESTED.fullmatch(path))
        if len(rest) < len(files) and not any(re.search(need, str(text)) for text in code):
            files = rest
    return files


def _as_text(source: str | bytes) -> str | bytes:
    """A module in another encoding becomes UTF-8, since an agent can read and write nothing else."""
    if isinstance(source, str):
        return source
    try:
        text = source.decode(tokenize.detect_encoding(io.BytesIO(source).readline)[0])
    except (SyntaxError, UnicodeError):
        return source
    return re.sub(r"(coding[:=][ \t]*)[-\w.]+", r"\1utf-8", text, count=1)
