import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.common.errors import InputError
from playground.runs.fingerprint import tasks_hash
from playground.tasks import Grader, Snapshots, Task, check_new_path, clean_path, load_tasks, overlay, save_tasks

GOOD = {"id": "a", "prompt": "Fix café\u2028.", "files": {"a.py": "x = 1\r\n"}, "tests": {"test_a.py": "def test(): 0"}}


def line(**changes):
    return json.dumps({key: value for key, value in (GOOD | changes).items() if value != ...}, ensure_ascii=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", " \n\n"])
def test_files_as_people_save_them(tmp_path, encoding, end):
    (path := tmp_path / "my tâches.jsonl").write_bytes((line() + end + line(id=7, repo=None)).encode(encoding))
    assert load_tasks(path) == [Task(**GOOD), Task(**GOOD | {"id": "7"})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"id": "b",', "not valid JSON"),
        (f"[{line()}]", "not a JSON object"),
        ('{"a":' * 100_000, "nested too deeply"),
        ('{"id": "b", "id": "c"}', "'id' appears twice"),
        (line(), "'a' is already on line 1"),
        (line(FAIL_TO_PASS=[]), "Did you mean 'fail_to_pass'"),
        (line(promt="x", prompt=...), "Did you mean 'prompt'"),
        (line(tests=...), "missing 'tests'"),
        (line(files=...), "missing 'files' or 'repo'"),
        (line(tests={}), "'tests' is empty"),
        (line(files={"../x": ""}), "outside the workspace"),
        (line(tests={"/tmp/x": ""}), "outside the workspace"),
        (line(fail_to_pass=["../test_a.py::test"]), "outside the workspace"),
        (line(files={"a": "", "a/b": ""}), "both a file and a folder"),
        (line(files={"a": "", "./a": ""}), "the same file"),
        (line(files={"a.py": 3}), "in 'files'['a.py'], it should be a valid string"),
        (line(editable="a.py"), "in 'editable', it should be a valid list"),
        (line(timeout=0), "in 'timeout'"),
        (line(timeout=True), "in 'timeout', it should be a number"),
        (line(prompt="?").replace("?", "\\ud800"), "half a character"),
        (line(include=[".env"]), "this task has none"),
        (line(repo="absent"), "is not a folder"),
        (line(format=2, novelty=1), "Upgrade"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_file_the_line_and_the_fault(tmp_path, text, message):
    (path := tmp_path / "tasks.jsonl").write_text(f"{line()}\n\n{text}\n")
    with pytest.raises(InputError, match=rf"tasks\.jsonl, line 3: .*{re.escape(message)}"):
        load_tasks(path)


def test_empty_and_missing_files(tmp_path):
    with pytest.raises(InputError, match="no such task file"):
        load_tasks(tmp_path / "tasks.jsonl")
    (tmp_path / "tasks.jsonl").write_text("\n")
    with pytest.raises(InputError, match="is empty"):
        load_tasks(tmp_path / "tasks.jsonl")


def test_a_repo_brings_no_history_caches_or_outside_files(tmp_path):
    repo = tmp_path / "repo"
    secrets = [".git/objects/1", "sub/.git", "__pycache__/a.pyc", ".mypy_cache/a.json", "A.class", "env/pyvenv.cfg"]
    for name in [*secrets, "../outside/x", "keep.py", "gone.py", "old/x.py", "a.py"]:
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_text(name)
    (repo / "image").write_bytes(b"\xff")
    for link, to in {
        "in": "keep.py",
        "out": "../outside/x",
        "dir": "../outside",
        "git": secrets[0],
        "me": "me",
    }.items():
        (repo / link).symlink_to(to)
    (repo / "tasks.jsonl").write_text(line(repo=".", files={"a.py": "new", "gone.py": None, "old/": None}))
    [task] = load_tasks(repo / "tasks.jsonl")
    task.workspace().clear()
    assert task.workspace() == {"a.py": "new", "keep.py": "keep.py", "in": "keep.py", "image": b"\xff"}


def test_a_repo_has_the_files_and_the_digest_that_released_runs_recorded(tmp_path):
    names = ["a/b", "a.b", "a-b/c", ".env", "build/x", "node_modules/x", "x.log", "sub/.gitignore", ".pytest_cache/x"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("*.log\n")
    os.mkfifo(tmp_path / ".gitignore")
    (tmp_path / "alias").symlink_to("a/b")
    task = Task(id="a", prompt="", repo=tmp_path, include=["*"])
    in_order = [".env", "a/b", "a-b/c", "a.b", "alias", "build/x", "node_modules/x", "sub/.gitignore", "x.log"]
    assert list(task.workspace()) == in_order
    assert task.digest == "e5e41f108a44f31bbecb915c1bb91cd86dbb30bc4e4948120d9b6ec6e6f68337"
    resumed = Task(id="a", prompt="", repo=tmp_path).sharing(Snapshots(hashes_hidden=True))
    assert resumed.digest == task.digest and ".env" not in resumed.workspace()


def test_saving_elsewhere_round_trips(tmp_path, monkeypatch):
    (tmp_path / "repo").mkdir()
    fields = {
        "repo": "repo",
        "python": "env/bin/python",
        "solution": {"a.py": None},
        "editable": [],
        "info": {"n": [1]},
    }
    (tmp_path / "tasks.jsonl").write_text(line(**fields) + "\n" + line(id="b", files={}, python="python3"))
    monkeypatch.chdir(tmp_path)
    tasks = load_tasks("tasks.jsonl")
    assert (tasks[0].repo, tasks[0].python) == (tmp_path / "repo", str(tmp_path / "env/bin/python"))
    save_tasks(tasks, "deep/er/copy.jsonl")
    assert load_tasks("deep/er/copy.jsonl") == tasks


def test_the_digest_follows_content_and_not_the_id():
    task = Task(**GOOD)
    assert task.digest == task.model_copy(update={"id": "b", "family": "other"}).digest
    others = [{"prompt": ""}, {"files": {}}, {"tests": {}}, {"files": GOOD["tests"], "tests": GOOD["files"]}]
    assert len({task.digest, *(task.model_copy(update=other).digest for other in others)}) == 5


@pytest.mark.parametrize(
    ("editable", "allowed", "refused"),
    [
        (None, ["a.py", "src/contest.py", "data.json"], ["test_a.py", "tests/x.txt", "a/conftest.py", "x.pth"]),
        (["src"], ["src/a/b.py"], ["srcs.py", "src/conftest.py"]),
        (["./src/**/*.py", "setup.cfg"], ["src/a.py", "src/a/b.py", "setup.cfg"], ["a.py", "src/a.txt"]),
        ([], [], ["a.py"]),
    ],
)
def test_editable(editable, allowed, refused):
    assert list(filter(Task(**GOOD, editable=editable).may_edit, allowed + refused)) == allowed


@pytest.mark.parametrize(
    "path", ["", ".", "a/", "..", "a/../../b", "/a", "C:/a", "a\\b", "\0", "\ud800", "é" * 128], ids=ascii
)
def test_unusable_paths(path):
    with pytest.raises(ValueError, match="the path"):
        clean_path(path)


@given(st.lists(st.text("ab./", max_size=6) | st.text(max_size=4)))
def test_whatever_is_accepted_can_be_written(tmp_path_factory, paths):
    files, root = {}, tmp_path_factory.mktemp("workspace")
    for path in paths:
        try:
            files[check_new_path(files, path)] = ""
        except ValueError:
            continue
    for path in overlay(files, {"a/b": "", "b": ""}):
        assert clean_path(path) == path and (root / path).resolve().is_relative_to(root)
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("")


def test_the_manuals_example(tmp_path, monkeypatch, playground, capsys):
    manual = (Path(__file__).parents[2] / "docs/tasks.md").read_text()
    shell, python = (re.search(f"```{kind}\n(.*?)```", manual, re.DOTALL)[1] for kind in ("sh", "python"))
    writing, _, arguments = shell.partition("\nplayground ")
    monkeypatch.chdir(tmp_path)
    subprocess.run(["sh", "-ec", writing], check=True)
    status, out, _ = playground(*arguments.split(), "sandbox.allow_unisolated=true")
    assert (status, out.split()[-1]) == (0, "Solved.")
    [task] = load_tasks("data/tasks.jsonl")
    with Grader(trusted=True) as grader:
        assert grader.grade(task, task.workspace()).output in manual
    exec(python.replace("Grader()", "Grader(trusted=True)"), {})
    assert capsys.readouterr().out.split().count("True") == 3


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tests": {"check.py": "assert 1"}}, "defines no test"),
        ({"tests": {"test_a.py": "def test_a(:"}}, "line 1 of 'test_a.py' is not valid Python"),
        ({"tests": {"test_a.py": "def test_a(): pass"}, "fail_to_pass": ["test_b.py::test_a"]}, "no such file"),
    ],
)
def test_a_task_that_nothing_could_solve_is_refused(tmp_path, fields, message):
    (tmp_path / "tasks.jsonl").write_text(json.dumps({"id": "a", "prompt": "p", "files": {}} | fields))
    with pytest.raises(InputError, match=message):
        load_tasks(tmp_path / "tasks.jsonl")


def test_binary_files_travel_through_a_task_file(tmp_path):
    task = Task(**GOOD | {"files": {"A.class": b"\xca\xfe\xba\xbe", "text": b"caf\xc3\xa9", "gone": None}})
    save_tasks([task], tmp_path / "tasks.jsonl")
    assert json.loads((tmp_path / "tasks.jsonl").read_text())["files"]["A.class"] == {"base64": "yv66vg=="}
    assert load_tasks(tmp_path / "tasks.jsonl")[0].workspace() == {"A.class": b"\xca\xfe\xba\xbe", "text": "café"}
    assert Task(**json.loads(json.dumps(task.model_dump()))) == task
    (tmp_path / "tasks.jsonl").write_text(line(files={"a": {"base64": "?"}}))
    with pytest.raises(InputError, match=r"'files'\['a'\], this is not valid base64"):
        load_tasks(tmp_path / "tasks.jsonl")


def test_a_task_keeps_the_fingerprint_that_runs_have_stored():
    assert tasks_hash([Task(**GOOD)]) == "content 4f940d451e16eda0"


def test_a_task_for_another_environment_needs_only_an_id_and_a_prompt(tmp_path):
    (path := tmp_path / "tasks.jsonl").write_text('{"id": "a", "prompt": "2 + 2?", "info": {"answer": 4}}')
    assert load_tasks(path, coding=False) == [Task(id="a", prompt="2 + 2?", info={"answer": 4})]
    path.write_text('{"id": "a"}')
    with pytest.raises(InputError, match=r"missing 'prompt'\. A task needs id and prompt"):
        load_tasks(path, coding=False)
