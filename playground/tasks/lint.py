"""The linter behind the agent's tool and the style reward: ruff, with fixed rules."""

import json
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ruff import find_ruff_bin  # type: ignore[import-untyped]

from playground.sandbox import Limits, Result, Sandbox, SandboxError
from playground.tasks.cache import Cache
from playground.tasks.workspace import Files, digest, to_bytes

# No settings file and no `noqa` comment can silence it, since the agent could write either.
ARGUMENTS = ["check", "--isolated", "--ignore-noqa", "--no-cache", "--select=E4,E7,E9,F", "--output-format=json"]
LIMITS = Limits()


class Finding(NamedTuple):
    path: str
    line: int
    code: str
    message: str


class Unlintable(Exception):
    """ruff works, but not on these files."""


class Linter:
    """ruff runs no code, so it needs no isolation. It uses the sandbox for its limits and its clearing up."""

    def __init__(self, workers: int) -> None:
        self.sandbox = Sandbox(Path(__file__).parent / "runners" / "command.py", isolated=False, workers=workers)
        self._cache: Cache[list[Finding]] = Cache()
        self._command = [find_ruff_bin(), *ARGUMENTS, "--no-respect-gitignore", "."]

    def lint(self, files: Files) -> list[Finding]:
        keys = {path: digest(path, {"": files[path]}) for path in sorted(files) if path.endswith(".py")}
        found = {path: known for path, key in keys.items() if (known := self._cache.get(key)) is not None}
        if new := {path: files[path] for path in keys if path not in found}:
            try:
                found |= self._run(new)
            except Unlintable as error:  # the model's doing, but we cannot tell in which file
                return [Finding(path, 1, "invalid-syntax", f"some file is {error} to lint") for path in new]
            for path in new:
                self._cache.put(keys[path], found[path])
        return [finding for path in keys for finding in found[path]]

    def _run(self, files: Files) -> dict[str, list[Finding]]:
        # Numbered folders, since ruff skips names like `build`. One name matters to its rules.
        paths = list(files)
        names = ["__init__.py" if PurePosixPath(path).name == "__init__.py" else "file.py" for path in paths]
        copies = {f"{i}/{names[i]}": to_bytes(files[path]) for i, path in enumerate(paths)}
        found: dict[str, list[Finding]] = {path: [] for path in paths}
        for item in json.loads(self._report(copies)):
            path = paths[int(Path(item["filename"]).parent.name)]
            found[path].append(
                Finding(path, item["location"]["row"], item["code"] or "invalid-syntax", item["message"])
            )
        return found

    def _report(self, files: dict[str, bytes]) -> bytes:
        """A failure is ours only if ruff cannot lint an empty file either. Otherwise the files get a second try."""
        request = {"arguments": self._command, "memory_mb": LIMITS.memory_mb, "stdout_is_report": True}

        def ruff(files: dict[str, bytes]) -> Result:
            return self.sandbox.run(files, request, LIMITS)

        if is_whole(result := ruff(files)):
            return result.report
        if not is_whole(trial := ruff({"file.py": b""})):
            raise SandboxError(f"ruff failed with status {trial.status}: {trial.output.strip()}")
        if is_whole(result := ruff(files)):
            return result.report
        raise Unlintable("nested too deeply" if "stack overflow" in result.output else "too large")


def is_whole(result: Result) -> bool:
    """A report that was cut at the sandbox's limit lacks the bracket that closes it, at the start of a line."""
    return result.status in (0, 1) and result.report.rstrip().rpartition(b"\n")[2] in (b"]", b"[]")
