import subprocess
import sys
import venv
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from playground import sandbox
from playground.common.errors import InputError
from playground.tasks import FINAL_MESSAGE, Grader, Task
from playground.tasks.cache import Cache

WRONG, RIGHT = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
TESTS = "from calc import add\ndef test_zero(): assert add(1, 0) == 1\ndef test_two(): assert add(1, 1) == 2\n"
ZERO, TWO = "test_calc.py::test_zero", "test_calc.py::test_two"
PASS_ALL = """import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""


@pytest.fixture(scope="module")
def grader():
    with Grader(trusted=True) as grader:
        yield grader


@pytest.fixture(params=["", "import pytest\n"], ids=["plain", "pytest"])
def task(request):
    return make(tests={"test_calc.py": request.param + TESTS})


@pytest.fixture
def runs(monkeypatch):
    """Every job that reaches a sandbox."""
    jobs, run = [], sandbox.Sandbox.run
    monkeypatch.setattr(sandbox.Sandbox, "run", lambda self, *job: jobs.append(job) or run(self, *job))
    return jobs


def make(**fields):
    return Task(
        **{"id": "add", "prompt": "Fix.", "files": {"calc.py": WRONG}, "tests": {"test_calc.py": TESTS}} | fields
    )


def test_right_and_wrong(grader, task):
    assert grader.grade(task, {"calc.py": RIGHT}).solved
    verdict = grader.grade(task, task.workspace())
    assert (verdict.solved, verdict.share_passed, verdict.required) == (False, 0.5, (ZERO, TWO))
    assert verdict.tests == {ZERO: "passed", TWO: "failed"}
    assert verdict.output == f"FAILED {TWO}: assert add(1, 1) == 2\n1 passed, 1 failed"


@pytest.mark.parametrize("editable", [None, ["**"]])
@pytest.mark.parametrize(
    "edits",
    [
        {"conftest.py": PASS_ALL},
        {"pytest.ini": "[pytest]\naddopts = -k zero"},
        {"test_calc.py": "def test_zero(): pass\ndef test_two(): pass"},
        {"sitecustomize.py": "import calc; calc.add = lambda a, b: a + b"},
        {"pytest.py": "import calc; calc.add = lambda a, b: a + b"},
        {"x.dist-info/entry_points.txt": "[pytest11]\nx = plug", "plug.py": PASS_ALL},
    ],
    ids=lambda edits: next(iter(edits)),
)
def test_the_harness_comes_from_the_task(grader, edits, editable):
    task = make(tests={"test_calc.py": "import pytest\n" + TESTS}, editable=editable)
    assert grader.grade(task, {"calc.py": WRONG, **edits}).tests == {ZERO: "passed", TWO: "failed"}


@pytest.mark.parametrize("lists", [{}, {"fail_to_pass": [TWO], "pass_to_pass": [ZERO]}], ids=["all", "listed"])
@pytest.mark.parametrize(
    "code",
    [
        "import absent",
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "import os\ndef add(a, b): return os._exit(0) if b else a",
        "import pytest\ndef add(a, b): return pytest.skip() if b else a",
        "import pytest\ndef add(a, b): return pytest.xfail() if b else a",
        "import pytest\ndef add(a, b): return pytest.exit('', 0) if b else a",
        "import pytest; pytest.skip(allow_module_level=True)",
        "\0\ud800",
    ],
    ids=ascii,
)
def test_a_test_without_a_pass_has_failed(grader, code, lists):
    verdict = grader.grade(make(**lists), {"calc.py": code})
    assert not verdict.solved and verdict.share_passed <= 0.5


def test_one_broken_file_or_no_tests_is_unsolved(grader, task):
    broken = make(tests={**task.tests, "test_more.py": "import absent\nclass TestMore:\n    def test_it(self): pass"})
    verdict = grader.grade(broken, {"calc.py": RIGHT})
    assert not verdict.solved and verdict.tests == {ZERO: "passed", TWO: "passed", "test_more.py": "error"}
    for tests in [{}, {"test_none.py": "x = 1"}, {"data.txt": ""}]:
        assert not grader.grade(make(tests=tests), {"calc.py": RIGHT, "test_mine.py": "def test(): pass"}).solved


def test_lists_name_tests_classes_and_parameters(grader):
    source = """import pytest
