"""Opening a MODEL: a run folder, a checkpoint in one, or a Hugging Face folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

from playground.errors import InputError
from playground.model.huggingface import load_pretrained
from playground.model.transformer import Transformer
from playground.runs.checkpoint import STATE_FILE, load_tensors, named_tensors, read_state
from playground.runs.folder import RunFolder


@dataclass(frozen=True)
class Source:
    weights: Path
    run: RunFolder | None
    """The run that the weights belong to, if any."""

    @classmethod
    def find(cls, model: str | Path) -> Self:
        path = Path(model).expanduser()
        if (run := RunFolder(path)).is_run:
            if not (saved := run.saved()):
                raise InputError(f"{model}: this run has no checkpoint yet. Let it train for longer.")
            return cls(saved[-1], run)
        if (path / STATE_FILE).is_file():
            run = RunFolder(path.resolve().parent.parent)
            return cls(path, run if run.is_run else None)
        if (path / "config.json").is_file():
            return cls(path, None)
        problem = "no model here" if path.exists() else "no such folder"
        raise InputError(f"{model}: {problem}. Give a run folder, a checkpoint in one, or a Hugging Face folder.")


def load_model(model: str | Path, dtype: torch.dtype = torch.float32) -> Transformer:
    """The model on the CPU. A run folder gives its last checkpoint."""
    weights = Source.find(model).weights
    if not (weights / STATE_FILE).is_file():
        return load_pretrained(weights, dtype)
    with torch.device("meta"):
        transformer = Transformer(read_state(weights).architecture)
    transformer.to_empty(device="cpu")
    load_tensors(weights, named_tensors({"model": transformer}))
    return transformer.to(dtype)


def load_tokenizer(model: str | Path) -> PreTrainedTokenizerBase:
    source = Source.find(model)
    folder = source.run.tokenizer if source.run else source.weights
    if not (folder / "tokenizer.json").is_file():
        raise InputError(f"{folder}: there is no tokenizer.json. Save the model's tokenizer in this folder.")
    return PreTrainedTokenizerFast.from_pretrained(folder)


def check_vocabulary(model: Transformer, tokenizer: PreTrainedTokenizerBase, name: str | Path) -> None:
    if len(tokenizer) > (rows := model.architecture.vocab_size):
        raise InputError(f"{name}: the tokenizer has {len(tokenizer)} tokens, but the embedding only {rows} rows.")
