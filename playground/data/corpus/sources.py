"""Reading text from files, folders and hub data sets, a piece at a time."""

import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from playground.common.errors import InputError
from playground.common.files import open_binary, open_text
from playground.common.json_lines import blaming, numbered_lines, parse_object

PIECE_CHARACTERS = 2**20
PART_CHARACTERS = 2**13  # a tokenizer needs some 200 bytes for each character of a text, and keeps much of that
SEAM = re.compile(r"\S\n(?=[A-Za-z])")
WHAT = "corpus"


class Piece(NamedTuple):
    text: str
    continues: bool = False
    """Whether it goes on with the document of the piece before."""


def read_pieces(source: str | Path, field: str = "text") -> Iterator[Piece]:
    """A text file is one document, and so is `field` of each row of JSON Lines, Parquet or "hf:NAME[:CONFIG]".

    A folder gives every file under it that is not hidden, in order of path.
    """
    if hub := re.fullmatch(r"hf:([^:]+)(?::(.+))?", str(source)):
        yield from _rows(_hub_rows(*hub.groups()), field, f"{source}, row")
    elif (path := Path(source)).is_dir():
        for file in sorted(path.rglob("*")):
            if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts):
                yield from read_pieces(file, field)
    elif path.suffix.lower() == ".parquet":
        yield from _rows(_parquet_rows(path), field, f"{path}, row")
    elif path.suffix.lower() == ".jsonl":
        yield from _rows(_json_rows(path, field), field, f"{path}, line")
    else:
        with open_text(path, WHAT, max_mb=None) as text:
            pieces = iter(lambda: text.read(PIECE_CHARACTERS) + text.readline(PIECE_CHARACTERS), "")
            yield from (Piece(piece, continues=index > 0) for index, piece in enumerate(pieces))


def in_parts(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """The same text in smaller pieces, cut where that changes no token of a byte-level tokenizer."""
    for text, continues in pieces:
        start = 0
        while seam := SEAM.search(text, start + PART_CHARACTERS):
            yield Piece(text[start : seam.end()], continues)
            start, continues = seam.end(), True
        yield Piece(text[start:], continues)


def _rows(rows: Iterable[tuple[int, Any]], field: str, place: str) -> Iterator[Piece]:
    for number, row in rows:
        if not (isinstance(row, dict) and isinstance(row.get(field), str)):
            has = f" It has {', '.join(map(repr, row))}." if isinstance(row, dict) and row else ""
            cure = (
                "Fill or remove it." if isinstance(row, dict) and field in row else "`tokenize --field` names another."
            )
            raise InputError(f"{place} {number}: there is no text under {field!r}.{has} {cure}")
        if text := row[field].encode(errors="replace").decode():  # JSON can hold half a character
            yield Piece(text)


def _json_rows(path: Path, field: str) -> Iterator[tuple[int, Any]]:
    with open_text(path, WHAT, max_mb=None) as text:
        for number, line in numbered_lines(text, path):
            with blaming(path, number):
                row = parse_object(line, only=field)
            yield number, row


def _parquet_rows(path: Path) -> Iterator[tuple[int, Any]]:
    parquet = _optional("pyarrow.parquet")
    with open_binary(path, WHAT, max_mb=None) as file:
        try:
            batches = parquet.ParquetFile(file).iter_batches(batch_size=1024)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
        except (OSError, ValueError) as error:
            raise InputError(f"{path}: cannot read this as Parquet: {error}") from None


def _hub_rows(name: str, config: str | None) -> Iterator[tuple[int, Any]]:
    datasets = _optional("datasets")
    try:
        yield from enumerate(datasets.load_dataset(name, config, split="train", streaming=True), 1)
    except (OSError, ValueError) as error:
        raise InputError(f"hf:{name}: cannot stream the train split of this data set: {error}") from None


def _optional(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"This source needs {module}. Install the `data` extra: pip install '.[data]'.") from None
