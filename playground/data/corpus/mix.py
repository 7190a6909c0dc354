"""The corpus of a run: one or more weighted parts, each split into training and validation tokens."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Self

from transformers import PreTrainedTokenizerBase

from playground.common.errors import InputError
from playground.config.schema import Config, CorpusPart
from playground.data.corpus.shards import INDEX, Tokens, encode, open_shards, spill
from playground.data.corpus.sources import Piece, in_parts, read_pieces
from playground.data.generator import default_text
from playground.runs.checkpoint import read_state
from playground.runs.fingerprint import content_hash
from playground.runs.folder import RunFolder
from playground.runs.models import read_tokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    weight: float
    train: Tokens
    validation: Tokens


class Text:
    """Text that is read again for each use, and never held. Its last characters validate, wherever they begin."""

    def __init__(self, pieces: Iterable[Piece] | Callable[[], Iterable[Piece]], val_fraction: float) -> None:
        self.read = pieces if callable(pieces) else list(pieces).copy
        self.cut = int(sum(len(piece.text) for piece in self.read()) * (1 - val_fraction))

    @property
    def train(self) -> Iterator[Piece]:
        return self._between(0, self.cut)

    @property
    def validation(self) -> Iterator[Piece]:
        return self._between(self.cut, sys.maxsize)

    def content(self) -> Iterator[str]:
        return (piece.text for piece in chain(self.train, self.validation))

    def tokens(self, tokenizer: PreTrainedTokenizerBase) -> tuple[Tokens, Tokens]:
        return spill(encode(self.train, tokenizer)), spill(encode(self.validation, tokenizer))

    def _between(self, start: int, stop: int) -> Iterator[Piece]:
        for text, continues in self.read():
            if part := text[max(start, 0) : stop]:
                yield Piece(part, continues)
            start, stop = start - len(text), stop - len(text)
            if stop <= 0:
                return


class Shards:
    """A folder that `tokenize` wrote. Its last tokens validate."""

    def __init__(self, folder: Path, val_fraction: float) -> None:
        self.folder, self.val_fraction = folder, val_fraction
        self.index, self.ids = open_shards(folder)
        self.tokenizer = read_tokenizer(folder)

    def content(self) -> list[str]:
        return [self.index.sha256]

    def tokens(self, tokenizer: PreTrainedTokenizerBase) -> tuple[Tokens, Tokens]:
        if tokenizer.get_vocab() != self.tokenizer.get_vocab():
            cure = "Run `tokenize` again, with --tokenizer naming the model or the other shards"
            raise InputError(f"{self.folder}: these shards were made with another tokenizer than the run's. {cure}.")
        cut = int(len(self.ids) * (1 - self.val_fraction))
        return self.ids.between(0, cut), self.ids.between(cut, len(self.ids))


class Corpus:
    """Opens every part at once, so that a fault in one shows before any training."""

    def __init__(self, config: Config, raw: bool = False) -> None:
        self.settings = settings = config.pretrain
        self.parts: list[tuple[str, float, Text | Shards]] = []
        if settings.corpus is None:
            text = Text(map(Piece, default_text(config)), settings.val_fraction)
            self.parts.append(("the generator's text", 1.0, text))
        for part in [CorpusPart(path=settings.corpus)] if isinstance(settings.corpus, Path) else settings.corpus or []:
            self.parts.append((str(part.path), part.weight, _open(part.path, settings.val_fraction, raw)))

    @classmethod
    def for_run(cls, config: Config, out: str | Path) -> Self:
        """The corpus as the run in `out` reads it. One that began on JSON or a table as raw text goes on that way."""
        stored = _stored_hash(RunFolder(out)) if config.pretrain.corpus else None
        for raw in (False, True) if stored else ():
            with suppress(InputError):
                if content_hash((corpus := cls(config, raw)).content()) == stored:
                    if raw:
                        log.warning("This run began on its corpus as raw text, and goes on so. A new one reads rows.")
                    return corpus
        return cls(config)

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase | None:
        """The one that the shards were made with, if there are any."""
        return next((data.tokenizer for *_, data in self.parts if isinstance(data, Shards)), None)

    def training_text(self) -> Iterator[str]:
        return (part.text for *_, data in self.parts if isinstance(data, Text) for part in in_parts(data.train))

    def content(self) -> Iterator[str]:
        """What the corpus holds, wherever it lies."""
        return (text for _, weight, data in self.parts for text in chain([json.dumps(weight)], data.content()))

    def splits(self, tokenizer: PreTrainedTokenizerBase) -> list[Split]:
        splits = []
        for name, weight, data in self.parts:
            train, validation = data.tokens(tokenizer)
            if min(len(train), len(validation)) < 2:
                raise InputError(f"{name}: too short to both train and validate on (pretrain.corpus). Add more text.")
            splits.append(Split(weight, train, validation.between(0, self.settings.val_tokens + 1)))
        return splits


def _stored_hash(folder: RunFolder) -> str | None:
    for checkpoint in folder.saved():
        with suppress(InputError):  # it is damaged
            return next(iter(read_state(checkpoint).fingerprints.values()), {}).get("pretrain.corpus")
    return None


def _open(path: Path, val_fraction: float, raw: bool) -> Text | Shards:
    if (path / INDEX).is_file():
        return Shards(path, val_fraction)
    if str(path).startswith("hf:"):
        raise InputError(f"{path}: run `playground tokenize` on a hub data set first, and train on its shards.")
    return Text(partial(read_pieces, path, raw=raw), val_fraction)
