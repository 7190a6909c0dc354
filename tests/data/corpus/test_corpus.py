import json
from collections import Counter

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import pre_tokenizers

from playground import InputError, load_config, load_tokenizer, run
from playground.agent.chat.tokenizer import SMALLEST_VOCABULARY as BYTES
from playground.agent.chat.tokenizer import train_tokenizer
from playground.data.corpus import shards, sources
from playground.data.corpus.mix import Corpus
from playground.data.corpus.shards import Tokens, open_shards, tokenize
from playground.parallel import World
from playground.train.pretrain import Pretrain

DOCUMENTS = ["Café <|end|>\nline two\n", "second", "third\u2028one"]


def text_of(folder):
    tokenizer, (_, ids) = load_tokenizer(folder), open_shards(folder)
    documents = np.split(stream := ids.read(0, len(ids)), np.flatnonzero(stream == tokenizer.eos_token_id))
    return [tokenizer.decode(document[index > 0 :]) for index, document in enumerate(documents)]


@pytest.fixture
def rows(tmp_path):
    (tmp_path / "rows").mkdir()
    path = tmp_path / "rows" / "train.jsonl"
    path.write_text("".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in DOCUMENTS))
    return path


def test_every_kind_of_source_gives_the_same_shards(tmp_path, rows, monkeypatch):
    (tmp_path / "texts" / ".git").mkdir(parents=True)
    (tmp_path / "texts" / ".git" / "HEAD").write_text("hidden")
    for name, text in zip("abc", DOCUMENTS, strict=True):
        (tmp_path / "texts" / f"{name}.txt").write_text(text, encoding="utf-16", newline="\r\n")
    pyarrow.parquet.write_table(pyarrow.table({"text": DOCUMENTS}), tmp_path / "rows.parquet")
    (tmp_path / "windows.jsonl").write_text("\n" + rows.read_text().rstrip("\n"), encoding="utf-8-sig", newline="\r\n")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hub = f"hf:{rows.parent}"  # `datasets` streams a local folder as it does a hub name
    for index, source in enumerate(
        [rows, hub, *(tmp_path / name for name in ("texts", "rows.parquet", "windows.jsonl"))]
    ):
        tokenize([source], tmp_path / f"out{index}", BYTES)
        assert text_of(tmp_path / f"out{index}") == DOCUMENTS, source


def test_a_long_file_streams_into_several_shards_as_one_document(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PIECE_CHARACTERS", 50)
    monkeypatch.setattr(shards, "BATCH_CHARACTERS", 100)
    (tmp_path / "long.txt").write_text(text := "".join(f"line {n}\n" for n in range(300)))
    assert len(tokenize([tmp_path / "long.txt"], tmp_path / "out", 300, shard_tokens=200).tokens) > 3
    assert text_of(tmp_path / "out") == [text]
    assert isinstance(open_shards(tmp_path / "out")[1].arrays[0].base, np.memmap)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=5).filter(sum), st.data())
def test_a_window_may_cross_shards(sizes, data):
    whole = np.arange(sum(sizes))
    start = data.draw(st.integers(0, len(whole) - 1))
    stop = data.draw(st.integers(start + 1, len(whole) + 3))
    assert Tokens(np.split(whole, np.cumsum(sizes))).read(start, stop).tolist() == whole[start:stop].tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"text": "a"}\n{"body": "b"}\n', "line 2: there is no text under 'text'. It has 'body'"),
        (b'{"text": "a"}\n\n{"text"\n', "line 3: not valid JSON"),
        (b'{"text": "a"}\n{"text": "caf\xe9"}\n', "line 2: this corpus is not UTF-8"),
        (b'{"text": "a", "text": "b"}', "line 1: the key 'text' appears twice"),
        (b"", "holds no text"),
    ],
)
def test_a_bad_source_is_named_and_leaves_no_shards(tmp_path, content, message):
    (tmp_path / "bad.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        tokenize([tmp_path / "bad.jsonl"], tmp_path / "out", BYTES)
    assert not (tmp_path / "out").exists()


def test_a_repeated_key_outside_the_text_does_no_harm(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"text": "abc", "meta": {"url": 1, "url": 2}}')
    assert tokenize([tmp_path / "rows.jsonl"], tmp_path / "out", BYTES).tokens == [3]


def test_shards_are_neither_overwritten_nor_read_when_cut_short(tmp_path, rows):
    tokenize([rows], tmp_path / "out", BYTES)
    with pytest.raises(InputError, match="already exists"):
        tokenize([rows], tmp_path / "out", BYTES)
    (tmp_path / "out" / "shard-00000.bin").write_bytes(b"12")
    with pytest.raises(InputError, match="cut short"):
        open_shards(tmp_path / "out")


@pytest.fixture
def mix(tmp_path):
    for letter in "ab":
        (tmp_path / f"{letter}.txt").write_text(letter * 500)
    tokenize([tmp_path / "a.txt"], tmp_path / "a", BYTES)
    (tmp_path / "mix.yaml").write_text("pretrain: {corpus: [{path: a, weight: 3}, {path: b.txt}], sequence_length: 8}")
    return tmp_path / "mix.yaml"


def test_a_mix_is_drawn_by_weight_in_an_order_that_no_number_of_ranks_changes(mix):
    config = load_config(mix, ["pretrain.sequences=600"])
    corpus = Corpus(config)

    def windows(rank, size):
        work = Pretrain(config, World(rank=rank, size=size), corpus.splits(corpus.tokenizer)).work(None, 5)
        return [corpus.tokenizer.decode(sequence.tokens) for sequence in work.sequences]

    assert Counter(windows(0, 1)) == pytest.approx({"a" * 8: 450, "b" * 8: 150}, abs=30)
    assert all(windows(rank, 3) == windows(0, 1)[rank::3] for rank in range(3))


def test_a_run_takes_the_tokenizer_of_its_shards_and_refuses_another(mix, tmp_path):
    run(load_config(mix, ["stages=[pretrain]", "pretrain.steps=1"]), tmp_path / "run")
    assert len(load_tokenizer(tmp_path / "run")) == BYTES
    tokenize([tmp_path / "b.txt"], tmp_path / "b", 300)
    with pytest.raises(InputError, match="another tokenizer"):
        run(
            load_config(mix, [f"pretrain.corpus={tmp_path / 'b'}", f"model.source={tmp_path / 'run'}"]),
            tmp_path / "new",
        )


def test_cutting_a_text_into_parts_changes_no_token(monkeypatch):
    monkeypatch.setattr(sources, "PART_CHARACTERS", 1)
    text = 'def f():\n    return {"a": 1}\n\n\nclass A: pass\nOne line.\nAnother \nand\n7 more\n\nend\nof it\n' * 20
    parts = list(sources.in_parts([sources.Piece(text)]))
    assert len(parts) > 40 and "".join(part.text for part in parts) == text
    tokenizer = train_tokenizer([text], 400)
    assert train_tokenizer([part.text for part in parts], 400).get_vocab() == tokenizer.get_vocab()
    assert np.concatenate(list(shards.encode([sources.Piece(text)], tokenizer))).tolist() == tokenizer.encode(text)


def test_a_tokenizer_that_starts_each_text_with_a_space_gets_no_more_of_them(monkeypatch):
    monkeypatch.setattr(sources, "PART_CHARACTERS", 1)
    tokenizer, text = train_tokenizer([], BYTES), "One.\nTwo.\nThree.\n"
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    assert tokenizer.decode(np.concatenate(list(shards.encode([sources.Piece(text)], tokenizer)))) == f" {text}"
