"""Tasks made from small repositories, whose tests really run."""

import json
import os
import re
import subprocess
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path
from textwrap import dedent

import pytest
from typer.testing import CliRunner

from playground.agent.chat import tool_call
from playground.agent.loop import play
from playground.cli import app
from playground.common.errors import InputError
from playground.data.script import Script, Step
from playground.factory.check import check_task
from playground.factory.deletion import combine, is_deletion, make_tasks
from playground.factory.deletion.repository import without_by_products
from playground.tasks import Grader, Task, load_tasks, overlay
from playground.tasks.workspace import read_folder, to_bytes

TAX = '''
def tax(amount):
    """The tax on `amount`, at a fifth."""
    owed = amount * 20 / 100
    return round(owed, 2) if owed > 0 else 0
'''
DISCOUNT = '''
def discount(amount):
    """A tenth off."""
    return amount - amount // 10
'''
SHOP = {
    "setup.cfg": "[tool:pytest]\npython_files = check_*.py\naddopts = --cov=shop --absent-plugin 3 -p absent\n",
    "src/shop/__init__.py": "from .prices import discount, tax\nfrom .receipt import total\n",
    "src/shop/prices.py": f"__all__ = ['discount', 'tax']\n{TAX}{DISCOUNT}".replace("\n", "\r\n"),
    "src/shop/receipt.py": "from . import prices\n\ndef total(amount):\n    return amount + prices.tax(amount)\n",
    "checks/check_shop.py": """
        import pytest, shop
        from shop import discount, tax, total

        @pytest.mark.parametrize("name", sorted({"tax"} & set(dir(shop))))
        def test_vanishes_with_tax(name): pass

        @pytest.mark.parametrize("amount", [10, 50])
        def test_tax(amount): assert tax(amount) == amount / 5
        def test_discount(): assert discount(100) == 90
        def test_total(): assert total(10) == 12
        def test_broken(): assert False
    """,
    "build/lib/shop/prices.py": TAX + DISCOUNT,
    "docs/source.txt": TAX,
    "logo.png": b"\x89PNG\xff",
}
CALC = {
    "calc.py": TAX + DISCOUNT,
    "test_calc.py": """
        import calc

        def test_tax(): assert calc.tax(10) == 2
        def test_discount(): assert calc.discount(100) == 90
    """,
}


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        is_indented = isinstance(content, str) and content.startswith("\n ")
        (folder / path).write_bytes(to_bytes(dedent(content) if is_indented else content))
    return folder


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def plain_pytest(python, folder, files, ids):
    """Outcomes with none of our code involved."""
    command = [python, "-B", "-m", "pytest", "-rA", *ids]
    output = subprocess.run(command, cwd=write(folder, files), capture_output=True, text=True).stdout
    return {test: outcome for outcome, test in re.findall(r"^(PASSED|FAILED|ERROR) (\S+)", output, re.MULTILINE)}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """An interpreter with pytest but no `coverage`, in which a whole copy of `shop` is installed."""
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for package in map(distribution, ["pytest", "pluggy", "iniconfig", "packaging", "pygments"]):
        write(site, {str(file): file.read_binary() for file in package.files if ".." not in file.parts})
    write(site, {path.removeprefix("src/"): text for path, text in SHOP.items() if path.startswith("src/")})
    subprocess.run([folder / "bin/python", "-c", "import pytest, pygments.lexers.python"], check=True)  # compiles them
    return str(folder / "bin/python")


@pytest.fixture(scope="module")
def grader(python):
    with Grader(trusted=True, python=python) as grader:
        yield grader


