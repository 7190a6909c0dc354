"""Token shards: a corpus as flat files of ids, which every rank maps into memory instead of reading."""

import hashlib
import shutil
import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError
from transformers import PreTrainedTokenizerBase

from playground.agent.chat import plain_tokenizer
from playground.agent.chat.tokenizer import train_tokenizer
from playground.common.errors import InputError
from playground.common.files import read_text, write_text
from playground.data.corpus.sources import Piece, in_parts, read_pieces
from playground.runs.disk import writing

INDEX = "shards.json"
SHARD_TOKENS = 2**28
BATCH_CHARACTERS = 2**18
TOKENIZER_CHARACTERS = 2**26  # a new tokenizer learns from this much text, in equal parts from the sources' starts


class Index(BaseModel):
    format: Literal[1] = 1
    dtype: Literal["<u2", "<u4"]
    tokens: list[int]
    """How many ids each shard holds."""
    sha256: str
    """Of all the ids, so that a run can tell that its corpus has changed."""


class Tokens:
    """Several arrays of ids, read as one."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self.arrays = [np.asarray(array) for array in arrays if len(array)]  # a memmap is slow to slice
        self.starts = [0, *accumulate(map(len, self.arrays))]

    def __len__(self) -> int:
        return self.starts[-1]

    def between(self, start: int, stop: int) -> "Tokens":
        """A view, which reads nothing yet."""
        touched = range(bisect_right(self.starts, start) - 1, min(bisect_right(self.starts, stop), len(self.arrays)))
        return Tokens([self.arrays[i][max(start - self.starts[i], 0) : stop - self.starts[i]] for i in touched])

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.concatenate(self.between(start, stop).arrays).astype(np.int64)


def encode(pieces: Iterable[Piece], tokenizer: PreTrainedTokenizerBase) -> Iterator[np.ndarray]:
    """The ids of the pieces, in batches, with an end token between each two documents."""
    plain, started = plain_tokenizer(tokenizer), False
    whole, first, second = (plain.encode(text, add_special_tokens=False).ids for text in ("a.\nB", "a.\n", "B"))
    remaining = in_parts(pieces) if whole == first + second else iter(pieces)  # some put a space before every text
    while batch := list(_take(remaining, BATCH_CHARACTERS)):
        ids: list[int] = []
        encodings = plain.encode_batch_fast([piece.text for piece in batch], add_special_tokens=False)
        for piece, encoding in zip(batch, encodings, strict=True):
            if started and not piece.continues and tokenizer.eos_token_id is not None:
                ids.append(tokenizer.eos_token_id)
            ids += encoding.ids
            started = True
        yield np.array(ids, dtype=np.uint32)


def spill(batches: Iterable[np.ndarray]) -> Tokens:
    """The ids in a nameless temporary file, mapped like a shard."""
    with tempfile.TemporaryFile() as file:
        file.writelines(ids.astype(np.uint32).tobytes() for ids in batches)
        file.flush()
        return Tokens([np.memmap(file, np.uint32, mode="r")] if file.tell() else [])


def tokenize(
    sources: Sequence[str | Path],
    out: str | Path,
    tokenizer: PreTrainedTokenizerBase | int,
    field: str = "text",
    shard_tokens: int = SHARD_TOKENS,
    raw: bool = False,
) -> Index:
    """Stream `sources` into shards in the folder `out`. A number for `tokenizer` trains a new one of that size."""
    out = Path(out).resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists. Choose a new or empty folder for --out.")
    for source in sources:  # find a mistyped source now, not hours in
        if not list(islice(read_pieces(source, field, raw), 1)):
            raise InputError(f"{source}: this corpus holds no text.")
    if isinstance(tokenizer, int):
        samples = (_take(read_pieces(source, field, raw), TOKENIZER_CHARACTERS // len(sources)) for source in sources)
        tokenizer = train_tokenizer([part.text for part in in_parts(chain.from_iterable(samples))], tokenizer)

    partial = out.with_name(f".{out.name}.partial")  # the folder counts once it is renamed
    shutil.rmtree(partial, ignore_errors=True)
    with writing(out):
        tokenizer.save_pretrained(partial)
    index = Index(dtype="<u2" if len(tokenizer) <= 2**16 else "<u4", tokens=[0], sha256="")
    digest = hashlib.sha256()
    for ids in encode(chain.from_iterable(read_pieces(source, field, raw) for source in sources), tokenizer):
        if index.tokens[-1] >= shard_tokens:
            index.tokens.append(0)
        with writing(out), _shard(partial, len(index.tokens) - 1).open("ab") as shard:
            shard.write(data := ids.astype(index.dtype).tobytes())
        digest.update(data)
        index.tokens[-1] += len(ids)
    index.sha256 = digest.hexdigest()
    write_text(partial / INDEX, index.model_dump_json(indent=2))
    partial.replace(out)
    return index


def open_shards(folder: Path) -> tuple[Index, Tokens]:
    try:
        index = Index.model_validate_json(read_text(folder / INDEX, "index of shards"))
    except ValidationError:
        raise InputError(f"{folder / INDEX}: damaged, or from a newer release. Run `tokenize` again.") from None
    arrays = []
    for number, count in enumerate(index.tokens):
        path = _shard(folder, number)
        if not path.is_file() or path.stat().st_size != count * np.dtype(index.dtype).itemsize:
            raise InputError(f"{path}: this shard is missing or cut short. Copy it again, or run `tokenize` again.")
        arrays.append(np.memmap(path, index.dtype, mode="r"))
    return index, Tokens(arrays)


def _shard(folder: Path, number: int) -> Path:
    return folder / f"shard-{number:05d}.bin"


def _take(pieces: Iterator[Piece], characters: int) -> Iterator[Piece]:
    """Pieces until they hold so many characters."""
    for piece in pieces:
        yield piece
        if (characters := characters - len(piece.text)) <= 0:
            return
