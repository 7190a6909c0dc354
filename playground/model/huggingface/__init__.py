"""Checkpoints as Hugging Face keeps them. What we cannot reproduce is refused by name, and none of their code runs."""

from playground.model.huggingface.config import FIXED_OPTIONS, read_architecture, read_json
from playground.model.huggingface.families import CONFIG_KEYS, OPTIONAL_KEYS
from playground.model.huggingface.loading import is_redundant, load_pretrained, load_weights
from playground.model.huggingface.shards import open_shards
from playground.model.huggingface.weight_map import RENAMES, Part, their_tensors, unfuse

__all__ = [
    "CONFIG_KEYS",
    "FIXED_OPTIONS",
    "OPTIONAL_KEYS",
    "RENAMES",
    "Part",
    "is_redundant",
    "load_pretrained",
    "load_weights",
    "open_shards",
    "read_architecture",
    "read_json",
    "their_tensors",
    "unfuse",
]