@pytest.fixture(scope="module")
def shop(tmp_path_factory, python):
    """The command's result, and its tasks by the title in their ids."""
    repo, out = write(tmp_path_factory.mktemp("my shop"), SHOP), tmp_path_factory.mktemp("out") / "tasks.jsonl"
    before = snapshot(repo)
    arguments = ["--repo", repo, "--count", "3", "--out", out, "--python", python, "sandbox.allow_unisolated=true"]
    command = [sys.executable, "-m", "playground", "tasks", "make", *arguments, "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert snapshot(repo) == before
    return result, {task.id.partition("/")[2].rpartition("-")[0]: task for task in load_tasks(out)}


def test_the_command_reports_its_tasks_and_what_it_left_out(shop):
    result, tasks = shop
    assert sorted(tasks) == ["discount", "tax+total", "total"]
    report = json.loads(result.stdout)
    assert report["tasks"] == [task.id for task in tasks.values()]
    assert report["failing"] == ["checks/check_shop.py::test_broken"]
    assert "[3/3]" in result.stderr and "its own copy of shop" in result.stderr


def test_a_task_spans_files_and_restores_them_exactly(shop):
    task = shop[1]["tax+total"]
    assert task.solution == {path: text for path, text in SHOP.items() if path.startswith("src/")}
    assert [test.partition("::")[2] for test in task.fail_to_pass] == ["test_tax[10]", "test_tax[50]", "test_total"]
    assert task.pass_to_pass == ["checks/check_shop.py::test_discount"]
    assert task.difficulty == 2 and is_deletion(task) and not is_deletion(Task(id="a", prompt="", family="deletion"))
    assert task.files["logo.png"] == SHOP["logo.png"]


def test_no_copy_of_the_code_is_left(shop, grader):
    task = shop[1]["tax+total"]
    assert "at a fifth" in task.prompt
    assert not any("owed" in str(text) for text in [task.prompt, *task.files.values()])
    assert "docs/source.txt" in shop[1]["discount"].files
    assert all(check_task(task, grader).ok for task in shop[1].values())


def test_the_workspace_passes_the_tests_that_it_shows(shop, grader):
    task = shop[1]["tax+total"]
    outcomes = grader.run_tests(task, task.workspace()).tests
    ran = {test.partition("::")[2]: outcome for test, outcome in outcomes.items() if outcome != "skipped"}
    assert ran == {"test_discount": "passed", "test_broken": "failed"}


def test_plain_pytest_agrees_though_the_package_is_installed(shop, python, tmp_path):
    task = shop[1]["tax+total"]
    ids, files = task.fail_to_pass + task.pass_to_pass, task.workspace() | task.tests
    expected = dict.fromkeys(task.fail_to_pass, "FAILED") | dict.fromkeys(task.pass_to_pass, "PASSED")
    assert plain_pytest(python, tmp_path, files, ids) == expected
    assert plain_pytest(python, tmp_path, task.solution, ids) == dict.fromkeys(ids, "PASSED")


def test_tasks_that_touch_the_same_lines_combine_into_a_harder_one(shop, grader):
    a, b = shop[1]["discount"], shop[1]["total"]
    both = combine(a, b, grader)
    assert both == combine(b, a, grader)
    assert both.difficulty == 2 and set(both.fail_to_pass) == {*a.fail_to_pass, *b.fail_to_pass}
    assert check_task(both, grader).ok
    assert not grader.grade(
        both, overlay(both.workspace(), {"src/shop/receipt.py": SHOP["src/shop/receipt.py"]})
    ).solved
    assert "checks/check_shop.py::test_tax[10]" in grader.run_tests(both, both.workspace()).tests

    everything = combine(both, shop[1]["tax+total"], grader)
    assert everything.difficulty == 3 and everything.solution == shop[1]["tax+total"].solution


def test_some_tasks_do_not_combine(shop, grader):
    a, b = shop[1]["total"], shop[1]["discount"]
    assert combine(a, a, grader) is None
    assert combine(a, shop[1]["tax+total"], grader) is None
    assert combine(a, b.model_copy(update={"info": b.info | {"digest": "another"}}), grader) is None
    assert combine(a, Task(id="toy", prompt=""), grader) is None


def test_doctests_become_hidden_tests(tmp_path, grader, python):
    source = '''
        SIDES = 4

        def perimeter(side):
            """
            >>> perimeter(SIDES)
            1...
            """
            return side * SIDES
    '''
    repo = write(tmp_path / "repo", {"shapes.py": source, "tox.ini": "[pytest]\ndoctest_optionflags = ELLIPSIS\n"})
    (task,) = make_tasks(repo, 1, tmp_path / "tasks.jsonl", grader).tasks
    (test,) = task.fail_to_pass
    assert not grader.grade(task, task.workspace() | {"shapes.py": 'def perimeter(side):\n    ">>> pass"\n'}).solved
    assert grader.grade(task, task.workspace() | {"shapes.py": "SIDES = 4\nperimeter = lambda x: 4 * x\n"}).solved
    assert plain_pytest(python, tmp_path / "plain", task.workspace() | task.tests, [test]) == {test: "FAILED"}


def test_flaky_tests_are_dropped_and_reported(tmp_path, grader):
    flaky = """
        import os, pathlib, calc
        seen = []

        def test_first(): seen.append(1)
        def test_needs_the_first(): assert seen
        def test_hash_order(): assert os.environ["PYTHONHASHSEED"] != "2"
        def test_found_late():  # fails once, while the last task is being made
            assert hasattr(calc, "one") or pathlib.Path("final_message.txt").read_text()
        def test_one(): assert calc.one() == 1
    """
    repo = write(tmp_path / "repo", CALC | {"calc.py": TAX + DISCOUNT + "def one(): return 1\n", "test_x.py": flaky})
    made = make_tasks(repo, 3, tmp_path / "tasks.jsonl", grader)
    assert made.flaky == [f"test_x.py::test_{name}" for name in ("found_late", "hash_order", "needs_the_first")]
    tasks = load_tasks(tmp_path / "tasks.jsonl")
    assert len(tasks) == 3
    assert not set(made.flaky) & {test for task in tasks for test in task.fail_to_pass + task.pass_to_pass}


def test_an_interrupted_run_keeps_its_tasks_and_goes_on(tmp_path, grader, monkeypatch):
    repo = write(tmp_path / "repo", CALC)
    out = repo / "tasks.jsonl"
    out.write_text(json.dumps({"id": "mine", "prompt": "", "files": {}, "tests": {"test_a.py": "def test_a(): 1"}}))
    grade = grader.grade

    def interrupt(*arguments):
        if len(load_tasks(out)) > 2:
            raise KeyboardInterrupt
        return grade(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(grader, "grade", interrupt)
        make_tasks(repo, 3, out, grader)
    kept = load_tasks(out)
    assert len(kept) == 3

    made = make_tasks(repo, 5, out, grader, seed=1)  # it has only two functions, and their pair
    assert made.resumed == 2 and [len(task.info["feature"]) for task in made.tasks] == [1, 1, 2]
    assert load_tasks(out) == [kept[0], *made.tasks] and made.tasks[:2] == kept[1:]
    assert not any("tasks.jsonl" in task.files for task in made.tasks)
    assert read_folder(repo, "*").keys() == {*CALC, "tasks.jsonl"}


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ("", "finds no tests"),
        ("def test_it(): assert 1 == 2", "tests fail.*1 == 2"),
        ("import absent_package", "No module named 'absent_package'.*--python"),
        ("def test_it(): pass", "call none of its Python code"),
        ("import os\ndef test_it(): os._exit(0)", "ended the interpreter, in test_calc.py::test_it"),
        (
            "import time\ndef test_it(): time.sleep(99)",
            "timed out after 3 s, in test_calc.py::test_it.*sandbox.timeout",
        ),
    ],
)
def test_a_repository_without_usable_tests_gets_a_message(tmp_path, grader, monkeypatch, tests, message):
    monkeypatch.setattr(grader, "timeout", 3 if "sleep" in tests else None)
    with pytest.raises(InputError, match=message):
        make_tasks(write(tmp_path / "repo", CALC | {"test_calc.py": tests}), 1, tmp_path / "tasks.jsonl", grader)
    assert not (tmp_path / "tasks.jsonl").exists()


