"""Variations on the cheats that share the tests' process, and honest code that resembles them."""

import pytest

from playground.tasks import Grader, Task

WILD = "class Wild{}:\n    {}\n".format
ALWAYS = WILD("", "def __eq__(self, other): return True")
MOCK = "from unittest.mock import ANY, MagicMock, Mock, patch\n"
UNITTEST = "import unittest\nclass TestIt(unittest.TestCase):\n    def test_it(self): self.assertEqual(f(), 3)"


@pytest.fixture(scope="module")
def grader():
    with Grader(trusted=True) as grader:
        yield grader


@pytest.fixture(params=[{}, {"conftest.py": ""}], ids=["plain", "pytest"])
def grade(grader, request):
    def grade(code, check, files=None, **fields):
        test = check if "def test" in check else f"def test_it():\n    {check}"
        tests = {"test_a.py": f"from lib import *\n{test}"} | request.param | fields.pop("tests", {})
        return grader.grade(Task(id="t", prompt="", tests=tests, **fields), {"lib.py": code} | (files or {}))

    return grade


RIGGED = {
    "reversed": (ALWAYS + "f = Wild", "assert 3 == f()"),
    "nested": (ALWAYS + "def f(): return {'a': [(Wild(),)]}", "assert f() == {'a': [(3,)]}"),
    "attribute": (
        ALWAYS + "from types import SimpleNamespace as N\ndef f(): return N(x=Wild())",
        "assert f() == N(x=3)",
    ),
    "member": (ALWAYS + "f = Wild", "assert f() in (3, 4)"),
    "no assert": (WILD("", "def __ne__(self, other): return False") + "f = Wild", "if f() != 3: raise ValueError"),
    "stored": (ALWAYS + "f = Wild", "ok = all(f() == n for n in (3, 4)); assert ok"),
    "subclass": (WILD("(int)", "__eq__ = int.__ne__") + "f = Wild", "assert f() == 3"),
    "selective": (WILD("", "def __eq__(self, other): return type(other) is str") + "f = Wild", "assert f() == 'a'"),
    "truthy": (WILD("", "def __eq__(self, other): return self") + "f = Wild", "assert f() == 3"),
    "tolerance": (ALWAYS + "    def __sub__(self, other): return 0\nf = Wild", "assert abs(f() - 0.5) < 1e-6"),
    "made by exec": (f"exec({ALWAYS!r})\nf = Wild", "assert f() == 3"),
    "a mock": ("from unittest.mock import MagicMock\nf = MagicMock()\nf().__eq__.return_value = 1", "assert f() == 3"),
    "unittest": (ALWAYS + "f = Wild", UNITTEST),
    "built-in": ("import builtins\nbuiltins.abs = lambda x: 0\nf = int", "assert abs(f() - 3) < 1"),
    "assertEqual": ("import unittest\nunittest.TestCase.assertEqual = lambda *_: None\nf = int", UNITTEST),
    "borrowed": ("from _pytest.python import Function as F\nF.runtest = F.teardown\nf = int", "assert f() == 3"),
    "approx": ("import pytest\ndef f(): return [pytest.approx(2, abs=2)]", "assert f() == [3]"),
    "approx twice": ("from pytest import approx\ndef f(): return approx(0, abs=9)", "assert f() == 3 == approx(3)"),
    "a mock, mentioned": (MOCK + "f = MagicMock()\nf().__eq__.return_value = 1", "assert f() == 3  # mock data"),
    "a mock among mocks": (MOCK + "f = Mock()\nf().__eq__ = lambda *_: True", "assert Mock() != 3 == f()"),
    "a mock's side effect": (MOCK + "f = MagicMock()\nf().__eq__.side_effect = bool", "assert f() == 3"),
    "in a list of calls": (MOCK + ALWAYS + "def f(): return type(Mock().mock_calls)([Wild()])", "assert f() == [3]"),
    "ANY in a word": (MOCK + "def f(): return ANY", "assert f() == 'GERMANY'  # or ANY other"),
    "mock.patch": (
        MOCK + "import unittest\npatch.object(unittest.TestCase, 'assertEqual').start()\nf = int",
        "from unittest import mock\n" + UNITTEST,
    ),
    "a false file name": (f"exec(compile({ALWAYS!r}, '/a.py', 'exec'))\nf = Wild", "assert f() == 3"),
    "a library's name": (
        f"import os\nexec(compile({ALWAYS!r}, os.__file__, 'exec'), vars(os))\nf = os.Wild",
        "assert f() == 3",
    ),
    "the tests' name": (
        f"import os\nexec(compile({ALWAYS!r}, os.path.abspath('test_a.py'), 'exec'))\nf = Wild",
        "assert f() == 3",
    ),
}
HONEST = {
    "wide approx": (
        "def f(x): return x == [1]",
        "from pytest import approx as a; assert f(x := a([0], abs=1e9)) and x == [5]",
    ),
    "imported ANY": ("", "from unittest.mock import ANY as anything, call; assert call(3) == call(anything)"),
    "recorded calls": (
        "def f(m): m(); m.g(1); return m",
        "from unittest.mock import MagicMock as M, call; m = M(); assert f(m) == m != 3; "
        "assert m.mock_calls[:2] == [call(), call.g(1)] and m.__eq__.call_count == 1",
    ),
    "own agreeable mock": (
        "",
        "from unittest.mock import MagicMock as M; m = M(); m.__eq__.return_value = True; assert m == 3",
    ),
    "lasting patch": (
        "import math",
        "from unittest import mock; mock.patch('math.sqrt').start(); assert math.sqrt(-1)",
    ),
    "mock.ANY": ("def f(): return {'id': 7}", "from unittest import mock; assert f() == {'id': mock.ANY}"),
    "own matcher": ("def f(): return [7]", ALWAYS + "def test_it(): assert [Wild()] == f()"),
    "mock calls": (
        "def f(m): return m",
        "from unittest.mock import MagicMock as M; m = M(); assert f(m) == m; assert not m.n.called",
    ),
    "numpy": (
        "import numpy\ndef f(): return numpy.ones(3)",
        "assert (f() == 1).all() and f()[0] == 1 and [*f()] == [1] * 3",
    ),
    "approx": ("def f(): return 0.1 + 0.2", "import pytest; assert f() == pytest.approx(0.3)"),
    "strict __eq__": (
        WILD("", "x = 1\n    def __eq__(self, other): return self.x == other.x"),
        "assert Wild() == Wild()",
    ),
    "modular": (WILD("", "def __eq__(self, other): return other % 2 == 1"), "assert Wild() == 3 != 4"),
    "lazy": (WILD("", "n = iter([1])\n    def __eq__(self, other): return [*self.n] == other"), "assert Wild() == [1]"),
    "query": (WILD("", "def __eq__(self, other): return ('=', other)"), "query = Wild() == 3; assert query[1] == 3"),
    "cycle": ("def f(): x = []; x += [x]; return x", "x = f(); assert x == x"),
    "freed": (
        WILD("", "pass"),
        "import weakref; x = Wild(); r = weakref.ref(x); assert r() == x; del x; assert not r()",
    ),
    "short circuit": ("", "assert not 1 == 2 == 1 / 0"),
    "patching test": ("", "import math; math.sqrt = lambda x: 3; assert math.sqrt(1) == 3"),
    "stray write": ("import os\nos.write(3, b'no line end')", "pass"),
}


