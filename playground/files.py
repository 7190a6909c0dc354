"""Reading files as people save them, and writing files that a crash cannot leave half done."""

import codecs
import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from playground.errors import InputError

RUN_MARK = ".playground-run"  # the empty file that marks a run folder as ours

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: str | Path, what: str) -> str:
    """The text of a user's file, whatever its byte-order mark and line ends. `what` names it in errors."""
    with open_text(path, what) as file:
        return file.read()


@contextmanager
def open_text(path: str | Path, what: str) -> Iterator[TextIO]:
    """`read_text` for a file that may not fit in memory."""
    try:
        with Path(path).open("rb") as raw:
            start = raw.peek(4)
            encoding = next((name for mark, name in BYTE_ORDER_MARKS.items() if start.startswith(mark)), "utf-8-sig")
            try:
                yield (text := io.TextIOWrapper(raw, encoding))
                text.detach()
            except UnicodeDecodeError:
                place = f"{path}, line {_first_bad_line(raw)}" if raw.seekable() else path
                raise InputError(f"{place}: this {what} is not UTF-8 text. Save it as UTF-8.") from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such {what}. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read this {what}: {error.strerror}.") from None


def _first_bad_line(raw: BinaryIO) -> int:
    raw.seek(0)
    return next((number for number, line in enumerate(raw, 1) if line.decode(errors="ignore").encode() != line), 1)


def write_text(path: Path, text: str) -> None:
    """Replace `path` in one step, so that a reader sees either the old text or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8", newline="\n") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def json_line(value: Any) -> str:
    """A line of a JSON Lines file. Plug-ins put tensors, NumPy's numbers and sets among the values."""

    def plain(other: Any) -> Any:
        if isinstance(other, set | frozenset):
            return sorted(other, key=repr)
        if not hasattr(other, "tolist"):
            raise InputError(f"Cannot store {other!r:.60} as JSON. Keep `info` and metrics to numbers, text and lists.")
        return other.tolist()

    return json.dumps(value, default=plain) + "\n"