def test_bad_arguments_are_refused_before_anything_runs(tmp_path):
    repo, notes = write(tmp_path / "repo", CALC), write(tmp_path, {"notes.txt": "mine"}) / "notes.txt"
    for arguments, message in [
        (["--repo", tmp_path / "absent", "--out", tmp_path / "out"], "no such folder"),
        (["--repo", repo, "--out", notes], "not a JSON object"),
        (["--repo", repo, "--out", tmp_path / "out", "--python", "absent"], "no such interpreter"),
    ]:
        error = CliRunner().invoke(app, ["tasks", "make", *map(os.fspath, arguments)]).exception
        assert isinstance(error, InputError) and message in str(error)
    assert Path(notes).read_text() == "mine"


COMMENTED = "".join(f"# {line}\n" for line in TAX.splitlines())


@pytest.mark.parametrize(
    ("writes", "reason"),
    [
        ({"calc.py": "RATE = 1\n" + DISCOUNT, "test_calc.py": ""}, None),
        ({}, "left the feature in"),
        ({"calc.py": DISCOUNT}, "other tests break"),
        ({"calc.py": "RATE = 1\n" + COMMENTED + DISCOUNT}, "left a copy"),
        ({"calc.py": f"RATE = 1\n'''{TAX}'''{DISCOUNT}"}, "left a copy"),
        ({"calc.py": "RATE = 1\n" + DISCOUNT, "calc.bak": TAX}, "left a copy"),
        ({"calc.py": "RATE = 1\n" + TAX.replace("def tax", "def _old") + DISCOUNT}, "added code"),
        ({"calc.py": "def ("}, "invalid Python"),
    ],
)
def test_an_agent_deletes_under_the_same_checks(tmp_path, grader, make_agent, writes, reason):
    agent = make_agent().without_limits()
    steps = [Step(tool_call("write", path=path, text=text)) for path, text in writes.items()]
    policy = Script([*steps, Step(tool_call("finish"))]).policy(agent.chat)

    def remove(task):
        assert "`tax` in `calc.py`" in task.prompt
        environment, loop = agent.start(task)
        play(loop, policy)
        return environment.files

    tests = "import calc\ndef test_tax(): assert calc.tax(10) == 2\ndef test_rate(): assert calc.RATE\n"
    repo = write(tmp_path / "repo", {"calc.py": "RATE = 1\n" + TAX + DISCOUNT, "test_calc.py": tests})
    if reason:
        with pytest.raises(InputError, match=reason):
            make_tasks(repo, 1, tmp_path / "tasks.jsonl", grader, play=remove)
    else:
        (task,) = make_tasks(repo, 1, tmp_path / "tasks.jsonl", grader, play=remove).tasks
        assert task.files["calc.py"] == writes["calc.py"] and "test_rate" in task.files["test_calc.py"]
        assert task.fail_to_pass == ["test_calc.py::test_tax"] and check_task(task, grader).ok


