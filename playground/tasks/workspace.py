"""A workspace is a dict from path to content. `read_files` makes one from the disk, for every kind of repository."""

import functools
import hashlib
import logging
import os
import posixpath
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from playground.common import limits
from playground.common.errors import InputError
from playground.common.files import RUN_MARK
from playground.tasks.private import holds_answers, is_secret

log = logging.getLogger(__name__)

Files = dict[str, str | bytes]  # bytes only for what is not UTF-8

MAX_NAME_BYTES, MAX_PATH_BYTES = limits.NAME_BYTES, limits.PATH_BYTES
# History, caches and compiled code can all give away code that a task has removed.
LEFT_OUT = re.compile(
    r"\.(git|hg|svn|tox|nox|hypothesis|pytype|pyre|coverage|\w+_cache)|__pycache__|.*\.(py[co]|class)"
)
MARKS = ("pyvenv.cfg", RUN_MARK)  # of a virtual environment, and of a run folder, which holds hidden tests
SMALLER = "Give a smaller folder, without the data"
EVERYTHING = "*"  # as a glob


@functools.lru_cache(maxsize=4096)
def clean_path(path: str) -> str:
    """`path` as a normalised relative POSIX path. ValueError if it could not name a file inside a workspace."""
    shown = ascii(path if len(path) <= 80 else path[:77] + "...")
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", path):
        raise ValueError(f"the path {shown} has a character that a file name cannot hold")
    if "\\" in path:
        raise ValueError(f"the path {shown} has a backslash; separate folders with /")
    clean = posixpath.normpath(path)
    if clean.split("/")[0] in ("", "..") or re.match(r"[A-Za-z]:/", clean):
        raise ValueError(f"the path {shown} is outside the workspace; give a relative path inside it")
    if clean == "." or path.endswith("/"):
        raise ValueError(f"the path {shown} names no file")
    if len(clean.encode()) > MAX_PATH_BYTES or any(len(name.encode()) > MAX_NAME_BYTES for name in clean.split("/")):
        raise ValueError(f"the path {shown} is too long")
    return clean


def check_new_path(files: Mapping[str, object], path: str) -> str:
    """`clean_path(path)`, and a ValueError too if writing there would make one name both a file and a folder."""
    path = clean_path(path)
    if path not in files:
        if file := next((folder for folder in folders_of(path) if folder in files), None):
            raise ValueError(f"{file!r} is a file, so it cannot hold {path!r}")
        if any(other.startswith(path + "/") for other in files):
            raise ValueError(f"{path!r} is a folder")
    return path


