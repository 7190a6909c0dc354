"""Leaks are made by the real tools: the compilers, mypy, git and the archivers."""

import ast
import bz2
import difflib
import gzip
import io
import json
import lzma
import py_compile
import shutil
import subprocess
import sys
import tarfile
import textwrap
import zipfile
import zlib
from pathlib import Path

import pytest
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from playground.factory.leaks import find_leaks, unpack
from playground.tasks import Task
from playground.toy.tasks import FAMILIES, make_task

KEPT = """class Cart:
    def __init__(self):
        self.items = []
"""
FEATURE = '''def total_price(items: list[tuple[str, int]], tax_rate: float = 0.2) -> float:
    """The sum of the prices, with tax."""
    subtotal = 0  # in cents
    for name, price in items:
        if price < 1e-6 or not name.strip("\\t"):
            raise ValueError(f"bad price for {name}")
        subtotal += price
    return round(subtotal * (1 + tax_rate), 2)
'''
FULL = f"{KEPT}\n\n{FEATURE}"
USE = (
    "from shop.cart import total_price\n\n\ndef test_total():\n    assert total_price([('a', 10)], tax_rate=0) == 10\n"
)


def leaks(extra, old=KEPT, new=FULL, path="shop/cart.py"):
    task = Task(id="t", prompt="", files={path: old, "test_cart.py": USE} | extra, solution={path: new})
    return [leak.path for leak in find_leaks(task)]


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x", data)
    return buffer.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        (member := tarfile.TarInfo("x")).size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def files_under(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


COPIES = {
    "renamed": FULL,
    "reformatted": ast.unparse(ast.parse(FULL)),
    "wrapped": FULL.replace("round(", "round(  # cents\r\n\t").replace(", 2)", ",\r\n\t2,\r\n)"),
    "nearly": FULL.replace("subtotal = 0", "subtotal = 0\n    print(items)").replace("subtotal += price", "pass"),
    "other names": FEATURE.replace("total_price", "old").replace("subtotal", "s").replace("items", "xs"),
    "commented": textwrap.indent(FEATURE, "# "),
    "markdown": f"How it was:\n\n```python\n{FEATURE}```\n",
    "diff": "".join(difflib.unified_diff(FULL.splitlines(True), KEPT.splitlines(True))),
    "notebook": json.dumps({"cells": [{"source": FEATURE.splitlines(True)}]}, indent=1),
    "highlighted": highlight(FULL, PythonLexer(), HtmlFormatter()),
    "numbered page": highlight(FULL.replace("round(", "round(\n"), PythonLexer(), HtmlFormatter(linenos="inline")),
    "utf-16": FULL.encode("utf-16"),
    "gzip": gzip.compress(FULL.encode()),
    "bzip2": bz2.compress(FULL.encode()),
    "xz": lzma.compress(FULL.encode()),
    "zip in tar": tarred(zipped(FULL)),
}


@pytest.mark.parametrize("kind", COPIES)
def test_copies(kind):
    assert leaks({"docs/logo.png": COPIES[kind]}) == ["docs/logo.png"]


@pytest.mark.parametrize("kind", ["commented", "other names"])
def test_a_copy_in_the_file_itself(kind):
    assert leaks({}, old=KEPT + COPIES[kind], new=FULL + COPIES[kind]) == ["shop/cart.py"]


STUB = "def total_price(items):\n    raise NotImplementedError\n"
DROPPED = {
    "string": f"{STUB}OLD = r'''\n{FEATURE}'''\n",
    "string in the stub": f"{STUB}    old = r'''\n{FEATURE}'''\n",
    "docstring": f"def other():\n    r'''Once:\n{textwrap.indent(FEATURE, '    ')}'''\n",
    "dead branch": f"if False:\n{textwrap.indent(FEATURE, '    ')}",
    "private twin": FEATURE.replace("total_price", "_old"),
    "twin of a stub": STUB + COPIES["other names"],
}


@pytest.mark.parametrize("kind", DROPPED)
def test_a_copy_that_the_solution_drops(kind):
    assert leaks({}, old=KEPT + DROPPED[kind]) == ["shop/cart.py"]


def test_unrelated_dead_code_is_no_leak():
    dead = "if False:\n    def f(a, b):\n        return sorted(a + b)[0] + len(a) * len(b) - sum(a) / sum(b)\n"
    assert leaks({}, old=KEPT + dead, new=FULL + dead) == []


def test_a_one_line_fix_is_found_but_not_the_faulty_version():
    old, new = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
    assert leaks({"new": new, "old": old, "other": "def plus(a, b):\n    return a + b"}, old, new) == ["new"]


def test_mentions_twins_and_moves_are_not_leaks():
    twin = FEATURE.replace("total_price", "net_price").replace("1 + tax_rate", "1 - tax_rate")
    docs = f"`shop.cart.total_price(items, tax_rate)` adds up each name and price.\n{FEATURE.splitlines()[1]}"
    assert leaks({"README.md": docs, "shop/net.py": twin, "damaged": zipped(FULL)[:40], "empty": ""}) == []
    assert leaks({}, old=FULL.replace("total_price", "total")) == []  # the task is to rename it
    move = Task(id="t", prompt="", files={"a.py": FULL}, solution={"a.py": KEPT, "b.py": FEATURE})
    assert find_leaks(move) == []


@pytest.mark.parametrize("family", FAMILIES)
def test_the_toy_world_has_none(family):
    assert not [task.id for seed in range(30) if find_leaks(task := make_task(family, 1 + seed % 3, seed))]


def test_python_bytecode(tmp_path):
    def compiled(source, name="cart.py"):
        (tmp_path / name).write_text(source)
        return Path(py_compile.compile(tmp_path / name, doraise=True)).read_bytes()

    harmless = {"a.pyc": compiled(KEPT), "b.pyc": compiled(USE, "test_cart.py")}
    assert leaks(harmless | {"blob": compiled(FULL, "x.py"), "c.zip": zipped(compiled(FULL))}) == ["blob", "c.zip"]
    old, new = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
    assert leaks({"new": compiled(new), "old": compiled(old)}, old, new) == ["new"]
    other_instructions = compiled(FULL.replace("+=", "-="))  # as from another version of Python
    assert leaks({"other": other_instructions}) == ["other"]


@pytest.mark.parametrize("options", [[], ["--no-sqlite-cache", "--no-fixed-format-cache"]], ids=["default", "json"])
def test_a_mypy_cache(tmp_path, options):
    pytest.importorskip("mypy")
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    for source, leaked in [(FULL, True), (KEPT, False)]:
        (tmp_path / "shop/cart.py").write_text(source)
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        command = [sys.executable, "-m", "mypy", "--cache-dir=cache", *options, "shop"]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        assert bool(leaks(files_under(tmp_path / "cache"))) == leaked


@pytest.mark.skipif(not shutil.which("git"), reason="no git")
def test_git_history(tmp_path):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout

    filler = "".join(f"A{i} = {i}\n" for i in range(200))
    versions = [filler + FULL, filler + KEPT + filler.lower(), KEPT]
    git("init")
    for text in versions:
        (tmp_path / "cart.py").write_text(text)
        git("add", "."), git("commit", "-m", "Change")
    loose = git("rev-parse", "HEAD~2:cart.py").decode().strip()
    assert leaks(files_under(tmp_path / ".git")) == [f"objects/{loose[:2]}/{loose[2:]}"]
    git("gc")
    [pack] = leaks(packed := files_under(tmp_path / ".git"))
    assert b"chain length" in git("verify-pack", "-s", f".git/{pack}")  # so some object is a delta
    assert {text.encode() for text in versions} <= {data for _, data in unpack(packed[pack])}


def test_a_git_pack_is_read_up_to_its_damage_or_the_limit(monkeypatch):
    small, large = b"\x35" + zlib.compress(b"small"), b"\xb0\x80\x02" + zlib.compress(bytes(4096))  # two blobs

    def members(second):
        return [data for _, data in unpack(b"PACK\0\0\0\2\0\0\0\2" + small + second)][1:]

    assert members(large + bytes(20)) == [b"small", bytes(4096)]
    assert members(b"") == members(large[:-9]) == members(b"\xe0" + b"\xff" * 1_000_000) == [b"small"]
    monkeypatch.setattr(sys.modules[unpack.__module__], "MAX_BYTES", 4000)
    assert members(large + bytes(20)) == [b"small"]


@pytest.mark.skipif(not shutil.which("javac"), reason="no JDK")
def test_java_bytecode(tmp_path):
    source = "class Calc {{ static final long BIG = 1L << 40; {} }}".format
    full, stub = source("static int add(int a, int b) { return a + b; }"), source("")
    throwing = source("static int add(int a, int b) { throw new UnsupportedOperationException(); }")
    versions = {"full": f"{full} class Use {{ int x = Calc.add(1, 2); }}", "stub": stub, "throwing": throwing}
    for name, text in versions.items():
        (tmp_path / f"{name}.java").write_text(f"package {name}; {text}")
    subprocess.run(["javac", "-g:none", "-d", "out", *tmp_path.glob("*.java")], cwd=tmp_path, check=True)
    classes = {path.removesuffix(".class"): data for path, data in files_under(tmp_path / "out").items()}
    classes["lib"] = zipped(classes["full/Calc"])
    for old, other in [(stub, "throwing/Calc"), (throwing, "stub/Calc")]:
        assert leaks(classes | {other: None}, old, full, "src/Calc.java") == ["full/Calc", "lib"]


def test_a_copy_in_another_language():
    old = "export const VERSION = 1;\n"
    new = old + "export function slug(text) {\n  return text.trim().toLowerCase().split(' ').join('-');\n}\n"
    files = {"bundle": new.replace("\n", "").replace("'", '"'), "old": old, "use.js": "slug(text.trim())"}
    assert leaks(files, old, new, "slug.js") == ["bundle"]


def test_what_stays_in_the_repo_folder_is_no_leak(tmp_path):
    for path in ("cart.py", "__pycache__/cart.pyc", ".git/objects/x", "cart.py.orig"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(FULL)
    task = Task(id="t", prompt="", repo=tmp_path, files={"cart.py": KEPT}, solution={"cart.py": FULL})
    assert find_leaks(task) == [("cart.py.orig", "a copy of total_price of cart.py")]
