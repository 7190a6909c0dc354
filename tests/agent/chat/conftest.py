"""Published chat templates, on small tokenizers of each kind. Their merges cross the edges of messages."""

import re
from functools import cache
from importlib.resources import files

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

SPECIAL = re.compile(r"<[|｜][\w▁\"]+[|｜]>|<\w+_of_turn>|\[/?(?:INST|TOOL_\w+|ARGS|AVAILABLE_TOOLS|SYSTEM_PROMPT)\]")
NOT_SPECIAL = re.compile(r"</?(?:think|tool_call|tool_response|arg_key|arg_value)>")
MERGES = [("\n", "\n"), (" ", " "), (".", "\n"), (" ", "D"), (" ", "S"), (">", "\n"), ('"', "}"), (" ", "[")]


def _bytes(prefix_space=False):
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    merges = [(spell(first)[0][0], spell(second)[0][0]) for first, second in MERGES]
    tokenizer = _bpe(sorted(pre_tokenizers.ByteLevel.alphabet()), merges)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _pieces(scheme):
    """SentencePiece's BPE as Llama 2 has it, or with the Metaspace that has replaced its normalizer."""
    alphabet = ["▁", "\n", *map(chr, range(33, 127)), *(f"<0x{byte:02X}>" for byte in range(256))]
    merges = [(first.replace(" ", "▁"), second.replace(" ", "▁")) for first, second in MERGES]
    tokenizer = _bpe(alphabet, merges, byte_fallback=True)
    if scheme:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def _bpe(alphabet, merges, **options):
    vocabulary = {token: i for i, token in enumerate([*alphabet, *map("".join, merges)])}
    return Tokenizer(models.BPE(vocabulary, merges, **options))


KINDS = {
    "bytes": _bytes,
    "prefix space": lambda: _bytes(prefix_space=True),
    "metaspace first": lambda: _pieces("first"),
    "metaspace always": lambda: _pieces("always"),
    "prepend": lambda: _pieces(None),
    "rstrip": lambda: _pieces("first"),
    "lstrip": _bytes,
}


@cache
def _tokenizer(template, kind="bytes"):
    if "{" not in template:
        template = (files("trl") / "chat_templates" / f"{template}.jinja").read_text(encoding="utf-8")
    tokenizer = KINDS[kind]()
    for token in sorted({"<s>", "</s>", *SPECIAL.findall(template)}):
        lstrip = kind == "lstrip" and "call_start" not in token  # a turn cannot take back the end of its header
        tokenizer.add_special_tokens([AddedToken(token, normalized=False, lstrip=lstrip, rstrip=kind == "rstrip")])
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in sorted(set(NOT_SPECIAL.findall(template)))])
    start = [("<s>", tokenizer.token_to_id("<s>"))]  # added by `encode`, but never to a conversation
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=start)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template=template, bos_token="<s>", eos_token="</s>"
    )


@pytest.fixture(scope="session")
def make_tokenizer():
    """From a template's text or its name in TRL, and one of KINDS."""
    return _tokenizer
