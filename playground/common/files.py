"""Reading files as people save them, and writing files that a crash cannot leave half done."""

import io
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from playground.common import limits
from playground.common.errors import InputError

RUN_MARK = ".playground-run"  # marks a run folder as ours, and holds its format
FROM_THE_SHELL = ("/dev/null", "/dev/stdin", "/dev/fd/", "/proc/self/fd/")  # the last two are `<(command)`


def read_text(path: str | Path, what: str, max_mb: int = limits.FILE_MB) -> str:
    """The text of a user's file, whatever its byte-order mark and line ends. `what` names it in errors."""
    with open_text(path, what, max_mb) as file:
        return file.read()


@contextmanager
def open_text(path: str | Path, what: str, max_mb: int | None = limits.FILE_MB) -> Iterator[TextIO]:
    """`read_text`, a part at a time."""
    with open_binary(path, what, max_mb) as raw, as_text(raw, path, what) as text:
        yield text


@contextmanager
def open_binary(path: str | Path, what: str, max_mb: int | None) -> Iterator[BinaryIO]:
    """A file that can be read twice. What the shell pipes in is held in memory for that, so it needs a `max_mb`."""
    if "\0" in str(path):
        raise InputError(f"{str(path)!r}: no {what} can have this name. Check the path.")
    try:
        status = Path(path).stat()
        is_stream = not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))
        if is_stream and not (max_mb and str(path).startswith(FROM_THE_SHELL)):  # merely opening a pipe can hang
            raise InputError(f"{path}: this {what} is a pipe or a device. Save it as an ordinary file.")
        if max_mb and status.st_size > max_mb * limits.MB:
            raise too_large(path, what, max_mb)
        with Path(path).open("rb") as raw:
            yield in_memory(raw, path, what, max_mb) if is_stream and max_mb else raw
    except FileNotFoundError:
        raise InputError(f"{path}: no such {what}. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read this {what}: {error.strerror}.") from None


def in_memory(stream: io.BufferedIOBase, path: str | Path, what: str, max_mb: int) -> BinaryIO:
    """All of a stream whose size cannot be known beforehand."""
    data = io.BytesIO()
    data.writelines(islice(iter(lambda: stream.read(limits.MB), b""), max_mb))
    if stream.read(1):
        raise too_large(path, what, max_mb)
    data.seek(0)
    return data


def too_large(path: str | Path, what: str, max_mb: int) -> InputError:
    return InputError(f"{path}: this {what} is larger than the limit of {max_mb:,} MB. Check the path, or split it.")


@contextmanager
def as_text(raw: BinaryIO, path: str | Path, what: str, exact: bool = False) -> Iterator[TextIO]:
    """`raw` as a stream of text: UTF-8, or what its byte-order mark says. Anything else is refused, by line.

    If `exact`, line ends stay as they are, and bytes that are not UTF-8 pass as surrogate escapes.
    """
    encoding = json.detect_encoding(raw.read(4))  # it reads no further, so it never judges the content
    problem = f"this {what} is not UTF-8 text. Save it as UTF-8."
    if encoding.endswith(("-le", "-be")):  # UTF-16 or UTF-32 with no mark, which is a guess
        raise InputError(f"{path}, line 1: {problem}")
    raw.seek(0)
    with io.TextIOWrapper(raw, encoding, "surrogateescape" if exact else "strict", "" if exact else None) as text:
        try:
            yield text
        except UnicodeDecodeError as error:
            offset = raw.tell() - len(error.object) + error.start
            raise InputError(f"{path}, line {_line_at(raw, offset)}: {problem}") from None


def _line_at(raw: BinaryIO, offset: int) -> int:
    raw.seek(0)
    blocks = (raw.read(min(limits.MB, offset - start)) for start in range(0, offset, limits.MB))
    return 1 + sum(block.count(b"\n") for block in blocks)


def write_text(path: Path, text: str) -> None:
    """Replace `path` in one step, so that a reader sees either the old text or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None  # a full disk's error names no file


def json_line(value: Any) -> str:
    """A line of a JSON Lines file. Plug-ins put tensors, NumPy's numbers and sets among the values."""

    def plain(other: Any) -> Any:
        if isinstance(other, set | frozenset):
            return sorted(other, key=repr)
        if not hasattr(other, "tolist"):
            raise InputError(f"Cannot store {other!r:.60} as JSON. Keep `info` and metrics to numbers, text and lists.")
        return other.tolist()

    return json.dumps(value, default=plain) + "\n"
