"""Both runners against a cold `python -m pytest`, read through its JUnit report."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from playground.sandbox import Sandbox
from playground.tasks import Grader, Task
from playground.tasks.runners import plain

TASK = Task(id="any", prompt="")
HELPERS = {"lib.py": "def double(x): return 2 * x\ndef test_imported(): pass\nstate = []", "pkg/deep.py": "x = 1"}
PLAIN = {
    "basic": "import lib\ndef test_a(): assert lib.double(2) == 4\ndef test_b(): assert lib.double(2) == 5, 'no'",
    "order": "from lib import state\ndef test_z(): state.append(1)\ndef test_a(): assert state == [1]",
    "redefined": "s = []\ndef test_a(): pass\ndef test_b(): s.append(1)\ndef test_a(): assert s",
    "imported": "from lib import *\nfrom pkg.deep import x\ntest_data = [1]\ntest_lambda = lambda: None",
    "syntax": "def test_a(: pass",
    "typo": "import lbi\ndef test_a(): pass",
    "late": "def test_a(): import lbi\ndef testing(): 1 / 0\ndef test_r(): test_r()\ndef helper(): assert False",
    "stdin": "import sys\ndef test_a(): sys.stdin.read()\ndef test_b(): input()",
    "tuple": "def test_a(): assert (False, 'always true')",
    "stdlib": "import json, math, re\nfrom pathlib import Path\ndef test_a(): assert Path('lib.py').read_text()",
}
NOT_PLAIN = {
    "class": "class TestA:\n    def test_a(self): assert False",
    "fixture": "def test_a(tmp_path): assert tmp_path.is_dir()\ndef test_b(absent): pass",
    "setup": "s = []\ndef setup_function(): s.append(1)\ndef test_a(): assert s",
    "teardown": "def teardown_module(): 1 / 0\ndef test_a(): pass",
    "async": "async def test_a(): pass",
    "generator": "def test_a(): yield",
    "hidden": "def test_a(): assert False\ntest_a.__test__ = False\ndef test_b(): pass",
    "shown": "def check(): assert False\ncheck.__test__ = True",
    "touchy": "class A:\n    def __getattr__(self, name): raise KeyError\na = A()\ndef test_a(): pass",
    "exit": "def test_a(): raise SystemExit(0)\ndef test_b(): pass",
    "unittest": "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): self.fail()",
    "subtests": "def test_a(subtests):\n    for i in (0, 1):\n        with subtests.test(): assert i",
    "skip": "def test_a(): raise __import__('importlib').import_module('unittest').SkipTest",
    "preloaded": "import email\ndef test_a(): email.message",
    "partial": "import functools\ntest_a = functools.partial(lambda x: 1 / x, 0)",
    "marks": "import pytest\n@pytest.mark.skip\ndef test_a(): pass\n@pytest.mark.xfail\ndef test_b(): assert False",
}


def workspace(cases):
    return HELPERS | {f"test_{name}.py": source for name, source in cases.items()}


@pytest.fixture(scope="module")
def grader():
    with Grader(trusted=True) as grader:
        yield grader


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    root = tmp_path_factory.mktemp("cold")
    for path, source in workspace(PLAIN | NOT_PLAIN).items():
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_text(source)
    command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", "--junitxml=report.xml", "--tb=line"]
    subprocess.run(command, cwd=root, capture_output=True, env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    outcomes = {}
    for case in ElementTree.parse(root / "report.xml").iter("testcase"):
        module, *inner = filter(None, [*case.get("classname").split("."), case.get("name")])
        outcome = next((child.tag.replace("failure", "failed") for child in case), "passed")
        outcomes.setdefault(module, {})["::".join([f"{module}.py", *inner])] = outcome
    return outcomes


@pytest.mark.parametrize("name", PLAIN | NOT_PLAIN)
def test_verdicts_agree_with_pytest(grader, expected, name, monkeypatch):
    files = workspace({name: (PLAIN | NOT_PLAIN)[name]})
    used, run = [], Sandbox.run
    monkeypatch.setattr(Sandbox, "run", lambda self, *job: used.append(self) or run(self, *job))
    verdict = grader.run_tests(TASK, files)
    assert verdict.tests == expected[f"test_{name}"]
    assert (used[-1] is grader._jobs._sandbox(sys.executable, "plain")) == (name in PLAIN)
    if name in PLAIN:  # an empty conftest.py forces pytest, which must say the same in the same words
        assert grader.run_tests(TASK, {**files, "conftest.py": ""}) == verdict


@pytest.mark.parametrize("path", ["conftest.py", "tox.ini", "test_doc.txt", "build/test_b.py", "__init__.py"])
def test_layouts_that_need_pytest(path):
    assert plain.test_files({"test_a.py": b"", "tests/test_b.py": b""}, None) == ["test_a.py", "tests/test_b.py"]
    assert plain.test_files({"test_a.py": b"", path: b""}, None) is None


def test_two_test_files_with_one_name(grader):
    files = {"test_a.py": "def test_a(): pass", "tests/test_a.py": "def test_a(): pass"}
    assert grader.run_tests(TASK, files).tests == {"test_a.py::test_a": "passed", "tests/test_a.py": "error"}
