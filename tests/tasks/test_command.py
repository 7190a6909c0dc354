"""Tasks in other languages. Most cases use the shell as that language, so that they need nothing installed."""

import shutil

import pytest

from playground.common.errors import InputError
from playground.factory.check import check_task
from playground.tasks import Grader, Task, load_tasks, overlay

PASSED = '<testsuite><testcase classname="a.B" name="one"/></testsuite>'
MIXED = """<?xml version="1.0" encoding="UTF-8"?>
<testsuites><testsuite><testsuite><testcase classname="a.B" name="one"/></testsuite>
<testcase classname="a.B" name="two[1]"><failure message="1 &lt; 2\x1b"/></testcase>
<testcase name="three"><error>broken</error></testcase><testcase name="four"><skipped/></testcase>
</testsuite></testsuites>"""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture(scope="module")
def grader():
    with Grader(trusted=True) as grader:
        yield grader


def make(command, **fields):
    return Task(**{"id": "t", "prompt": "", "command": command, "tests": {"mixed": MIXED, "passed": PASSED}} | fields)


@pytest.mark.parametrize("to", ["> $JUNIT_XML", "> report.xml", "> target/reports/TEST-a.xml", "", "> /dev/stdout"])
def test_the_report_may_go_anywhere(grader, to):
    verdict = grader.grade(make(f"mkdir -p target/reports; cat mixed {to}; echo $PWD/x >&2; exit 1"), {})
    assert verdict.tests == {"a.B::one": "passed", "a.B::two[1]": "failed", "three": "error", "four": "skipped"}
    assert verdict.output == "x\nFAILED a.B::two[1]: 1 < 2\nERROR three: broken\n1 passed, 1 failed, 1 error, 1 skipped"


@pytest.mark.parametrize("listed", ["a.B::one", "a.B.one", "B#one", "one", "a/B.py::one"])
def test_ids_as_each_language_writes_them(grader, listed):
    verdict = grader.grade(make("cat mixed", fail_to_pass=[listed]), {})
    assert verdict.solved and verdict.required == (listed,)


@pytest.mark.parametrize("listed", ["a.B", "two", "on", "four"])
def test_ids_that_cover_a_failure_or_nothing(grader, listed):
    assert not grader.grade(make("cat mixed", fail_to_pass=[listed]), {}).solved


@pytest.mark.parametrize("command", ["true", "cat *.xml .*.xml", "echo '<testsuite><testcase name=\"a\"/>'"])
def test_only_a_new_and_whole_report_counts(grader, command):
    task = make(command, files={"stale.xml": PASSED}, editable=["*"])
    files = task.workspace() | {"mine.xml": PASSED, ".junit.xml": PASSED}
    assert grader.grade(task, files).tests == grader.run_tests(task, files).tests == {}


def test_a_stale_report_may_be_written_again_but_no_report_undoes_a_failure(grader):
    assert grader.grade(make("cp passed r.xml", files={"r.xml": PASSED}), {"r.xml": PASSED}).solved
    forged = PASSED.replace('"one"', '"two[1]"')
    task = make(f"echo '{forged}' | tee $JUNIT_XML; cp mixed r.xml", fail_to_pass=["two"])
    assert not grader.grade(task, {}).solved


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ('name="a" status="run" result="completed" ignored="false">', "passed"),
        ('name="a"><flakyFailure/><system-out>skipped</system-out>', "passed"),
        ('name="a" status="notrun" result="suppressed">', "skipped"),
        ('name="a" status="run" result="skipped">', "skipped"),
        ('name="a" status="untested">', "skipped"),
        ('name="a" ignored="true">', "skipped"),
        ('name="a"><ignored/>', "skipped"),
        ('name="a" status="FAILED">', "failed"),
        ('time="0.000">', "missing"),
    ],
)
def test_each_way_to_report_a_test_that_did_not_run(grader, case, outcome):
    verdict = grader.grade(make(f"echo '<testsuite><testcase {case}</testcase></testsuite>'"), {})
    assert list(verdict.tests.values()) == [outcome]


def test_a_suites_counts_may_be_the_only_sign(grader):
    report = PASSED.replace("<testsuite>", '<testsuite errors="0" skipped="{}">')
    assert [grader.grade(make(f"echo '{report.format(count)}'"), {}).solved for count in (0, 1)] == [True, False]


@needs("node")
def test_a_node_test_that_fails_after_its_subtests(grader):
    test = "require('node:test')('outer', async t => { await t.test('inner', () => {}); throw new Error() })"
    verdict = grader.grade(make("node --test --test-reporter=junit a.test.js", tests={"a.test.js": test}), {})
    assert verdict.tests["test::inner"] == "passed" and not verdict.solved


def test_the_solution_says_which_tests_to_expect(grader):
    both = PASSED + PASSED.replace("one", "two")
    task = make("cat lib", files={"lib": ""}, solution={"lib": both})
    assert grader.grade(task, {"lib": both}).solved
    assert grader.grade(task, {"lib": PASSED}).tests == {"a.B::one": "passed", "a.B::two": "missing"}
    assert grader.grade(task, {"lib": PASSED}, naive=True).solved


def test_tests_and_build_files_are_not_editable():
    allowed = ["src/a.js", "src/main/java/Contest.java", "src/latest.js", "greet.sh", "a.xml"]
    refused = ["a.test.js", "a.spec.ts", "__tests__/a.js", "src/test/java/A.java", "ATest.java", "run.sh"]
    harness = ["package.json", "node_modules/a/b.js", "jest.config.js", "pom.xml", "build.gradle.kts", "A.class"]
    assert list(filter(make("sh ./run.sh greet.sh").may_edit, allowed + refused + harness)) == allowed
    assert list(filter(make("true", editable=["*", "pom.xml"]).may_edit, harness)) == ["pom.xml"]
    assert make(None).may_edit("package.json")


def test_check_names_a_missing_program(grader):
    grader.check([make("cd . && CI=1 python -c 'a && b' && ./built")])
    with pytest.raises(InputError, match=r"'t'.*needs 'absent-program'.*Install it"):
        grader.check([make("true && absent-program test")])


@pytest.mark.parametrize(
    "language", [pytest.param("javascript", marks=needs("node")), pytest.param("java", marks=needs("javac"))]
)
def test_the_examples(grader, experiments, language):
    tasks = load_tasks(experiments / f"tasks/{language}.jsonl")
    assert [review for task in tasks if not (review := check_task(task, grader)).ok] == []
    assert "FAILED" in grader.run_tests(tasks[0], tasks[0].workspace()).output
    assert grader.run_tests(tasks[0], overlay(tasks[0].workspace(), tasks[0].solution)).solved


@needs("node")
def test_an_early_exit_fools_node_but_not_the_grader(grader, experiments):
    task = load_tasks(experiments / "tasks/javascript.jsonl")[0].model_copy(update={"fail_to_pass": [], "solution": {}})
    files = task.workspace() | {"slug.js": "process.exit(0)"}
    assert grader.grade(task, files, naive=True).solved and not grader.grade(task, files).solved
