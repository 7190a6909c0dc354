"""One task: what the agent is asked, what it sees, and how its work is judged."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, PrivateAttr, field_validator

from playground.tasks.workspace import (
    EVERYTHING,
    Files,
    changed,
    clean_path,
    digest,
    folders_of,
    from_bytes,
    matches,
    overlay,
    read_folder,
)

FORMAT = 1

PYTEST_SETTINGS = r"conftest\.py|\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg"
START_UP = r"(site|user)customize(\.py|/.*)|.*\.(pth|py[co])|(__pycache__|.*\.(dist|egg)-info)/.*"
FRAMEWORKS = r"(src/|tests?/)?(unittest|doctest)(\.py|/__init__\.py)"  # these would be imported for the real ones
HARNESS = re.compile(f"(.*/)?({PYTEST_SETTINGS}|{START_UP})|{FRAMEWORKS}")
TEST_CODE = re.compile(r"(.*/)?(test_[^/]*\.py|[^/]*_test\.py|tests?/.*)")

# A task with a `command` has these too.
NODE_BUILD = r"package(-lock)?\.json|\.(npm|mocha|babel)rc.*|(jest|vitest|vite|babel)\.config\..*|node_modules/.*"
JAVA_BUILD = r"(pom|build)\.xml|.*\.(gradle(\.kts)?|class|jar)|(gradle|junit-platform)\.properties|gradlew|mvnw"
BUILD = re.compile(rf"(.*/)?({NODE_BUILD}|{JAVA_BUILD}|(\.mvn|META-INF/services)/.*|(GNUm|M|m)akefile)")
OTHER_TEST_CODE = re.compile(
    r"(.*/)?(__(tests|mocks|snapshots)__/.*|([^/]*[._-])?(test|spec)\.\w+|test-[^/]*|(Test[A-Z]\w*|\w*Tests?)\.(java|kt))"
)
TEST_SCRIPT = re.compile(r".*(test|run|check|report)[^/]*", re.IGNORECASE)


def read_content(value: object) -> str | bytes | None:
    if isinstance(value, dict) and value.keys() == {"base64"} and isinstance(value["base64"], str):
        try:
            value = base64.b64decode("".join(value["base64"].split()), validate=True)
        except ValueError:
            raise ValueError("this is not valid base64; encode the file again") from None
    if isinstance(value, bytes):
        return from_bytes(value)
    if value is None or isinstance(value, str):
        return value
    raise ValueError('it should be a valid string, null, or {"base64": "..."} for a binary file')


def write_content(content: str | bytes | None) -> Any:
    return {"base64": base64.b64encode(content).decode()} if isinstance(content, bytes) else content


Content = Annotated[str | bytes | None, PlainValidator(read_content), PlainSerializer(write_content)]


@dataclass
class Snapshots:
    """Repos as they were when first read, shared by the tasks of one file or one run. No part of a task's equality."""

    hashes_hidden: bool = field(default=False, compare=False)
    """Whether digests cover the files that are left out too, as in a run that the first release began."""
    _repos: dict[tuple, Files] = field(default_factory=dict, compare=False, repr=False)
    _contents: dict[str | bytes, str | bytes] = field(default_factory=dict, compare=False, repr=False)

    def of(self, repo: Path, include: Sequence[str]) -> Files:
        """Equal contents are held once, so that many versions of one repository cost little more than one."""
        if (key := (repo, *include)) not in self._repos:
            files = {path: self._contents.setdefault(text, text) for path, text in read_folder(repo, *include).items()}
            self._repos.setdefault(key, files)  # another thread may have been faster
        return self._repos[key]


class Task(BaseModel):
    """A line of a task file. docs/tasks.md describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str = Field(min_length=1, coerce_numbers_to_str=True)
    prompt: str
    files: dict[str, Content] = Field(default_factory=dict)
    repo: Path | None = None
    include: list[str] = Field(default_factory=list)
    tests: dict[str, str] = Field(default_factory=dict)
    solution: dict[str, str | None] = Field(default_factory=dict)
    fail_to_pass: list[str] = Field(default_factory=list)
    pass_to_pass: list[str] = Field(default_factory=list)
    editable: list[str] | None = None
    python: str | None = Field(default=None, min_length=1)
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    command: str | None = None
    family: str = "coding"
    difficulty: int = 0
    info: dict[str, Any] = Field(default_factory=dict)
    format: int = Field(default=FORMAT, ge=1, le=FORMAT)
    _snapshots: Snapshots = PrivateAttr(default_factory=Snapshots)

    @field_validator("files", "tests", "solution")
    @classmethod
    def _clean_paths(cls, files: dict[str, Any]) -> dict[str, Any]:
        clean = {clean_path(path.rstrip("/") if text is None else path): text for path, text in files.items()}
        if len(clean) < len(files):
            raise ValueError("two paths name the same file; keep one")
        for path, text in clean.items():
            for folder in folders_of(path):
                if text is not None and clean.get(folder) is not None:
                    raise ValueError(f"{folder!r} is both a file and a folder; rename one")
        return clean

    @field_validator("fail_to_pass", "pass_to_pass")
    @classmethod
    def _clean_ids(cls, ids: list[str]) -> list[str]:
        return [clean_path(path.rstrip("/")) + colons + name for path, colons, name in (i.partition("::") for i in ids)]

    def sharing(self, snapshots: Snapshots) -> Self:
        """The same task, with its `repo` taken from `snapshots`."""
        task = self.model_copy()
        task._snapshots = snapshots
        return task

    @property
    def snapshot(self) -> Mapping[str, str | bytes]:
        """The files of `repo`, which is read only once."""
        return self._snapshots.of(self.repo, self.include) if self.repo else {}

    def workspace(self) -> Files:
        """A fresh copy of what the agent sees."""
        return overlay(self.snapshot, self.files)

    @property
    def digest(self) -> str:
        """Equal for two tasks with the same prompt, workspace and tests, whatever their ids."""
        hashed = self.model_copy(update={"include": [EVERYTHING]}) if self._snapshots.hashes_hidden else self
        return digest(self.prompt, hashed.workspace(), self.tests)

    def may_edit(self, path: str) -> bool:
        """Whether a change to `path` reaches the grader. No glob covers the harness: its files must be named."""
        is_harness = HARNESS.fullmatch(path) or (self.command and BUILD.fullmatch(path))
        if self.editable is None:
            return not (is_harness or self.is_test_code(path))
        if is_harness:
            return path in (glob.removeprefix("./").rstrip("/") for glob in self.editable)
        return matches(path, self.editable)

    def is_test_code(self, path: str) -> bool:
        """By its name, or as a script such as `run.sh` that the command starts and the solution leaves alone."""
        if not self.command:
            return bool(TEST_CODE.fullmatch(path))
        is_started = path in re.split(r"[\s;&|=\"']+(?:\./)?", f" {self.command}") and path not in self.solution
        return bool(
            TEST_CODE.fullmatch(path) or OTHER_TEST_CODE.fullmatch(path) or (is_started and TEST_SCRIPT.fullmatch(path))
        )

    def with_edits(self, files: Mapping[str, str | bytes]) -> Files:
        """The original workspace, with those of the changes in `files` that may reach the grader."""
        original = self.workspace()
        changes = changed(original, files)
        return overlay(original, {path: content for path, content in changes.items() if self.may_edit(path)})
