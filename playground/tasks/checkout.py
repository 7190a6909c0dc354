"""A user's working folder, read for an agent: less what git ignores, and less what looks like a secret."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from playground.common import limits
from playground.common.errors import InputError
from playground.tasks.diff import make_diff
from playground.tasks.private import SECRET as SECRET  # released from this module
from playground.tasks.private import is_secret
from playground.tasks.workspace import Files, changed, clean_path, folders_of, is_by_product, read_files, warn_of

MAX_FILE_MB, MAX_TOTAL_MB = limits.SOLVE_FILE_MB, limits.SOLVE_MB
LIST_FILES = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
OPENED_BY_GIT = (".gitignore", ".gitattributes", ".git/HEAD", ".git/config", ".git/index", ".git/info/exclude")
GIT_SECONDS = 60  # its settings can name more files to open


@dataclass(frozen=True)
class Checkout:
    root: Path
    files: Files
    prefix: str
    """Where `root` lies in its git repository. `git apply` silently skips the paths that do not start with this."""

    @classmethod
    def read(cls, folder: str | Path, include: Sequence[str] = ()) -> "Checkout":
        """`include` has globs of files to read whatever they are. A link counts as a copy of a file that is read."""
        root = Path(folder).expanduser().resolve()
        if not root.is_dir():
            raise InputError(f"{folder}: no such folder. Give the repository's folder as --repo.")
        _refuse_pipes(root)
        sources = {path for path in _not_ignored(root) if _is_source(root, path)}
        readable = {path for path in sources if _is_readable(root, path)}
        large = {path for path in readable if (root / path).stat().st_size > MAX_FILE_MB * limits.MB}
        included = {path for pattern in include for path in _matching(root, pattern)}
        if held_back := large.union(filter(is_secret, readable)) - included:
            warn_of("The agent will not see these, which look secret or are large. --include adds one", held_back)
        links = {path for path in sources if os.path.islink(root / path)}  # noqa: PTH114 (it never raises)
        cure = "Give a smaller folder, or list the data in .gitignore"
        files = read_files(root, (readable | links | included) - held_back, MAX_TOTAL_MB, cure)
        return cls(root, files, _git(root, "rev-parse", "--show-prefix").removesuffix("\n"))

    def diff(self, files: Files) -> tuple[str, list[str]]:
        """A patch from the folder to `files`, and the paths that it changes."""
        paths = set(changed(self.files, files))
        if blocked := {path for path in paths if self._is_blocked(path)}:
            warn_of("The diff leaves out the changes to these links, or files that the agent never saw", blocked)
        if ignored := _ignored(self.root, paths - blocked - self.files.keys()):
            warn_of("The diff leaves out these new files, which git ignores", ignored)
        paths -= blocked | ignored
        if refused := self._refused(files, paths):
            warn_of("The diff leaves out the changes to these files, which `git apply` would refuse", refused)
        return self._patch(files, paths - refused), sorted(paths - refused)

    def _patch(self, files: Files, paths: set[str]) -> str:
        before, after = ({path: side[path] for path in paths if path in side} for side in (self.files, files))
        executable = {path for path in before if (self.root / path).stat().st_mode & 0o100}
        return make_diff(before, after, executable, self.prefix)

    def _refused(self, files: Files, paths: set[str]) -> set[str]:
        """The changes over which git would refuse the whole patch, as when it converts a file's text first."""
        if not paths or _applies(self.root, self._patch(files, paths)):
            return set()
        gone = paths - files.keys()
        refused = {path for path in gone if not _applies(self.root, self._patch(files, {path}))}
        for path in paths - gone:  # a file may need the place of a deleted folder, or the reverse
            making_way = {old for old in gone if old in folders_of(path) or path in folders_of(old)}
            if making_way & refused or not _applies(self.root, self._patch(files, {path, *making_way})):
                refused.add(path)
        return refused

    def _is_blocked(self, path: str) -> bool:
        """Whether git would refuse the change, and with it the whole patch."""
        place = self.root / path
        if place.resolve() != place or ".git" in path.lower().split("/"):
            return True
        if path in self.files:
            return not place.is_file()
        if any(inner.is_symlink() or (inner.is_dir() and not any(inner.iterdir())) for inner in place.rglob("*")):
            return True  # the folder would outlast its files, which `git apply --check` does not foresee
        in_the_way = [*place.rglob("*"), place, *(self.root / folder for folder in folders_of(path))]
        return any(
            other.is_file() and other.relative_to(self.root).as_posix() not in self.files for other in in_the_way
        )


