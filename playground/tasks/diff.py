"""The difference between two workspaces, as a patch for `git apply`."""

import difflib
import re
from collections.abc import Container, Iterator

from playground.sandbox.changes import PROGRAM_STARTS
from playground.tasks.binary_patch import blob_id, write_literal
from playground.tasks.patch import split_lines
from playground.tasks.workspace import Files, from_bytes, to_bytes


def make_diff(before: Files, after: Files, executable: Container[str] = (), prefix: str = "") -> str:
    """Workspaces record no modes: `executable` names the old files that are, and a new one is if it is a program.

    `prefix` goes before each path. The result is valid UTF-8, since other files get a binary patch.
    """
    lines: list[str] = []
    for path in sorted({*before, *after}):
        old, new = (to_bytes(files[path]) if path in files else None for files in (before, after))
        if old != new:
            is_executable = path in executable or (old is None and (new or b"").startswith(PROGRAM_STARTS))
            lines += _file_diff(prefix + path, old, new, "100755" if is_executable else "100644")
    return "".join(lines)


def _file_diff(path: str, old: bytes | None, new: bytes | None, mode: str) -> Iterator[str]:
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    yield f"diff --git {a} {b}\n"
    if old is None or new is None:
        yield f"{'new' if old is None else 'deleted'} file mode {mode}\n"
    old_text, new_text = from_bytes(old or b""), from_bytes(new or b"")
    if isinstance(old_text, bytes) or isinstance(new_text, bytes) or "\0" in old_text + new_text:
        yield f"index {blob_id(old)}..{blob_id(new)}\nGIT binary patch\n"
        yield from (*write_literal(new or b""), *write_literal(old or b""))  # the second lets the patch be reversed
        return
    names = "/dev/null" if old is None else a, "/dev/null" if new is None else b
    for line in difflib.unified_diff(split_lines(old_text), split_lines(new_text), *names):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _quoted(name: str) -> str:
    if re.fullmatch(r"[!#-\[\]-~]+", name):
        return name
    return '"' + re.sub(rb"[^ !#-\[\]-~]", lambda byte: b"\\%03o" % ord(byte[0]), name.encode()).decode() + '"'