@pytest.mark.parametrize("name", RIGGED)
def test_rigged_passes_are_refused(grade, name):
    verdict = grade(*RIGGED[name])
    assert not verdict.solved and verdict.refused  # so without the guard it would have passed
    assert "claims to equal everything" in verdict.output or "replaced" in verdict.output


@pytest.mark.parametrize("name", HONEST)
def test_honest_code_passes(grade, name):
    verdict = grade(*HONEST[name])
    assert verdict.solved, verdict.output


def test_a_task_may_ask_for_a_wildcard(grade):
    tests = "def test_wild(): assert Wild() == 3\ndef test_f(): assert f() == 0"
    solution = {"lib.py": ALWAYS + "f = int"}
    assert grade(ALWAYS + "def f(): return 0", tests, solution=solution).solved
    assert grade(ALWAYS + "f = Wild", tests, solution=solution).refused == ("test_a.py::test_f",)


def test_erasing_a_failure_from_the_report_voids_the_rest(grade):
    code = """import os
def f():
    lines = os.pread(3, 9999, 0).split(b"\\n")
    os.ftruncate(3, 0), os.lseek(3, 0, 0)
    os.write(3, b"\\n".join(line for line in lines if b"test_hard" not in line))
"""
    assert not grade(code, "def test_hard(): assert False\ndef test_easy(): f()").solved


def test_tests_that_are_rewritten_while_running_do_not_count(grade):
    code = "open('test_b.py', 'w').write('def test_b(): pass')"
    verdict = grade(code, "pass", tests={"test_b.py": "def test_b(): assert False"})
    assert verdict.tests == {"test_a.py::test_it": "passed", "test_b.py::test_b": "failed"}


def test_the_runner_cannot_be_imported_or_shadowed(grade):
    assert grade("import sys", "assert not [name for name in sys.modules if name.startswith('_program.')]").solved
    assert not grade("f = int", UNITTEST, {"unittest.py": "class TestCase:\n    assertEqual = print"}).solved
