"""The same documents, saved in every form that we read, and what is refused."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import tracemalloc

import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest

from playground import InputError, load_config, run
from playground.common import limits
from playground.data.corpus.mix import Corpus
from playground.data.corpus.sources import read_pieces

DOCUMENTS = ['Café, "au lait";\tor\n\ntea\n', "007", "NaN", "[x]\u2028{y}", "long " * 30_000]
ROWS = [{"id": number, "text": text} for number, text in enumerate(DOCUMENTS)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(separator):
    writer = csv.DictWriter(text := io.StringIO(), ["id", "text"], delimiter=separator, lineterminator="\n")
    writer.writeheader()
    writer.writerows(ROWS)
    return text.getvalue()


def columnar(write):
    write(pyarrow.Table.from_pylist(ROWS), file := io.BytesIO())
    return file.getvalue()


def write_stream(table, file):
    with pyarrow.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


TEXTS = {
    "a.jsonl": LINES,
    "a.ndjson": LINES,
    "part-00000": LINES,
    "lines.json": LINES,
    "list.json": json.dumps(ROWS),
    "indented.json": "\n" + json.dumps(ROWS, indent=2) + "\n",
    "jq.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "strings.json": json.dumps(DOCUMENTS),
    "a.csv": table(","),
    "german.csv": "\n" + table(";") + ";\n",
    "a.tsv": table("\t"),
}
FILES = {name: text.encode() for name, text in TEXTS.items()} | {
    "a.parquet": columnar(lambda *to: pyarrow.parquet.write_table(*to, row_group_size=2)),
    "stream.arrow": columnar(write_stream),
    "file.arrow": columnar(pyarrow.feather.write_feather),
}
CODECS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lambda data: lzma.compress(data, preset=0),
    ".zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}


@pytest.fixture
def read(tmp_path):
    def documents(name, content, **options):
        (tmp_path / name).write_bytes(content)
        return [piece.text for piece in read_pieces(tmp_path / name, **options)]

    return documents


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_documents_however_it_is_compressed(read, name):
    for suffix, compress in CODECS.items():
        joined = compress(FILES[name][:50]) + compress(FILES[name][50:])  # as `cat` and parallel compressors leave it
        for saved_as in (name + suffix, (name + suffix).upper(), name):
            assert read(saved_as, joined) == DOCUMENTS, saved_as


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_marks_and_line_ends_change_nothing(read, name, encoding):
    assert read(f"{name}.gz", gzip.compress(TEXTS[name].replace("\n", "\r\n").encode(encoding))) == DOCUMENTS


@pytest.mark.parametrize("text", ["BZh, he said.\n", "{a: 1}\n", "[1] A footnote\n", "a,b\n1,2\n"])
def test_text_stays_text(read, text):
    assert read("a.txt", text.encode()) == read("a.txt.xz", lzma.compress(text.encode())) == [text]


def test_json_means_the_same_wherever_a_read_ends(read, monkeypatch):
    content = json.dumps(ROWS[:4], indent=1).encode()
    for size in range(8, 60):
        monkeypatch.setattr(limits, "MB", size)
        assert read("a.json", content) == DOCUMENTS[:4]
        with pytest.raises(InputError, match="line 16: not valid JSON"):
            read("a.json", content.replace(b'"id": 3,', b'"id": 3'))


@pytest.mark.parametrize("name", ["list.json", "a.csv"])
def test_memory_stays_flat(tmp_path, name):
    rows = [{"text": "x" * 20_000}] * 1000
    text = json.dumps(rows) if name == "list.json" else "\n".join(["text", *(row["text"] for row in rows)])
    (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.encode(), 1))
    tracemalloc.start()
    count = sum(1 for _ in read_pieces(path))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 1000 and peak < len(text) / 3


def archive():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("a.txt"))
    return file.getvalue()


BAD = {
    "cut.json": (b'[{"text": "a"},\n{"text": "b"}', "line 2: not valid JSON"),
    "two_lists.json": (b'[{"text": "a"}]\n[{"text": "b"}]', "line 1: not valid JSON"),
    "twice.json": (b'[{"text": "a"},\n{"text": "b", "text": "c"}]', "line 2: the key 'text' appears twice"),
    "wrapped.json": (b'{"data": [{"text": "a"}]}', "line 1: there is no text under 'text'. It has 'data'"),
    "null.json": (b'[\n{"text": "a"},\n{"text": null}]', "line 3: .* Fill or remove it"),
    "rows.txt": (b'{"body": "a"}\n', "line 1: .* It has 'body'.*--raw"),
    "other.csv": (b"id;body\n1;a\n", "line 2: .* It has 'id', 'body'"),
    "comma.csv": (b'text\n"one\ntwo"\nthree, four\n', "line 4: this row has 2 cells"),
    "open.tsv": (b'id\ttext\n1\t"a\n2\tb\n', "line 2: not a valid table"),
    "twice.csv": (b"text,text\na,b\n", "'text' twice"),
    "latin.jsonl.gz": (gzip.compress(b'{"text": "a"}\n{"text": "\xe9"}\n'), "line 2: this corpus is not UTF-8"),
    "cut.parquet": (FILES["a.parquet"][:-9], "as Parquet"),
    "cut.arrow": (FILES["stream.arrow"][:-99], "as Arrow"),
    "a.tgz": (archive(), "this kind of file"),
    "unnamed": (FILES["a.parquet"], "this kind of file"),
    "wiki.XML.bz2": (bz2.compress(b"<page><text>a</text></page>"), "this kind of file"),
    **{f"cut.jsonl{suffix}": (CODECS[suffix](FILES["a.jsonl"])[:-9], "cannot unpack") for suffix in CODECS if suffix},
}


@pytest.mark.parametrize("name", BAD)
def test_what_cannot_be_read_is_refused_by_name(read, name):
    content, message = BAD[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


def test_a_folder_that_datasets_has_saved(tmp_path):
    pytest.importorskip("datasets").Dataset.from_list(ROWS).save_to_disk(tmp_path, num_shards=2)
    assert [piece.text for piece in read_pieces(tmp_path)] == DOCUMENTS


def test_source_code_is_tokenized_raw_on_request(playground, tmp_path):
    (tmp_path / "package.json").write_text(text := '{"name": "app"}\n')
    arguments = ["tokenize", tmp_path / "package.json", "--out", tmp_path / "out", "--json"]
    status, _, err = playground(*arguments)
    assert (status, "--raw" in err) == (2, True)
    assert 0 < json.loads(playground(*arguments, "--raw")[1])["tokens"] <= len(text)


@pytest.mark.parametrize("column", ["text", "body"])
def test_a_run_that_began_on_raw_text_goes_on_with_it(tmp_path, start, caplog, column):
    text = f"id,{column}\n" + "1,A heron.\n" * 40
    for name in ("a.txt", "a.csv"):
        (tmp_path / name).write_text(text)
    small = ["stages=[pretrain]", "pretrain.steps=1", f"model.source={start}"]
    began, config = (load_config(None, [*small, f"pretrain.corpus={tmp_path / name}"]) for name in ("a.txt", "a.csv"))
    run(began, tmp_path / "run", report=False)  # it stores the hash that a release did for the table
    assert "".join(list(Corpus.for_run(config, tmp_path / "run").content())[1:]) == text
    assert "raw text" in caplog.text
    if column == "text":
        assert "".join(list(Corpus.for_run(config, tmp_path / "new").content())[1:]) == "A heron." * 40
