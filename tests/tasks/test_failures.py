"""A failure of the grader is never the model's, and a failure of the model is never the grader's."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import venv
from dataclasses import replace

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playground.data.supply import TaskSupply
from playground.evaluation.evaluator import Evaluator
from playground.factory.check import check_task
from playground.model.transformer import Transformer
from playground.sandbox import Limits, SandboxError, isolation_problem, pool
from playground.tasks import Grader, Task, junit, lint, save_tasks
from playground.train.rl import RL

# Runs first in each worker. A file says how many more jobs are to meet the fault.
SABOTAGE = """
import errno, os, pathlib
is_broken, WORKER, real_mkdir = False, os.getpid(), os.mkdir

def mkdir(path, *more, **named):
    global is_broken
    if os.path.basename(path).startswith("playground-"):
        left = int(pathlib.Path(COUNTER).read_text())
        is_broken = left > 0
        pathlib.Path(COUNTER).write_text(str(left - 1))
    real_mkdir(path, *more, **named)

def instead(name, action, in_job=False):
    real = getattr(os, name)
    setattr(os, name, lambda *a, **k: action() if is_broken and (os.getpid() != WORKER) == in_job else real(*a, **k))

def fail(code):
    raise OSError(code, os.strerror(code))

os.mkdir = mkdir
"""
FAULTS = {
    "was killed": "instead('fork', lambda: os.kill(WORKER, 9))",
    "Resource temporarily unavailable": "instead('fork', lambda: fail(errno.EAGAIN))",
    "Read-only file system": "instead('mkdir', lambda: fail(errno.EROFS))",
    "No space left": "instead('statvfs', lambda: os.statvfs_result((512, 512, 99, 0, 0, 0, 0, 0, 0, 255)))",
    "could not confine": "instead('setpgid', lambda: fail(errno.EPERM), in_job=True)",
    "Too many open files": "for name in ('listdir', 'execvp'): instead(name, lambda: fail(errno.ENFILE), in_job=True)",
}
KILLED_IN_THE_JOB = "for name in ('listdir', 'execvp'): instead(name, lambda: os.kill(os.getpid(), %d), in_job=True)"

TESTS = {"test_it.py": "def test_it():\n    from code_ import x\n    assert x"}
PLAIN = Task(id="plain", prompt="Set x.", files={"code_.py": "x = 0"}, tests=TESTS, solution={"code_.py": "x = 1"})
PYTEST = PLAIN.model_copy(update={"id": "pytest", "tests": TESTS | {"conftest.py": ""}})
COMMAND = Task(id="command", prompt="", command="""python code_.py && echo '<testsuite><testcase/></testsuite>'""")
SUCCEEDS = {
    "tests": lambda grader, files: grader.grade(PLAIN, files).solved,
    "command": lambda grader, files: grader.grade(COMMAND, files).solved,
    "shell": lambda grader, files: grader.shell(PLAIN, files, "echo hello").output == "hello\n",
    "lint": lambda grader, files: grader.lint(files) == [],
}


@pytest.fixture
def sabotage(monkeypatch, tmp_path):
    """Gives new graders a fault. Returns a function that sets how many jobs meet it."""

    def install(fault):
        isolation_problem()  # its own process must not be sabotaged
        counter = tmp_path / "counter"
        monkeypatch.setattr(pool, "BOOTSTRAP", f"COUNTER = {str(counter)!r}{SABOTAGE}{fault}{pool.BOOTSTRAP}")
        counter.write_text("99")
        return lambda jobs: counter.write_text(str(jobs))

    return install


@pytest.mark.parametrize("way", SUCCEEDS)
@pytest.mark.parametrize("message", FAULTS)
def test_a_lasting_fault_is_an_error_and_a_passing_one_goes_unnoticed(sabotage, message, way):
    breaks = sabotage(FAULTS[message])
    with Grader(trusted=True) as grader:
        with pytest.raises(SandboxError, match=message):
            SUCCEEDS[way](grader, {"code_.py": "x = 1"})
        breaks(1)
        assert SUCCEEDS[way](grader, {"code_.py": "x = 1"})  # the same files, so no failure was cached


def test_a_pytest_that_cannot_start(sabotage):
    breaks = sabotage(FAULTS["Too many open files"])
    with Grader(trusted=True) as grader:
        with pytest.raises(SandboxError, match="Too many open files"):
            grader.grade(PYTEST, PLAIN.solution)
        breaks(1)
        assert grader.grade(PYTEST, PLAIN.solution).solved


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_job_runs_again_and_is_never_cached(sabotage, number):
    breaks = sabotage(KILLED_IN_THE_JOB % number)
    with Grader(trusted=True) as grader:
        assert not grader.grade(PLAIN, PLAIN.solution).solved  # killed every time, as if by its own hand
        for succeeds in SUCCEEDS.values():
            breaks(1)
            assert succeeds(grader, PLAIN.solution)


def test_a_disk_that_is_really_full(tmp_path):
    """The task's files still fit, so only the code's own writing fails. The code may also fill the disk itself."""
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=24m none "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small disk")
    script = """