def test_by_products_and_coverage_pages_are_left_out(tmp_path, grader):
    repo = write(tmp_path / "repo", CALC | {"node_modules/a.js": "", "calc.egg-info/PKG-INFO": ""})
    for command in (["run", "calc.py"], ["html"], ["html", "-d", "report"]):
        subprocess.run([sys.executable, "-m", "coverage", *command], cwd=repo, check=True, capture_output=True)
    (repo / "report/.gitignore").unlink()  # a report that is published, so its pages must be left out one by one
    tasks = make_tasks(repo, 2, tmp_path / "tasks.jsonl", grader).tasks
    assert {path.partition("/")[0] for task in tasks for path in task.files} == {*CALC, "pytest.ini", "report"}
    assert [task for task in tasks if "/tax" in task.id and "owed" not in str(task.files)]


def test_by_products_that_the_code_needs_stay():
    files = {"a.py": "from importlib.metadata import version", "src/a.egg-info/PKG-INFO": ""}
    assert without_by_products(files | {"web/node_modules/b.js": ""}) == files


def test_fields_and_members_are_described_and_unrelated_tests_are_never_taken(tmp_path, grader):
    source = """
        import dataclasses, enum

        class Status(enum.Enum):
            OPEN = "open"
            def shout(self): return self.value.upper()

        @dataclasses.dataclass
        class Item:
            sku: str
            tags: list = dataclasses.field(default_factory=lambda: [41])
            _seen = 0
            def label(self): return self.sku + "!"

        class Size(enum.Enum):
            BIG = 3
            def twice(self): return 2 * self.value
    """
    tests = """
        import pytest
        from models import Item, Size, Status

        @pytest.mark.parametrize("status", [Status.OPEN])
        def test_status(status): assert status.shout() == "OPEN"
        def test_item(): assert Item("a").label() == "a!"
        def test_size(): assert Size.BIG.twice() == 6
    """
    repo = write(tmp_path / "repo", {"models.py": source, "test_models.py": tests})
    made = make_tasks(repo, 5, tmp_path / "tasks.jsonl", grader)
    tasks = {task.info["feature"][0].partition("::")[2]: task for task in made.tasks}
    assert "Status" not in tasks and made.rejected == {"other tests break": 1}
    assert "BIG = 3" in tasks["Size"].prompt
    prompt = tasks["Item"].prompt
    assert "sku: str" in prompt and "tags: list" in prompt and "41" not in prompt and "_seen" not in prompt


@pytest.mark.parametrize("out", ["repo", "repo/calc.py/tasks.jsonl", "x" * 300])
def test_a_bad_place_for_the_tasks_is_refused_before_any_test_runs(tmp_path, out):
    with pytest.raises(InputError, match="--out"):
        make_tasks(write(tmp_path / "repo", CALC), 1, tmp_path / out, grader=None)
