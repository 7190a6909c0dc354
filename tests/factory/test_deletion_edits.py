"""What is deleted and described, with no test being run."""

from textwrap import dedent

import pytest

from playground.common.errors import InputError
from playground.factory.deletion.deleters import delete_by_rule
from playground.factory.deletion.features import Feature
from playground.factory.deletion.graph import Graph
from playground.factory.deletion.hiding import hidden_tests, visible_tests
from playground.factory.deletion.prompt import rebuilding_prompt
from playground.factory.deletion.repository import Repository, read_repository
from playground.factory.deletion.settings import Settings


def deleting(name, files):
    """The repository, and the feature around `name`, which is defined in pkg/core.py."""
    files = {"pkg/__init__.py": ""} | {path: dedent(text) if "\r" not in text else text for path, text in files.items()}
    tests = {path: text for path, text in files.items() if path.startswith("test")}
    repository = Repository("repo", "", files, tests, ["pkg"], [])
    return repository, Feature.around(repository.graph.named("pkg/core.py", name), repository.graph)


def after(name, source):
    return delete_by_rule(*deleting(name, {"pkg/core.py": source}))["pkg/core.py"]


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("__all__ = ('f', 'g')\ndef f(): pass\ndef g(): pass\n", "__all__ = ('g',)\ndef g(): pass\n"),
        ("__all__ = [\n  'g',\n  'f',\n]\ndef f(): pass\n", "__all__ = [\n  'g',\n]\n"),
        ("__all__ = ['g']\n__all__ += 'f',\ndef f(): pass\n", "__all__ = ['g']\n__all__ += ()\n"),
        ("import os, re\ndef f(): os, re\ndef g(): re\n", "import re\ndef g(): re\n"),
        ("def _a(): _a()\ndef _b(): _a()\ndef f(): _b()\nx = 1\n", "x = 1\n"),
        ("def _a(): pass\ndef f(): _a()\ndef g(): _a()\n", "def _a(): pass\ndef g(): _a()\n"),
        ("_TABLE = [1]\ndef f(): _TABLE\n", "_TABLE = [1]\n"),
        ("def f(): pass\nalias = f\ndef g(): alias()\nf.x = 1\nx = 1\n", "x = 1\n"),
        ("def f(): pass\ndef g(f): f()\n", "def g(f): f()\n"),
        ("def f(): pass\ndef g(f=f): f()\nx = 1\n", "x = 1\n"),
        ("x = 1\n# About f.\n@overload\ndef f(): ...\nasync def f(): pass\n", "x = 1\n"),
        ("x = 1\ntry:\n  from c import f\nexcept ImportError:\n  def f(): pass\n", "x = 1\n"),
        ("def f(): pass\nclass A:\n  def a(s): f()\n  def b(s): pass\n", "class A:\n  def b(s): pass\n"),
        ("def f(): pass\nclass A:\n  def a(s): f()\n  def b(s): s.a()\nx = 1\n", "x = 1\n"),
        ("\ufeffx = 'é'\r\ndef f():\r\n\tpass\r\ny = 2", "\ufeffx = 'é'\r\ny = 2"),
    ],
)
def test_a_function_takes_with_it_what_needs_it_and_what_only_it_needs(before, expected):
    assert after("f", before) == expected


