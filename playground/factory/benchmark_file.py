"""The rows of a benchmark's file: JSON Lines, a JSON array or Parquet, gzipped or not. Its content tells which."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from playground.common import limits
from playground.common.errors import InputError
from playground.common.files import as_text, in_memory, open_binary, too_large
from playground.common.json_lines import numbered_lines, without_repeats
from playground.data.corpus.forms import optional

WHAT = "benchmark file"
OTHER_FORMS = {
    "a zip archive": rb"PK\x03\x04",
    "a tar archive": rb"(?s).{257}ustar",
    "compressed with bzip2": rb"BZh",
    "compressed with xz": rb"\xfd7zXZ",
    "compressed with Zstandard": rb"\x28\xb5\x2f\xfd",
    "an Arrow file": rb"ARROW1|\xff\xff\xff\xff",
    "a Git LFS pointer": rb"version https://git-lfs",
    "a web page": rb"(?i)\s*<(!doctype|html)",
    "a CSV table": rb'[^{\[\n]*\btask_id"?[,;\t]',
}


def read_rows(path: Path) -> Iterator[tuple[str, str]]:
    """Each row as JSON, after its place, such as "line 3"."""
    text = read_source(path)
    if not text.lstrip().startswith("["):
        return ((f"line {number}", line) for number, line in numbered_lines(io.StringIO(text), path))
    try:
        rows = json.loads(text, object_pairs_hook=without_repeats)
        return iter([(f"row {number}", json.dumps(row)) for number, row in enumerate(rows, start=1)])
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: this is not a valid JSON array ({error}). Download it again.") from None


def read_source(path: Path) -> str:
    """The file's text. That of a Parquet file is a JSON array of its rows."""
    with open_binary(path, WHAT, limits.BENCHMARK_MB) as raw:
        is_packed = _start_of(raw).startswith(b"\x1f\x8b")  # browsers unpack a download and keep its name
        try:
            data = in_memory(gzip.GzipFile(fileobj=raw), path, WHAT, limits.BENCHMARK_MB) if is_packed else raw
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError(f"{path}: this gzip file is damaged or cut short. Download it again.") from None
        if (start := _start_of(data)).startswith(b"PAR1"):
            return _read_parquet(data, path)
        if form := next((form for form, pattern in OTHER_FORMS.items() if re.match(pattern, start)), None):
            raise InputError(f"{path}: this is {form}. Give the benchmark as JSON Lines, a JSON array or Parquet.")
        with as_text(data, path, WHAT) as text:
            return text.read()


def _start_of(file: BinaryIO) -> bytes:
    start = file.read(512)
    file.seek(0)
    return start


def _read_parquet(file: BinaryIO, path: Path) -> str:
    arrow, parquet = optional("pyarrow"), optional("pyarrow.parquet")
    rows, room = [], limits.BENCHMARK_MB * limits.MB
    try:
        for batch in parquet.ParquetFile(file).iter_batches(batch_size=16):
            if (room := room - batch.nbytes) < 0:
                raise too_large(path, WHAT, limits.BENCHMARK_MB)
            rows += batch.to_pylist()
    except (arrow.ArrowException, OSError):
        raise InputError(f"{path}: this Parquet file is damaged or cut short. Download it again.") from None
    return json.dumps(rows, default=str)