import os, pathlib
from playground.sandbox import SandboxError
from playground.tasks import Grader, Task
def writing(mb):
    tests = {"test_it.py": f"def test_it(): open('out', 'wb').write(bytes({mb} << 20))"}
    try:
        print(grader.grade(Task(id="a", prompt="", tests=tests), {}).solved)
    except SandboxError as error:
        print(error)
with Grader(trusted=True) as grader:
    writing(30)
    (other := pathlib.Path(os.environ["TMPDIR"], "other")).write_bytes(bytes(23 << 20))
    writing(2)
    other.unlink()
    writing(2)
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    printed = subprocess.check_output([*mounted, sys.executable, "-c", script], env=environment, text=True)
    assert re.fullmatch(f"False\n.*No space left on device: '{tmp_path}'\nTrue\n", printed)


def test_missing_software_is_an_error_and_spares_the_other_tasks(toy_grader, tmp_path):
    venv.create(tmp_path, symlinks=True)
    bare = PYTEST.model_copy(update={"python": str(tmp_path / "bin/python")})
    absent = COMMAND.model_copy(update={"command": "absent-program", "solution": PLAIN.solution})
    for task, reason in [(bare, "No module named 'pytest'"), (absent, "needs 'absent-program'")]:
        for naive in (False, True):
            with pytest.raises(SandboxError, match=reason):
                toy_grader.grade(task, PLAIN.solution, naive=naive)
        (problem,) = check_task(task, toy_grader).problems
        assert reason in problem and "solution fails" not in problem


def test_a_failure_reaches_no_score_advantage_or_curriculum(sabotage, make_agent):
    breaks = sabotage(FAULTS["was killed"])
    small = ["model.hidden=32", "model.layers=2", "rl.groups=1", "rl.group_size=2", "agent.max_episode_tokens=2"]
    with Grader(trusted=True, workers=1) as grader:  # two would race for the counter
        agent = replace(make_agent(*small, "feedback.weight=0", "curriculum.mode=select"), grader=grader)
        model = Transformer(agent.config.model.architecture)
        stage, evaluator = RL(agent, TaskSupply(agent.config), model), Evaluator(agent, [PLAIN])
        before = stage.state_dict()
        for play in (lambda: stage.work(model, 0), lambda: evaluator.evaluate(model)):
            with pytest.raises(SandboxError, match="was killed"):
                play()
        assert stage.state_dict() == before
        breaks(0)
        assert stage.work(model, 0).episodes and stage.state_dict() != before


def test_the_commands_give_a_message_and_no_verdict(sabotage, playground, tmp_path):
    sabotage(FAULTS["No space left"])
    save_tasks([PLAIN], tasks := tmp_path / "tasks.jsonl")
    (tmp_path / "empty.diff").touch()
    for arguments in (["check", tasks], ["grade", tasks, "--patch", tmp_path / "empty.diff"]):
        status, out, error = playground("tasks", *arguments, "sandbox.allow_unisolated=true", "--json")
        assert (status, out) == (2, "")
        assert "No space left" in error and "TMPDIR" in error and "Install pytest" not in error