def folders_of(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def overlay(base: Mapping[str, str | bytes], top: Mapping[str, str | bytes | None]) -> Files:
    """`top` laid over `base`. None deletes a file or a folder, and `top` wins where a file meets a folder."""
    if not top:
        return dict(base)
    added = {path: content for path, content in top.items() if content is not None}
    needed = {folder for path in added for folder in folders_of(path)}
    kept = {
        path: content
        for path, content in base.items()
        if path not in top and path not in needed and ("/" not in path or top.keys().isdisjoint(folders_of(path)))
    }
    return kept | added


def changed(old: Files, new: Mapping[str, str | bytes]) -> dict[str, str | bytes | None]:
    """What to `overlay` on `old` to get `new`: each file that differs, and None for each that has gone."""
    return {path: new.get(path) for path in {**old, **new} if old.get(path) != new.get(path)}


def to_bytes(content: str | bytes) -> bytes:
    return content if isinstance(content, bytes) else content.encode(errors="surrogatepass")


def from_bytes(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def digest(*parts: str | Mapping[str, str | bytes]) -> str:
    """A hash of strings and workspaces, whatever the order of their files."""
    hasher = hashlib.sha256()
    for part in parts:
        for path, content in [("", part)] if isinstance(part, str) else sorted(part.items()):
            data = to_bytes(content)
            hasher.update(b"%b\0%d\0%b" % (to_bytes(path), len(data), data))
        hasher.update(b"\1")
    return hasher.hexdigest()


def matches(path: str, globs: Iterable[str]) -> bool:
    """In these globs `*` also matches `/`, and a folder stands for its contents."""
    globs = [glob.removeprefix("./").rstrip("/") for glob in globs]
    globs += [glob.replace("**/", "") for glob in globs]
    return any(path == glob or fnmatchcase(path, glob) or fnmatchcase(path, glob + "/*") for glob in globs)


def read_folder(root: Path, *include: str) -> Files:
    """A repository as tasks have it: without secrets, answers and what git ignores, unless a glob includes them."""
    return read_files(root, _shown(root.resolve(), include), limits.REPO_MB, SMALLER)


def read_files(root: Path, paths: Iterable[str], max_mb: int, cure: str) -> Files:
    """The files at `paths` under `root`, within `max_mb`.

    A link to one of them becomes a copy. Any other link, and a pipe, is left out with a warning.
    """
    root = root.resolve()
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. Check the task's repo.")
    try:
        listed = islice(paths, limits.REPO_FILES + 1)
        places = {path: root / path for path in sorted(listed, key=lambda path: path.split("/"))}
        if len(places) > limits.REPO_FILES:
            raise InputError(f"{root}: this holds more than the limit of {limits.REPO_FILES:,} files. {cure}.")
        sizes = _regular_files(places.values())
        targets = {path: place if place in sizes else Path(os.path.realpath(place)) for path, place in places.items()}
        kept = {path: target for path, target in targets.items() if target in sizes}
        require_size(root, {path: sizes[target] for path, target in kept.items()}, max_mb, cure)
        if dropped := places.keys() - kept.keys():
            warn_of(f"{root}: the workspace leaves out pipes, and links that lead to none of its files", dropped)
        contents = {place: from_bytes(place.read_bytes()) for place in sizes}
        return {clean_path(path): contents[target] for path, target in kept.items()}
    except InputError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{root}: cannot read this repository: {error}. Fix or remove that file.") from None


def is_by_product(place: Path) -> bool:
    """Whether a file or a folder is history, a cache, compiled code, a virtual environment or a run."""
    if LEFT_OUT.fullmatch(place.name):
        return True
    return os.path.isdir(place) and any((place / mark).exists() for mark in MARKS)  # noqa: PTH112 (it never raises)


def _shown(root: Path, include: Collection[str]) -> Iterator[str]:
    """The paths for `read_folder`. A hidden folder may be huge, so it is entered only if there is a glob to try."""
    from playground.tasks.ignored import Ignored  # dulwich is slow to import

    is_ignored = Ignored(root)
    hidden: set[str] = set()

    def is_hidden(path: str) -> bool:
        if matches(path, include):
            return False
        if not hidden.isdisjoint(folders_of(path)):
            return True
        if is_secret(path) or is_ignored(root / path) or holds_answers(root / path):
            hidden.add(path)
        return path in hidden

    paths = _walk(root, enters=lambda folder: not is_hidden(folder) or bool(include))
    yield from (path for path in paths if not is_hidden(path))
    if hidden:
        what = "are ignored by git, look secret, or hold tasks or episodes"
        warn_of(f"{root}: the workspace leaves out these, which {what}. If the tests need one, `include` it", hidden)


def _walk(root: Path, enters: Callable[[str], bool]) -> Iterator[str]:
    """The paths of all but folders and by-products. It follows no link."""
    for folder, folders, names in os.walk(root):
        inside = "".join(f"{name}/" for name in Path(folder).relative_to(root).parts)
        folders[:] = [name for name in folders if not is_by_product(Path(folder, name)) and enters(inside + name)]
        links = [name for name in folders if Path(folder, name).is_symlink()]
        yield from (inside + name for name in names + links if not LEFT_OUT.fullmatch(name))


def _regular_files(places: Iterable[Path]) -> dict[Path, int]:
    """The size of each ordinary file among `places` that is reached through no link."""
    is_direct = functools.cache(lambda folder: Path(os.path.realpath(folder)) == folder)
    statuses = {place: place.lstat() for place in places if is_direct(place.parent)}
    return {place: status.st_size for place, status in statuses.items() if stat.S_ISREG(status.st_mode)}


def require_size(root: Path, sizes: Mapping[str, int], max_mb: int, cure: str) -> None:
    """Raise InputError if files of these `sizes`, in bytes by path, hold more than `max_mb` together."""
    if sum(sizes.values()) > max_mb * limits.MB:
        problem = f"its files hold more than the limit of {max_mb:,} MB"
        raise InputError(f"{root}: {problem}. The largest is {max(sizes, key=sizes.__getitem__)}. {cure}.")


def warn_of(what: str, paths: Collection[str]) -> None:
    log.warning("%s: %s%s", what, ", ".join(map(repr, sorted(paths)[:8])), ", ..." * (len(paths) > 8))
