"""What a finished job did to its files. The worker is not confined, so it never follows a link that the job left."""

# ruff: noqa: PTH123 (pathlib cannot refuse links)
from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator

# Workspaces record no modes, so a file is executable if it starts as a script, an ELF program or a Mach-O one does.
PROGRAM_STARTS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe")


def read_changes(root: str, given: dict[str, bytes], wanted: str, limits: dict) -> dict:
    """The new and changed files whose paths match `wanted`, and None for each given file that has gone.

    `dropped` names the other new files, and all that is neither a regular file nor a folder.
    """
    is_regular, is_wanted = dict(entries_of(root)), re.compile(wanted, re.DOTALL).fullmatch
    present = set(filter(is_regular.get, is_regular))
    dropped = sorted(path for path in is_regular if path not in present or not (path in given or is_wanted(path)))
    changes: dict[str, bytes | None] = dict.fromkeys(sorted(given.keys() - present))
    room, count, cut = limits["changed_mb"] << 20, limits["changed_files"], False
    # The given files come first, so that a flood of new ones cannot crowd out an edit.
    for path in sorted(filter(is_wanted, present), key=lambda p: (p not in given, p)):
        with contextlib.suppress(OSError), open(os.open(f"{root}/{path}", os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            size = os.fstat(file.fileno()).st_size
            fits = size <= room and count > 0
            content = file.read(size) if fits or size == len(given.get(path, b"")) else None
            if content is not None and content == given.get(path):
                continue
            if fits:
                changes[path], room, count = content, room - size, count - 1
            else:
                cut = True
    return {"changes": changes, "changes_cut": cut, "dropped": dropped}


def entries_of(root: str) -> Iterator[tuple[str, bool]]:
    """The path of all but folders, and whether it is a regular file."""
    return ((path, entry.is_file(follow_symlinks=False)) for path, entry in walk(root) if path[-1] != "/")


def walk(root: str) -> Iterator[tuple[str, os.DirEntry]]:
    """All that lies under `root`, by its relative path. A folder's ends in a slash. `os.walk` would overflow."""
    folders = [] if os.path.islink(root) else [""]  # noqa: PTH114
    while folders:
        folder = folders.pop()
        with contextlib.suppress(OSError), os.scandir(f"{root}/{folder}") as entries:  # unreadable, or too deep
            for entry in entries:
                path = folder + entry.name
                if entry.is_dir(follow_symlinks=False):
                    folders.append(path := f"{path}/")
                yield path, entry
