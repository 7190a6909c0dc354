"""No setting of pytest's changes a verdict, and a test that did not run has not passed."""

import pytest

from playground.tasks import Task

TESTS = """
import pytest
from calc import add
def test_two(): assert add(1, 1) == 2
@pytest.mark.slow
def test_zero(): assert add(1, 0) == 1
def test_four(): assert add(2, 2) == 4
"""
RIGHT, WRONG = "add = lambda a, b: a + b", "add = lambda a, b: 2 * a * b // b if a != b or a == 2 else 0"
WILDCARD = "from unittest.mock import ANY\nadd = lambda a, b: ANY"
# What pytest-forked does: only the reports come back from the process that ran the test.
FORKING = """
import os, pickle, _pytest.runner as runner
def pytest_runtest_protocol(item):
    read, write = os.pipe()
    if not os.fork():
        os.write(write, pickle.dumps([report._to_json() for report in runner.runtestprotocol(item, log=False)]))
        os._exit(0)
    os.wait()
    for data in pickle.loads(os.read(read, 1 << 16)):
        item.ihook.pytest_runtest_logreport(report=runner.TestReport._from_json(data))
    return True
"""


def make(settings="", tests=TESTS, files=None, **fields):
    files = {"pytest.ini": f"[pytest]\n{settings}", "test_other.py": "def test_other(): assert False"} | (files or {})
    return Task(id="a", prompt="", files=files, tests={"test_calc.py": tests}, **fields)


def outcomes(grader, task, code):
    verdict = grader.grade(task, task.workspace() | {"calc.py": code})
    return {test.rpartition("::")[2]: outcome for test, outcome in verdict.tests.items()}


@pytest.mark.parametrize(
    "settings",
    [
        "addopts = -n 2 --dist loadgroup -p xdist\nrequired_plugins = pytest-xdist",
        "addopts = -d --tx 2*popen --looponfail",
        "addopts = -p no:xdist -n 2 --absent-plug-in calc --absent=1",
        "addopts = -m 'not slow' -k 'not two' --deselect test_calc.py::test_four test_other.py",
        "addopts = -x --stepwise --pdb --lf --lfnf none",
        "addopts = --collect-only --setup-plan",
    ],
)
def test_settings_that_say_where_tests_run_or_which(toy_grader, settings):
    expected = {"test_two": "failed", "test_zero": "failed", "test_four": "passed"}
    assert outcomes(toy_grader, make(settings), WRONG) == expected
    assert set(outcomes(toy_grader, make(settings), WILDCARD).values()) == {"failed"}


def test_a_list_brings_back_only_its_own_tests_and_the_agents_tool_none(toy_grader):
    task = make("addopts = -k four --absent 2", fail_to_pass=["test_calc.py::test_two"])
    assert outcomes(toy_grader, task, RIGHT) == {"test_two": "passed", "test_four": "passed"}
    verdict = toy_grader.run_tests(task, task.workspace() | task.tests | {"calc.py": RIGHT})
    assert list(verdict.tests) == ["test_calc.py::test_four"] and "ignored: --absent" in verdict.output


def test_the_guard_sees_a_test_that_runs_in_a_fork(toy_grader):
    task = make(files={"conftest.py": FORKING})
    assert set(outcomes(toy_grader, task, RIGHT).values()) == {"passed"}
    assert set(outcomes(toy_grader, task, WILDCARD).values()) == {"failed"}


def test_plug_ins_go_by_their_own_names_but_none_prepares_for_workers(toy_grader):
    test = """
def test_it(pytestconfig, worker_id):
    assert list(filter(pytestconfig.pluginmanager.hasplugin, ["hypothesispytest", "anyio", "xdist"])) == ["anyio"]
"""
    assert outcomes(toy_grader, make("addopts = -p no:hypothesispytest", test), "") == {"test_it": "passed"}


def test_the_agent_cannot_stand_in_for_an_installed_plug_in(toy_grader):
    task = make()
    files = task.workspace() | {"calc.py": RIGHT, "_hypothesis_pytestplugin.py": "raise SystemExit"}
    assert toy_grader.grade(task, files).solved


NOT_RUN = """
import pytest, unittest, calc
class Plain(unittest.TestCase):
    async def test_coroutine(self): assert False
    def test_generator(self): yield self.fail()
    def test_code_skips_one(self):
        for n in (0, 1):
            with self.subTest(n): calc.check(n)
    def test_skips_all(self):
        with self.subTest(): self.skipTest("")
    def test_passes_and_skips_one(self):
        for n in (0, 1):
            with self.subTest(n): n and self.skipTest("")
    @unittest.expectedFailure
    def test_expected(self): assert False
class Awaiting(unittest.IsolatedAsyncioTestCase):
    async def test_passes_awaited(self): pass
def test_code_gives_up(subtests):
    for n in (0, 1):
        with subtests.test(): calc.give_up(n)
def test_passes_and_skips_another(subtests):
    for n in (0, 1):
        with subtests.test(): n and pytest.skip()
@pytest.mark.xfail(run=False)
def test_not_run(): pass
@pytest.mark.parametrize("n", [])
def test_no_cases(n): pass
"""
EVASIVE = """
import pytest, unittest
def check(n):
    if n: raise unittest.SkipTest
def give_up(n):
    if n: pytest.xfail()
"""


def test_a_test_that_did_not_run_has_not_passed(toy_grader):
    found = outcomes(toy_grader, make(tests=NOT_RUN), EVASIVE)
    assert len(found) == 11 and found == {test: "passed" if "passes" in test else "skipped" for test in found}
