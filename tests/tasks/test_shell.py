import shutil
import sys
import venv

import pytest

from playground.sandbox import isolation_problem
from playground.tasks import Grader, Task

TASK = Task(id="any", prompt="")


@pytest.fixture(scope="module")
def grader():
    with Grader(trusted=True) as grader:
        yield grader


def test_output_status_and_changes(grader):
    files = {"a.txt": "a\r\n", "old/b.txt": "b", "c": "", "image": b"\xff\0"}
    command = "pwd; echo oops >&2; echo more >> a.txt; mv old new; rm c; mkdir c; cp image c/copy; exit 3"
    result = grader.shell(TASK, files, command)
    assert (result.output, result.status, result.timed_out) == (".\noops\n", 3, False)
    assert result.files == {"a.txt": "a\r\nmore\n", "new/b.txt": "b", "image": b"\xff\0", "c/copy": b"\xff\0"}
    assert files["a.txt"] == "a\r\n"


def test_new_caches_are_left_out_and_given_ones_kept(grader):
    files = {"a.py": "x = 1", ".mypy_cache/a.json": "{}", "A.class": b"\xca\xfe", "B.class": b"\xca"}
    command = "python -m compileall -q a.py; ls __pycache__; echo > A.class; echo > .mypy_cache/b.json; rm B.class"
    result = grader.shell(TASK, files, command)
    assert ".pyc" in result.output
    assert result.files == {path: files[path] for path in ("a.py", ".mypy_cache/a.json", "A.class")}


@pytest.mark.parametrize(
    "command",
    [
        "rm a; ln -s {folder}/diary.txt a; ln -s {folder} folder; mkfifo pipe; touch 'back\\slash' $'\\xff'",
        "cd ..; rm -r work; ln -s {folder} work",
    ],
)
def test_only_regular_files_inside_come_back(grader, tmp_path, command):
    (tmp_path / "diary.txt").write_text("private")
    result = grader.shell(TASK, {"a": "a"}, command.format(folder=tmp_path))
    assert (result.status, result.files) == (0, {})
    assert (tmp_path / "diary.txt").read_text() == "private"


def test_bounds(grader):
    command = "head -c 20000000 /dev/zero > big; for i in $(seq 2100); do : > $i; done; echo new > z; seq 5000"
    result = grader.shell(TASK, {"z": "old"}, command)
    assert len(result.files) == 2000 and "big" not in result.files and result.files["z"] == "new\n"
    assert len(result.output) < 10_100 and "[output cut]" in result.output and "5000\n[some changes" in result.output
    stopped = grader.shell(Task(id="slow", prompt="", timeout=0.3), {}, "echo kept > a; sleep 9")
    assert (stopped.timed_out, stopped.files, stopped.output) == (True, {"a": "kept\n"}, "stopped at the time limit")
    assert grader.shell(TASK, {}, "yes | head -1").output == "y\n"
    assert grader.shell(TASK, {"a": ""}, "echo \0").status == 126


def test_python_is_the_tasks_interpreter(grader, tmp_path):
    command = "python -c 'import sys, calc; print(sys.prefix)'"
    assert grader.shell(TASK, {"src/calc.py": ""}, command).output == f"{sys.prefix}\n"
    venv.create(tmp_path, symlinks=True)
    (tmp_path / "bin/only").symlink_to((tmp_path / "bin/python").resolve())
    for path in (tmp_path / "bin").glob("python*"):
        path.unlink()
    task = Task(id="other", prompt="", python=str(tmp_path / "bin/only"))
    assert grader.shell(task, {"calc.py": ""}, command).output == f"{tmp_path}\n"


@pytest.mark.skipif(bool(isolation_problem()), reason="no isolation")
def test_a_runtime_outside_usr_is_readable_but_not_its_neighbours(tmp_path, monkeypatch):
    for name, text in {"bin/node": "#!/bin/sh\ncat ${0%/*}/../$1", "lib/a": "library", "share/a": "private"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch(0o755)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    with Grader() as grader:
        assert grader.shell(TASK, {}, "node lib/a").output == "library"
        assert "Permission denied" in grader.shell(TASK, {}, "node share/a").output


@pytest.mark.skipif(not shutil.which("javac"), reason="no JDK")
def test_the_jvm_runs(grader):
    source = (
        'class A { public static void main(String[] a) throws Exception { java.io.File.createTempFile("abc", ""); } }'
    )
    result = grader.shell(TASK, {"A.java": source}, "javac A.java && java A && javap A | head -2")
    assert (result.output, result.files) == ('Compiled from "A.java"\nclass A {\n', {"A.java": source})