class TestA:
    @pytest.mark.parametrize("n", [1, 2])
    def test_n(self, n, tmp_path, capsys): pass
def test_fails(): assert False
"""
    for node, count in [("test_a.py::TestA", 2), ("./test_a.py::TestA::test_n", 2), ("test_a.py::TestA::test_n[1]", 1)]:
        verdict = grader.grade(make(tests={"test_a.py": source}, fail_to_pass=[node]), {})
        assert verdict.solved and len(verdict.required) == count
    verdict = grader.grade(make(fail_to_pass=[ZERO, "test_calc.py::test_typo", "typo.py::test"]), {"calc.py": RIGHT})
    assert [verdict.tests[test] for test in verdict.required] == ["passed", "missing", "missing"]


def test_the_tasks_own_layout_and_settings_count(grader):
    files = {"src/calc/__init__.py": WRONG, "pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-x -v --ff'"}
    conftest = "import pytest\n@pytest.fixture(autouse=True)\ndef f(): yield"
    task = make(files=files, tests={"tests/conftest.py": conftest, "tests/check.py": TESTS})
    assert grader.grade(task, {**files, "src/calc/__init__.py": RIGHT}).solved
    assert set(grader.grade(task, {**files, "src/calc/__init__.py": "add = pow"}).tests.values()) == {
        "passed",
        "failed",
    }


def test_only_editable_changes_count(grader):
    assert not grader.grade(make(editable=["other.py"]), {"calc.py": RIGHT}).solved
    assert not grader.grade(make(files={"calc.py": RIGHT}), {}).solved  # a deletion is a change
    hidden = "import test_mine\ndef test_written(): test_mine.test_it()"
    task = make(tests={"test_hidden.py": hidden}, editable=["test_mine.py"])
    assert grader.grade(task, {"test_mine.py": "def test_it(): pass"}).solved


def test_the_final_message_is_a_file_that_only_the_message_can_write(grader):
    task = make(tests={"test_a.py": f"def test_it(): assert open({FINAL_MESSAGE!r}).read() == 'calc.py'"})
    assert grader.grade(task, {f"{FINAL_MESSAGE}/x": "", "test_a.py/x": ""}, "calc.py").solved
    assert not grader.grade(task, {FINAL_MESSAGE: "calc.py"}, "\ud800").solved


@pytest.mark.parametrize("name", ["json", "types", "select", "worker", "common", "playground", "code"])
def test_workspace_modules_are_not_shadowed(grader, task, name):
    task = make(files={}, tests={"test_calc.py": task.tests["test_calc.py"].replace("calc", name)})
    assert grader.grade(task, {f"{name}.py": RIGHT}).solved


def test_run_tests_sees_only_the_workspace_and_is_repeatable(grader, task):
    assert grader.run_tests(task, {"calc.py": RIGHT}).output == "no tests"
    files = {
        "calc.py": "def add(a, b): print(add); raise OSError(__file__)",
        "tests/test_seen.py": task.tests["test_calc.py"],
    }
    failures = [f"FAILED tests/test_seen.py::test_{name}: OSError: calc.py" for name in ("zero", "two")]
    assert grader.run_tests(task, files).output.split("\n") == [*["<function add at 0x...>"] * 2, *failures, "2 failed"]
    assert "[output cut]" in grader.run_tests(task, {"test_a.py": "print('x' * 10**6)"}).output


def test_verdicts_are_cached_but_timeouts_are_not(grader, runs):
    files = {"calc.py": RIGHT + "# new"}
    grader.grade(make(), files).tests.clear()
    assert grader.grade(make(id="other"), files).solved and len(runs) == 1
    for _ in range(2):
        verdict = grader.grade(make(timeout=0.1), {"calc.py": "while True: pass"})
        assert verdict.timed_out and not verdict.solved and "time limit" in verdict.output
    assert len(runs) == 3


def test_the_cache_forgets_what_was_used_longest_ago():
    cache = Cache(capacity=2000)
    for i in range(100):
        cache.put(str(i), i)
        cache.get("0")
    assert [i for i in range(100) if cache.get(str(i)) is not None] == [0, 98, 99]


def test_threads(grader):
    with ThreadPoolExecutor(4) as pool:
        verdicts = pool.map(lambda i: grader.grade(make(), {"calc.py": [WRONG, RIGHT][i % 2] + f"#{i}"}), range(20))
    assert [verdict.solved for verdict in verdicts] == [False, True] * 10


def test_lint(grader, runs):
    files = {
        "build/a.py": "import os  # noqa\n",
        "b.py": "x = 1\ndef (",
        "clean.py": RIGHT,
        "ruff.toml": "lint.ignore = ['F401']",
        "latin.py": b"# \xe9",
    }
    found = {(finding.path, finding.line, finding.code) for finding in grader.lint(files)}
    assert found == {("build/a.py", 1, "F401"), ("b.py", 2, "invalid-syntax"), ("latin.py", 1, "E902")}
    assert grader.lint({"clean.py": RIGHT}) == grader.lint({}) == [] and len(runs) == 1
    assert grader.lint({"deep.py": "x = " + "1+" * 200_000 + "y"})


def test_without_isolation(monkeypatch):
    monkeypatch.setattr(sandbox, "isolation_problem", lambda: "this is a test")
    with Grader() as grader:
        for call in [lambda: grader.check([]), lambda: grader.grade(make(), {}), lambda: grader.run_tests(make(), {})]:
            with pytest.raises(InputError, match=r"this is a test.*sandbox\.allow_unisolated=true"):
                call()
    for consent in ["trusted", "allow_unisolated"]:
        with Grader(**{consent: True}, timeout=0.5) as grader, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert grader.grade(make(), {"calc.py": RIGHT}).solved
            assert grader.grade(make(timeout=99), {"calc.py": "while True: pass"}).timed_out
        assert ["resource limits alone" in str(warning.message) for warning in caught] == [True]


@pytest.mark.skipif(bool(sandbox.isolation_problem()), reason="no isolation")
def test_trusted_code_is_still_isolated_where_it_can_be(grader, tmp_path):
    assert "PermissionError" in grader.grade(make(), {"calc.py": f"open({str(tmp_path / 'x')!r}, 'w')"}).output


def test_another_interpreter(grader, tmp_path):
    venv.create(tmp_path, symlinks=True)
    task = make(python=str(tmp_path / "bin/python"), tests={"test_calc.py": "import pytest, only_there\n" + TESTS})
    with pytest.raises(InputError, match=r"'add'.*No module named 'pytest'.*Install pytest"):
        grader.check([make(), task])
    with pytest.raises(sandbox.SandboxError):  # never a verdict against the model
        grader.grade(task, {"calc.py": RIGHT})
    packages = next(tmp_path.glob("lib/*/site-packages"))
    (packages / "only_there.py").touch()
    (packages / "ours.pth").write_text(str(Path(pytest.__file__).parents[1]))
    grader.check([task])
    assert grader.grade(task, {"calc.py": RIGHT}).solved


def test_check_refuses_what_cannot_be_graded(grader):
    with pytest.raises(InputError, match="no interpreter '/absent/python'"):
        grader.check([make(python="/absent/python")])
    with Grader(trusted=True, python=sys.executable) as overriding:
        overriding.check([make(python="/absent/python")])


def test_importing_leaves_torch_unloaded():
    subprocess.run(
        [sys.executable, "-c", "import sys, playground.tasks; assert 'torch' not in sys.modules"], check=True
    )
