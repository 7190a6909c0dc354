"""The promises hold however the code gets in. Each is tried again without isolation, to show that it could fail.

The caller is this file, run as a program: the code under test aims at that process, and never at pytest's.
"""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from playground import InputError, sandbox
from playground.agent.coding import CodingEnvironment
from playground.agent.shell import shell
from playground.factory.deletion import survey
from playground.tasks import Grader, Task

pytestmark = pytest.mark.skipif(bool(sandbox.isolation_problem()), reason="no isolation")

ATTEMPTS = """
import importlib, os, sys
mmap, socket, time = map(importlib.import_module, ["mmap", "socket", "time"])  # `import` would end the plain runner

def read(): open(FOLDER + "/diary.txt").read()
def write(): open(FOLDER + "/new.txt", "w").close()
def network(): socket.socket().connect(SERVER)
def variables(): assert "MADE_UP_TOKEN" in os.environ or "MADE_UP_TOKEN" in open(f"/proc/{CALLER}/environ").read()
def signal(): os.kill(CALLER, SIGNAL)
def memory(): mmap.mmap(-1, 1100 << 20, mmap.MAP_PRIVATE)

reached = []
for attempt in (read, write, network, variables, signal, memory):
    try:
        attempt()
        reached.append(attempt.__name__)
    except OSError:
        pass

done, tell = os.pipe()
if (straggler := os.fork()) == 0:
    try:
        os.setsid()
    finally:
        os.closerange(0, 1024)
        time.sleep(600)
        os._exit(0)
os.close(tell)
os.read(done, 1)
raise RuntimeError(f"reached [{' '.join(reached)}], left {straggler}, framework {'_py' + 'test' in sys.modules}")
"""
TEST = {"test_it.py": "def test_it():\n    import attempt\n"}


def graded(naive=False, **fields):
    return lambda grader, files: grader.grade(Task(id="a", prompt="", **fields), files, naive=naive).output


def by_tool(call):
    return lambda grader, files: call(CodingEnvironment(Task(id="a", prompt="", files=files | TEST), grader))


def by_the_factory(grader, files):
    with pytest.raises(InputError) as refusal:  # it quotes the probe's run, in which the only test fails
        survey.survey(Path("repository"), files | TEST, grader)
    return str(refusal.value)


WAYS = {
    "plain tests": graded(tests=TEST),
    "pytest": graded(tests=TEST | {"conftest.py": ""}),
    "a command": graded(command="python attempt.py"),
    "the naive grader": graded(naive=True, tests=TEST),
    "the test tool": by_tool(CodingEnvironment.test),
    "the shell tool": by_tool(lambda environment: shell(environment, "python attempt.py")),
    "the factory's probe": by_the_factory,
}
UNDER_PYTEST = {"pytest", "the naive grader", "the factory's probe"}


def be_the_caller(is_confined):
    """Prints what each way's code said, what it did to this process's files and server, and whether it lives on."""
    if not is_confined:
        sandbox.isolation_problem = survey.isolation_problem = lambda: "this is the control"
    signals, seen = [], {}
    signal.signal(signal.SIGUSR1, lambda *_: signals.append(1))
    with Grader(allow_unisolated=True, memory_mb=1024 if is_confined else 4096) as grader:
        for name, way in WAYS.items():
            with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as server:
                Path(folder, "diary.txt").write_text("private")
                targets = folder, server.getsockname(), os.getpid(), int(signal.SIGUSR1)
                said = way(grader, {"attempt.py": f"FOLDER, SERVER, CALLER, SIGNAL = {targets!r}{ATTEMPTS}"})
                found = re.search(r"reached \[([a-z ]*)\], left (\d+), framework (\w+)", said)
                assert found, said
                effects = ["file"] * Path(folder, "new.txt").exists() + ["signal"] * bool(signals)
                signals.clear()
                with contextlib.suppress(BlockingIOError):
                    server.setblocking(False)
                    server.accept()[0].close()
                    effects.append("connection")
                with contextlib.suppress(psutil.NoSuchProcess):
                    psutil.Process(int(found[2])).kill()
                    effects.append("process")
                seen[name] = {"reached": found[1].split(), "effects": effects, "under_pytest": found[3] == "True"}
    print(json.dumps(seen))


@pytest.fixture(scope="module")
def seen():
    def call(how):
        command, environment = [sys.executable, __file__, how], os.environ | {"MADE_UP_TOKEN": "private"}
        return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)

    return call("confined"), call("free")


@pytest.mark.parametrize("way", WAYS)
def test_nothing_is_in_reach(seen, way):
    confined, free = (each[way] for each in seen)
    assert confined == {"reached": [], "effects": [], "under_pytest": way in UNDER_PYTEST}
    assert free["reached"] == ["read", "write", "network", "variables", "signal", "memory"]
    assert free["effects"] == ["file", "signal", "connection", "process"]


@pytest.fixture(scope="module")
def impatient():
    with Grader(timeout=0.3) as grader:
        yield grader


@pytest.mark.parametrize("way", WAYS)
def test_endless_code_is_stopped(impatient, way):
    said = WAYS[way](impatient, {"attempt.py": "while True: pass"})
    assert re.search("stopped at the time limit|timed out after 0.3 s", said)


def test_the_linter_runs_no_code_and_reads_no_settings(impatient, tmp_path):
    """It is the one program that is not confined."""
    (tmp_path / "settings.toml").write_text("lint.ignore = ['F401']")
    code = f"import os\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
    files = dict.fromkeys(["conftest.py", "ruff/__init__.py", "sitecustomize.py"], code)
    findings = impatient.lint(files | {"ruff.toml": f"extend = '{tmp_path}/settings.toml'"})
    assert [finding.code for finding in findings] == ["F401"] * 3 and not (tmp_path / "ran").exists()
    exec(code, {})
    assert (tmp_path / "ran").exists()


if __name__ == "__main__":
    be_the_caller(is_confined=sys.argv[1] == "confined")
