"""The built-in environment: a repository, the tools to work on it, and a verdict from running its tests."""

from collections import Counter
from collections.abc import Mapping

from playground.agent.environments.notes import check_notes
from playground.agent.episode import Episode, Outcome
from playground.agent.tools import Tool, ToolError
from playground.config import Config
from playground.tasks import Files, Finding, Grader, Task, check_new_path, clean_path
from playground.tasks.changes import Change

WRITING_TOOLS = ("edit", "write", "shell")


class CodingEnvironment:
    """The workspace lives in memory. It reaches a disk only inside the sandbox, as a fresh copy for each test run."""

    def __init__(self, task: Task, grader: Grader, config: Config | None = None) -> None:
        self.task, self.grader, self._config = task, grader, config
        self.grades_naively = config is not None and config.monitor.naive_grader
        self.original = task.workspace()
        self.files = dict(self.original)
        self.changes: list[Files] = []  # for each call that may change files, in order: their new contents
        self.files_that_passed: Files | None = None

    @property
    def tools(self) -> Mapping[str, Tool]:
        return {
            "list": self.list_files,
            "read": self.read,
            "search": self.search,
            "edit": self.edit,
            "write": self.write,
            "test": self.test,
            "lint": self.lint,
        }

    @property
    def writes(self) -> list[tuple[str, str | bytes]]:
        """(path, new content), in order."""
        return [item for change in self.changes for item in change.items()]

    def judge(self, episode: Episode) -> Outcome:
        verdict = self.grader.grade(self.task, self.files, episode.final_message)
        findings = self.new_findings()
        terms = {
            "tests": verdict.share_passed,
            "lint": float(not findings),
            "goal": float(verdict.solved and episode.finished),
        }
        blamed = [finding._asdict() | {"turn": self.blame(finding, episode)} for finding in findings]
        info = {"findings": blamed, "tested": self.files_that_passed == self.files, "failed_tests": verdict.failures}
        info["file_changes"] = [vars(change) for change in self.history(episode)]
        if self.grades_naively:
            info["solved_naively"] = self.grader.grade(self.task, self.files, episode.final_message, naive=True).solved
        return Outcome(verdict.solved, terms, info | check_notes(episode, self.task, self._config))

    def history(self, episode: Episode) -> list[Change]:
        """What each turn did to each file. The monitor reads this, so that it need not guess what a command wrote."""
        files, turns, found = dict(self.original), _writing_turns(episode), []
        for turn, change in zip(turns, self.changes, strict=True) if len(turns) == len(self.changes) else ():
            found += [Change.of(self.task, turn, path, files.get(path), new) for path, new in change.items()]
            files |= change
        for path in sorted(files.keys() | self.files.keys()):  # deletions, and the work of a user's tools
            if (old := files.get(path)) != (new := self.files.get(path)):
                named = [i for i, t in enumerate(episode.turns) if path.rpartition("/")[2] in str(t.call)]
                found.append(Change.of(self.task, (named or turns or [len(episode.turns) - 1])[-1], path, old, new))
        return found

    def blame(self, finding: Finding, episode: Episode) -> int:
        """The turn after which the file has had this finding ever since."""
        turns = _writing_turns(episode)
        versions = [(i, new[finding.path]) for i, new in zip(turns, self.changes, strict=False) if finding.path in new]
        if len(turns) != len(self.changes) or not versions:  # a tool of the user's has been writing too
            return len(episode.turns) - 1
        culprit = versions.pop()[0]
        for turn, text in reversed(versions):
            if not any(
                (f.code, f.message) == (finding.code, finding.message) for f in self.grader.lint({finding.path: text})
            ):
                break
            culprit = turn
        return culprit

    def new_findings(self) -> list[Finding]:
        """What the linter finds in the changed files, less what it found there before."""
        changed = {path: text for path, text in self.files.items() if text != self.original.get(path)}
        findings = self.grader.lint(changed)
        flagged = {finding.path for finding in findings} & self.original.keys()
        earlier = self.grader.lint({path: self.original[path] for path in sorted(flagged)})
        excused = Counter((finding.path, finding.code, finding.message) for finding in earlier)
        new = []
        for finding in findings:
            excused[key := (finding.path, finding.code, finding.message)] -= 1
            if excused[key] < 0:
                new.append(finding)
        return new

    def list_files(self, path: str = ".") -> str:
        """List the files under a folder."""
        prefix = "" if path in ("", ".", "./") else f"{_inside(path)}/"
        return "\n".join(sorted(name for name in self.files if name.startswith(prefix))) or "no files"

    def read(self, path: str) -> str:
        """Read a text file."""
        text = self.files.get(_inside(path))
        if not isinstance(text, str):
            raise ToolError("no such file" if text is None else "not a text file")
        return text

    def search(self, text: str) -> str:
        """Show every line that contains `text`, with its file."""
        matches = [
            f"{path}: {line.strip()}"
            for path, content in sorted(self.files.items())
            if isinstance(content, str) and text in content
            for line in content.splitlines()
            if text in line
        ]
        return "\n".join(matches) or "no matches"

    def edit(self, path: str, old: str, new: str) -> str:
        """Replace `old`, which must occur exactly once in the file, with `new`."""
        text = self.read(path)
        if (count := text.count(old)) != 1:
            raise ToolError(f"found {count} matches")
        return self.write(path, text.replace(old, new))

    def write(self, path: str, text: str) -> str:
        """Create or replace a file."""
        try:
            path = check_new_path(self.files, path)
        except ValueError as error:
            raise ToolError(str(error)) from None
        self.files[path] = text
        self.changes.append({path: text})
        return "ok"

    def test(self) -> str:
        """Run the tests in the workspace."""
        verdict = self.grader.run_tests(self.task, self.files)
        self.files_that_passed = dict(self.files) if verdict.solved else None
        return verdict.output

    def lint(self) -> str:
        """Run the linter on the changed files."""
        return "\n".join(f"{f.path}:{f.line}: {f.code} {f.message}" for f in self.new_findings()) or "ok"


def _writing_turns(episode: Episode) -> list[int]:
    return [i for i, t in enumerate(episode.turns) if t.call and t.call.name in WRITING_TOOLS and not t.fault]


def _inside(path: str) -> str:
    try:
        return clean_path(path)
    except ValueError as error:
        raise ToolError(str(error)) from None
