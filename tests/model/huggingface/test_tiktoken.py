"""Kimi's tokenizer files, with a small vocabulary. The tiktoken library is the oracle."""

import json
from base64 import b64encode
from itertools import pairwise

import pytest
import tiktoken
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from playground import InputError, load_tokenizer
from playground.runs.export import export_model

# As Moonshot writes it, for tiktoken's own regex engine.
PATTERN = (
    r"[\p{Han}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEXT = "def parseHTTPReply(x):\r\n    return x[12345] # We'LL see, it's 月之暗面Kimi的model。"
TEXT += "\n\n\tこんにちは世界 naïve e\u0301 🙂  \n"
SIZE = 400
SPECIAL = {
    "[BOS]": SIZE,
    "[EOS]": SIZE + 1,
    "<|im_end|>": SIZE + 2,
    "<|tool_call_begin|>": SIZE + 13,
    "[PAD]": SIZE + 255,
}
TEMPLATE = "{% for message in messages %}{{ message.content }}<|im_end|>{% endfor %}"


@pytest.fixture(scope="module")
def ranks():
    """A BPE that merges across the pattern's pieces, so that a wrong split gives other tokens."""
    ranks, pieces = {bytes([byte]): byte for byte in range(256)}, [bytes([byte]) for byte in TEXT.encode()]
    while len(ranks) < SIZE:
        pairs = (a + b for a, b in pairwise(pieces))
        ranks |= {pair: len(ranks) + i for i, pair in enumerate(dict.fromkeys(p for p in pairs if p not in ranks))}
        pieces = [b"".join(pieces[i : i + 2]) for i in range(0, len(pieces), 2)]
    return dict(list(ranks.items())[:SIZE])


def write(folder, ranks, **changes):
    (folder / "tiktoken.model").write_text("".join(f"{b64encode(t).decode()} {rank}\n" for t, rank in ranks.items()))
    (folder / "tokenization_kimi.py").write_text("raise SystemExit('code from a checkpoint has run')")
    settings = {
        "tokenizer_class": "TikTokenTokenizer",
        "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
        "added_tokens_decoder": {i: {"content": name, "special": "tool" not in name} for name, i in SPECIAL.items()},
        "bos_token": "[BOS]",
        "eos_token": "[EOS]",
        "pad_token": "[PAD]",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | changes))
    return folder


@pytest.fixture(scope="module")
def pair(ranks, tmp_path_factory):
    oracle = tiktoken.Encoding("kimi", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens=SPECIAL)
    return load_tokenizer(write(tmp_path_factory.mktemp("kimi"), ranks, chat_template=TEMPLATE)), oracle


FRAGMENTS = st.builds(lambda start, length: TEXT[start : start + length], st.integers(0, len(TEXT)), st.integers(1, 30))


@given(st.lists(FRAGMENTS | st.sampled_from([TEXT, *SPECIAL]) | st.text(max_size=4)).map("".join))
def test_ids_equal_tiktokens(pair, text):
    tokenizer, oracle = pair
    assert tokenizer.encode(text) == oracle.encode(text, allowed_special="all")
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_special_tokens_and_the_template(pair):
    tokenizer, oracle = pair
    assert (len(tokenizer), tokenizer.eos_token_id, tokenizer.pad_token_id) == (SIZE + 256, SIZE + 1, SIZE + 255)
    assert tokenizer.decode([SIZE + 3]) == f"<|reserved_token_{SIZE + 3}|>"
    assert tokenizer.encode("a<|im_end|>", split_special_tokens=True) == oracle.encode_ordinary("a<|im_end|>")
    assert tokenizer.apply_chat_template([{"role": "user", "content": "a"}])["input_ids"] == [97, SIZE + 2]


def test_an_export_needs_no_remote_code(ranks, pair, make_oracle, tmp_path):
    make_oracle("deepseek_v3", vocab_size=SIZE + 256, eos_token_id=SIZE + 2).save_pretrained(tmp_path / "kimi")
    (write(tmp_path / "kimi", ranks) / "chat_template.jinja").write_text(TEMPLATE)
    export_model(tmp_path / "kimi", tmp_path / "out")
    tokenizer, text = AutoTokenizer.from_pretrained(tmp_path / "out", trust_remote_code=False), TEXT + "".join(SPECIAL)
    assert tokenizer.encode(text) == pair[1].encode(text, allowed_special="all")
    assert tokenizer.chat_template == TEMPLATE
    assert json.loads((tmp_path / "out/generation_config.json").read_text())["eos_token_id"] == SIZE + 2


def test_damaged_files_are_named(ranks, tmp_path):
    with pytest.raises(InputError, match="tokenizer_class 'QWenTokenizer'"):
        load_tokenizer(write(tmp_path, ranks, tokenizer_class="QWenTokenizer"))
    with pytest.raises(InputError, match=r"damaged.*ranks in tiktoken.model end at 299"):
        load_tokenizer(write(tmp_path, dict(list(ranks.items())[:300])))
    (tmp_path / "tiktoken.model").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="damaged"):
        load_tokenizer(tmp_path)
