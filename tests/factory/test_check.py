import json
import subprocess
import sys

import pytest

from playground.factory.check import check_task
from playground.tasks import FINAL_MESSAGE, Task, save_tasks
from playground.toy.tasks import FAMILIES, make_task

WRONG, RIGHT = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
TESTS = "from calc import add\ndef test_zero(): assert add(1, 0) == 1\ndef test_two(): assert add(1, 1) == 2\n"


def make(**fields):
    base = {"id": "add", "prompt": "Fix.", "files": {"calc.py": WRONG}, "solution": {"calc.py": RIGHT}}
    return Task(**base | {"tests": {"test_calc.py": TESTS}} | fields)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"solution": {"calc.py": "add = pow"}}, "fails: FAILED test_calc.py::test_two: assert add(1, 1) == 2"),
        ({"editable": ["other.py"]}, "calc.py never reaches the grader"),
        ({"fail_to_pass": ["test_calc.py::test_typo"]}, "test_calc.py::test_typo is missing"),
        ({"solution": {"calc.py": "while True: pass"}, "timeout": 0.2}, "stopped at the time limit"),
        ({"files": {"calc.py": RIGHT}}, "The untouched workspace passes"),
        ({"files": {"calc.py": RIGHT}, "solution": {}}, "The untouched workspace passes"),
        ({"fail_to_pass": ["test_calc.py::test_zero", "test_calc.py::test_two"]}, "test_zero passes on the untouched"),
        ({"files": {}, "tests": {"test_calc.py": "import calc\ndef test(): calc.add(1, 1)"}}, "An empty solution"),
        ({"pass_to_pass": ["test_calc.py::test_two"]}, "test_two does not pass on the untouched"),
        ({"pass_to_pass": ["test_calc.py"]}, "test_two does not pass on the untouched"),
        ({"python": "/absent/python"}, "no interpreter"),
    ],
)
def test_each_fault_is_explained(toy_grader, fields, problem):
    review = check_task(make(**fields), toy_grader)
    assert not review.valid and problem in review.problems[0]


def test_sound_tasks(toy_grader):
    question = {"test_answer.py": f"def test(): assert open({FINAL_MESSAGE!r}).read() == '42'"}
    tasks = [make(), make(solution={}), make(tests=question, solution={FINAL_MESSAGE: "42"})]
    tasks.append(make(fail_to_pass=["test_calc.py::test_two"], pass_to_pass=["test_calc.py"]))
    for task in [*tasks, *(make_task(family, level, 0) for family in FAMILIES for level in (1, 2))]:
        assert check_task(task, toy_grader).ok, task.id


def test_the_command(tmp_path):
    def check(*tasks):
        save_tasks(tasks, tmp_path / "tasks.jsonl")
        command = [sys.executable, "-m", "playground", "tasks", "check", tmp_path / "tasks.jsonl", "--json"]
        result = subprocess.run(command, capture_output=True)
        return result.returncode, json.loads(result.stdout)

    assert check(make()) == (0, {"valid": ["add"], "invalid": [], "reasons": {}, "leaks": [], "without_solution": []})
    status, found = check(make(), make(id="solved", files={"calc.py": RIGHT}))
    assert (status, found["valid"], found["invalid"], list(found["reasons"])) == (1, ["add"], ["solved"], ["solved"])
    status, found = check(make(files={"calc.py": WRONG, "notes": RIGHT}))
    assert (status, [(leak["id"], leak["path"]) for leak in found["leaks"]]) == (1, [("add", "notes")])