@contextmanager
def _repository_of(folder: Path) -> Iterator[list[str]]:
    """Options for git. If the folder is in no repository, or in one that ignores it, its .gitignore still counts."""
    if _git(folder, *LIST_FILES):
        yield []
        return
    with tempfile.TemporaryDirectory() as empty:
        _git(Path(empty), "init", "--bare")
        yield [f"--git-dir={empty}", "--work-tree=."]


def _not_ignored(folder: Path) -> Iterator[str]:
    with _repository_of(folder) as options:
        listing = _git(folder, *options, *LIST_FILES)
    for path in (name.rstrip("/") for name in listing.split("\0")):
        if path in ("", ".") or (folder / path).is_symlink() or not (folder / path).is_dir():
            yield path
        else:  # a repository within this one
            yield from (f"{path}/{inner}" for inner in _not_ignored(folder / path))


def _ignored(folder: Path, paths: set[str]) -> set[str]:
    names = "".join(f"./{path}\0" for path in paths)  # so that none is taken for a pathspec
    with _repository_of(folder) as options:
        listing = _git(folder, *options, "check-ignore", "--no-index", "-z", "--stdin", stdin=names)
    return paths & {name.removeprefix("./") for name in listing.split("\0")}


def _applies(folder: Path, patch: str) -> bool:
    """It writes nothing. The repository's filters are programs, so they are switched off."""
    filters = _git(folder, "config", "-z", "--name-only", "--get-regexp", r"^filter\.").split("\0")[:-1]
    if any("=" in name for name in filters):  # -c cannot spell such a name, so the patch goes unchecked
        return True
    off = [word for name in filters for word in ("-c", f"{name}=")]
    return bool(_git(folder, *off, "apply", "--check", "--numstat", "--whitespace=nowarn", stdin=patch))


def _git(folder: Path, *arguments: str, stdin: str = "") -> str:
    """Its output, which is empty if it fails. A repository's settings could otherwise name a program to start."""
    command = ["git", "-c", "core.fsmonitor=", *arguments]
    environment = os.environ | {"GIT_ALLOW_PROTOCOL": "none"}  # a partial clone fetches, by a command of its choosing
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, input=stdin.encode(), capture_output=True, timeout=GIT_SECONDS
        )
    except subprocess.TimeoutExpired:
        cure = "See why `git status` hangs there: one of git's files may be a pipe"
        raise InputError(f"{folder}: git did not answer within {GIT_SECONDS} s. {cure}.") from None
    except FileNotFoundError:
        raise InputError("git is needed, to learn which files the repository ignores. Install it.") from None
    return "" if done.returncode else os.fsdecode(done.stdout)


def _refuse_pipes(root: Path) -> None:
    """git opens these files in every folder that it passes, and would wait for ever on a pipe."""
    for folder in [*root.parents, *(Path(inner) for inner, _, _ in os.walk(root))]:
        for path in (folder / name for name in OPENED_BY_GIT):
            if os.access(path, os.R_OK) and path.is_fifo():
                raise InputError(f"{path}: this is a pipe, on which git would hang. Remove it.")


def _is_source(root: Path, path: str) -> bool:
    places = (root / each for each in (path, *folders_of(path)))
    return _is_clean(path) and not any(place.name == "node_modules" or is_by_product(place) for place in places)


def _is_clean(path: str) -> bool:
    try:
        return clean_path(path) == path
    except ValueError:
        return False


def _is_readable(root: Path, path: str) -> bool:
    return _is_clean(path) and os.access(root / path, os.R_OK) and (root / path).is_file()


def _matching(root: Path, pattern: str) -> list[str]:
    try:
        found = [each for match in root.glob(pattern) for each in (match, *match.rglob("*"))]
    except (ValueError, NotImplementedError, IndexError):
        found = []
    names = (each.relative_to(root).as_posix() for each in found)
    if not (paths := [path for path in names if _is_readable(root, path)]):
        raise InputError(f"--include {pattern}: it matches no file. Write it relative to the repository.")
    return paths
