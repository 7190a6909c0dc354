"""Text for pretraining: read it, split it and turn it into one stream of ids."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from playground.agent.chat import plain_tokenizer
from playground.config import Config
from playground.errors import InputError
from playground.factory.toy.text import source_files
from playground.files import read_text


@dataclass(frozen=True)
class Corpus:
    train: list[str]
    validation: list[str]

    @classmethod
    def of(cls, config: Config) -> Self:
        """The corpus that the config names. Its last characters validate, wherever in a document they begin."""
        path = config.pretrain.corpus
        documents = read_documents(path) if path else list(source_files(config.seed))
        left = int(sum(map(len, documents)) * (1 - config.pretrain.val_fraction))
        train, validation = [], []
        for document in documents:
            train.append(document[:left])
            validation.append(document[left:])
            left -= len(train[-1])
        return cls(list(filter(None, train)), list(filter(None, validation)))


def read_documents(path: Path) -> list[str]:
    """A file is one document. A folder gives every file under it that is not hidden, in order of path."""
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        files = [file for file in files if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    documents = [read_text(file, "corpus (pretrain.corpus)") for file in files]
    if not any(documents):
        raise InputError(f"{path}: this corpus (pretrain.corpus) holds no text.")
    return documents


def token_stream(documents: Iterable[str], tokenizer: PreTrainedTokenizerBase) -> Tensor:
    """The documents' ids, with an end token between each two."""
    separator = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
    ids: list[int] = []
    for encoding in plain_tokenizer(tokenizer).encode_batch_fast(list(documents), add_special_tokens=False):
        ids += separator + encoding.ids if ids else encoding.ids
    return torch.tensor(ids, dtype=torch.int32)