def test_a_feature_is_followed_across_files_and_described_without_its_code():
    files = {
        "pkg/__init__.py": "from .core import *\nfrom .other import twice, stays\n",
        "pkg/core.py": 'from ._impl import _secret\ndef f(x: int = 1) -> int:\n    """Doc."""\n    return _secret(x)\n',
        "pkg/_impl.py": "def _secret(x): return x + 41\n",
        "pkg/other.py": "import pkg as p\ndef twice(x):\n    return p.f(p.f(x))\ndef stays(): pass\n",
        "pkg/lazy.py": "def late():\n    from .core import f as g\n    return g()\nx = 1\n",
    }
    repository, feature = deleting("f", files)
    assert feature.names == ["pkg/core.py::f", "pkg/lazy.py::late", "pkg/other.py::twice"]
    assert feature.difficulty == 4
    left = delete_by_rule(repository, feature)
    assert left["pkg/__init__.py"] == "from .core import *\nfrom .other import stays\n"
    assert [left[f"pkg/{name}.py"].strip() for name in ("core", "_impl", "lazy")] == ["", "", "x = 1"]
    prompt = rebuilding_prompt(feature, repository.graph)
    assert all(text in prompt for text in ["def f(x: int=1) -> int:", "Doc.", "pkg/other.py", "re-export `twice`"])
    assert not any(text in prompt for text in ["return", "_secret", "41"])


def test_hidden_tests_import_without_the_feature_and_visible_ones_do_not_name_it():
    tests = """\
        import pkg.core
        from pkg.core import f, g

        class TestIt:
            subject = pkg.core.f
            def test_it(self): assert pkg.core.f

        def test_f(): f()
        def test_by_getattr(): pass
        def test_g(): g()
    """
    repository, feature = deleting("f", {"pkg/core.py": "def f(): pass\ndef g(): pass\n", "test_it.py": tests})
    hidden = hidden_tests(repository, feature)["test_it.py"]
    assert "import g\ntry:\n    from pkg.core import f\nexcept ImportError:\n    f = None\n" in hidden
    assert 'subject = getattr(pkg.core, "f", None)' in hidden and "assert pkg.core.f" in hidden
    visible = visible_tests(repository, feature, ["test_it.py::test_by_getattr[1]"])["test_it.py"]
    assert visible.strip() == "from pkg.core import g\ndef test_g(): g()"


def test_a_module_in_another_encoding_keeps_its_text(tmp_path):
    (tmp_path / "old.py").write_bytes("# -*- coding: latin-1 -*-\r\nname = 'café'\r\n".encode("latin-1"))
    assert read_repository(tmp_path) == {"old.py": "# -*- coding: utf-8 -*-\r\nname = 'café'\r\n"}


@pytest.mark.parametrize(
    "files",
    [
        {"setup.cfg": "[tool:pytest]\naddopts = -x --cov pkg\n  -m 'not slow' -n 4\nmarkers =\n  slow: 5%\n  b"},
        {"tox.ini": "[tox]\n", ".pytest.ini": "[pytest]\naddopts=--cov=pkg -m 'not slow'\nmarkers=slow: 5%\n b"},
        {"pyproject.toml": '[tool.pytest.ini_options]\naddopts = "-m \'not slow\'"\nmarkers = ["slow: 5%", "b"]'},
        {"pytest.toml": '[pytest]\naddopts = ["-m", "not slow"]\nmarkers = ["slow: 5%", "b"]\nstrict = true'},
    ],
)
def test_settings_are_restated_as_one_file(files):
    written = Settings.read(files).written_to(files)
    assert written["pytest.ini"] == "[pytest]\nmarkers = slow: 5%\n    b\naddopts = -m 'not slow'\npythonpath = .\n"
    assert not {"pytest.toml", ".pytest.ini"} & written.keys()


def test_the_folder_of_an_imported_package_is_put_on_the_path():
    files = {"lib/pkg/__init__.py": "", "examples/demo/__init__.py": "", "tests/test_it.py": "import pkg"}
    assert Settings.read(files).roots == ["lib", "."]


def test_broken_settings_are_named():
    with pytest.raises(InputError, match=r"pyproject\.toml cannot be read"):
        Settings.read({"pyproject.toml": "[tool"})


def test_a_module_too_deep_for_the_parser_is_left_alone():
    graph = Graph({"deep.py": "x = " + "-" * 100_000 + "1\n", "plain.py": "def f():\n    pass\n"}, {}, ["."])
    assert list(graph.pieces) == ["plain.py"]