def test_ctrl_c_waits_for_no_test_and_leaves_nothing(tmp_path):
    endless = {"code_.py": "import os\nos.mkdir('begun')\nos.read(os.pipe()[0], 1)"}
    tasks = [PLAIN.model_dump(mode="json") | {"id": n, "solution": endless, "timeout": 3600} for n in range(4)]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    (temporary := tmp_path / "temporary").mkdir()
    main = "import signal, playground.cli; signal.signal(2, signal.default_int_handler); playground.cli.main()"
    command = [sys.executable, "-c", main, "tasks", "check", "tasks.jsonl", "sandbox.allow_unisolated=true"]
    caller = subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(temporary)})
    try:
        while len(list(temporary.glob("*/work/begun"))) < 2:
            assert caller.poll() is None
            time.sleep(0.05)
        started = psutil.Process(caller.pid).children(recursive=True)
        caller.send_signal(signal.SIGINT)
        assert caller.wait(120) == 128 + signal.SIGINT
    finally:
        caller.kill()
    assert len(started) == 4 and not any(process.is_running() for process in started)
    assert not list(temporary.iterdir())


@pytest.mark.skipif(bool(isolation_problem()), reason="no isolation")
@pytest.mark.parametrize(
    "code",
    [
        *(f"os._exit({status})" for status in (1, 86, 126, 127, 137)),
        *(f"os.kill({whom}, {number})" for whom in ("os.getpid()", "os.getppid()") for number in (9, 15)),
        "os.closerange(0, 99)",
        "os.ftruncate(3, 0); os.write(3, b'\\n' * 10**6); os._exit(1)",
        "print('OSError: [Errno 28] No space left on device'); os._exit(1)",
        "os.system('rm -rf ../*')",
        "stolen = os.open('/dev/stderr', os.O_RDONLY | os.O_NONBLOCK)\nwhile 1: os.write(2, b'x'); os.read(stolen, 9)",
    ],
)
def test_code_cannot_blame_the_grader(toy_grader, code):
    for task in (PLAIN, PYTEST, COMMAND):
        hasty = task.model_copy(update={"timeout": 0.5})
        assert not toy_grader.grade(hasty, {"code_.py": f"import os\n{code}\nraise SystemExit(1)"}).solved


def test_a_file_that_breaks_ruff_is_a_finding(monkeypatch):
    monkeypatch.setattr(lint, "LIMITS", Limits(file_mb=1))  # which its report will pass
    with Grader() as grader:
        assert grader.lint({"a.py": "x\n" * 5000}) == [("a.py", 1, "invalid-syntax", "some file is too large to lint")]
        assert len(grader.lint({"a.py": "x\n" * 50})) == 50


def test_a_ruff_that_always_crashes_is_an_error(monkeypatch):
    monkeypatch.setattr(lint, "find_ruff_bin", lambda: shutil.which("false"))
    with Grader() as grader, pytest.raises(SandboxError, match="ruff failed with status 1"):
        grader.lint({"a.py": "x = 1"})


TAGS = [b"<testsuite", b"<testsuites", b"</testsuite>", b"</testsuites>", b"<?xml v?>", b"/>", b" ", b"x"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(TAGS), max_size=12).map(b"".join))
def test_printed_reports_are_found_as_by_the_obvious_pattern(printed):
    slow = re.compile(rb"(<\?xml[^>]*>\s*)?(<testsuites\b.*?</testsuites>|<testsuite\b.*</testsuite>)", re.DOTALL)
    assert junit.split_printed(printed) == ([match[2] for match in slow.finditer(printed)], slow.sub(b"", printed))


def test_output_cannot_keep_the_grader_busy(toy_grader):
    """Reading these in quadratic time would take hours, outside any limit."""
    code = "for text in '<testsuite ', '<testsuites ', '<?xml ', 'Picked up JAVA_TOOL_OPTIONS: ':\n"
    code += "    print(text * 300_000, end='')\nopen('a.xml', 'w').write('<?xml <!DOCTYPE ' * 500_000)\nexit(1)"
    assert toy_grader.grade(COMMAND, {"code_.py": code}).output.endswith("[output cut]\nno tests")
