"""What git would ignore in a folder, found without starting git, so that no setting of a repository can act."""

import functools
import io
import os
from codecs import BOM_UTF8
from pathlib import Path

from dulwich.ignore import IgnoreFilter, Pattern, read_ignore_patterns
from dulwich.index import Index

Rule = tuple[bytes, Pattern]  # the folder that a pattern is relative to, with its slash, and the pattern


class Ignored:
    """Says of a place under `root` whether git ignores it: by .gitignore files and `info/exclude`, unless tracked.

    Those of an enclosing repository count too, unless it ignores `root` itself. A user's global list does not, since
    a task must be the same on every machine.
    """

    def __init__(self, root: Path) -> None:
        self._rules = functools.cache(self._read_rules)
        self._tracked = functools.cache(self._read_tracked)
        self.top = next((folder for folder in (root, *root.parents) if _git_folder(folder)), root)
        if self(root):
            self.top = root
            self._rules.cache_clear()

    def __call__(self, place: Path) -> bool:
        return self._is_excluded(place) and place not in self._tracked(place.parent)

    def _is_excluded(self, place: Path) -> bool:
        """The last pattern that matches decides."""
        if place == self.top:
            return False
        if (rules := self._rules(place.parent)) is None:
            return True
        name, is_folder = os.fsencode(place), place.is_dir() and not place.is_symlink()
        matching = (pattern for base, pattern in reversed(rules) if pattern.matches(name[len(base) :], is_folder))
        return next((pattern.is_exclude for pattern in matching), False)

    def _read_rules(self, folder: Path) -> list[Rule] | None:
        """Those that hold in `folder`. None if it is excluded, since no pattern can then bring back its files."""
        if git := _git_folder(folder):
            outer = _rules_in(git / "info/exclude", folder)
        elif self._is_excluded(folder):
            return None
        else:
            outer = [] if folder == self.top else self._rules(folder.parent) or []
        return outer + _rules_in(folder / ".gitignore", folder)

    def _read_tracked(self, folder: Path) -> set[Path]:
        """The files in the index of the repository that holds `folder`, and their folders."""
        if not (git := _git_folder(folder)):
            return set() if folder == self.top else self._tracked(folder.parent)
        try:
            names = list(Index(git / "index")) if (git / "index").is_file() else []
        except Exception as error:  # dulwich has many kinds for a damaged index
            raise ValueError(f"{git / 'index'} is damaged ({error})") from None
        files = {folder / os.fsdecode(name) for name in names}
        return files.union(*(file.parents for file in files))


def _git_folder(folder: Path) -> Path | None:
    """Where git keeps the repository whose top is `folder`. In a worktree or a submodule, a file names that place."""
    git = folder / ".git"
    if os.path.isfile(git):  # noqa: PTH113 (it never raises)
        return folder / os.fsdecode(git.read_bytes().removeprefix(b"gitdir:").strip())
    return git if os.path.isdir(git) else None  # noqa: PTH112


def _rules_in(file: Path, folder: Path) -> list[Rule]:
    if file.is_symlink() or not file.is_file():  # git follows no link here, and a pipe would hang us
        return []
    lines = read_ignore_patterns(io.BytesIO(file.read_bytes().removeprefix(BOM_UTF8)))
    base = os.fsencode(folder).rstrip(b"/") + b"/"
    return [(base, pattern) for pattern in IgnoreFilter(lines, path=str(file)).patterns]
