"""What all commands have in common: their flags, their help and how they fail."""

import errno
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from playground.cli import app

TOP = get_command(app).commands
COMMANDS = {name: command for name, command in TOP.items() if name != "tasks"} | {
    f"tasks {name}": command for name, command in TOP["tasks"].commands.items()
}
# {} is the path that the user gets wrong.
USES = {
    "run": "{} --out new",
    "ablate": "{} --out new",
    "plan": "{} --gpus 1",
    "tokenize": "{} --out new",
    "experiments": "--out binary/{}",
    "report": "{}",
    "monitor": "{}",
    "eval": "{}",
    "compare": "{} --out new.png",
    "solve": "model hello --repo {}",
    "export": "{} --out new",
    "vllm": "{} --out new",
    "tasks grade": "{} --patch binary",
    "tasks check": "{}",
    "tasks import": "{} --out new",
    "tasks make": "--repo {} --out new",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("binary").write_bytes(bytes(range(128, 256)))
    Path("loop").symlink_to("loop")


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_takes_json_and_explains_every_argument(playground, name):
    parameters = COMMANDS[name].params
    assert ["--json"] in [parameter.opts for parameter in parameters]
    for parameter in parameters:
        assert parameter.help.endswith(".")
        assert getattr(parameter, "is_flag", False) or parameter.name == "dtype" or parameter.metavar.isupper()
    status, out, _ = playground(*name.split()[:-1], "--help")
    assert (status, COMMANDS[name].help.splitlines()[0] in " ".join(out.split())) == (0, True)


@pytest.mark.parametrize("path", ["missing", "binary", "loop"])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_wrong_path_is_named_in_one_line(playground, name, path):
    status, out, err = playground(*name.split(), *USES[name].format(path).split(), "--json")
    assert (status, out) == (2, "")
    assert err.startswith("Error: ") and path in err and err.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("plan experiments/smoke.yaml --gpus 0", "--gpus"),
        ("plan experiments/smoke.yaml --gpus 1 --gpu-gb -1", "--gpu-gb"),
        ("plan experiments/smoke.yaml --gpus 1 --gpu-gb nan", "--gpu-gb"),
        ("tokenize binary --vocab-size 3 --out new", "--vocab-size"),
        ("compare binary --out new.txt", "--out"),
    ],
)
def test_a_wrong_value_is_blamed_on_its_flag(playground, line, flag):
    status, out, err = playground(*shlex.split(line))
    assert (status, out, flag in err.splitlines()[-1]) == (2, "", True)


def after_interrupt(error):
    error.__context__ = KeyboardInterrupt()
    return error


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), 2, "Error: No space left on device. Check the "),
        (OSError(errno.EACCES, "Permission denied", "a/b"), 2, "Error: a/b: Permission denied. Check the path"),
        (ConnectionRefusedError(errno.ECONNREFUSED, "Refused"), 2, "Error: Refused. Check the connection."),
        (OSError("Two\nlines"), 2, "Error: Two lines. "),
        (KeyboardInterrupt(), 130, ""),
        (after_interrupt(SystemExit(1)), 130, ""),
        (after_interrupt(ImportError("numpy failed to import")), 130, ""),
    ],
)
def test_an_error_from_anywhere_ends_plainly(playground, monkeypatch, error, status, message):
    def fail(*_):
        raise error

    monkeypatch.setattr("playground.common.shipped.copy_experiments", fail)
    ending, out, err = playground("experiments", "--out", "new")
    assert (ending, out) == (status, "")
    assert err.startswith(message) and err.count("\n") == bool(message)


def test_a_plug_ins_own_error_keeps_its_traceback(playground, monkeypatch):
    (error := ConnectionRefusedError()).add_note("This came from the plug-in judge.py:judge, under reward.terms.")

    def fail(*_):
        raise error

    monkeypatch.setattr("playground.common.shipped.copy_experiments", fail)
    with pytest.raises(ConnectionRefusedError):
        playground("experiments", "--out", "new")


def test_a_bug_keeps_its_traceback(playground, monkeypatch):
    monkeypatch.setattr("playground.common.shipped.copy_experiments", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        playground("experiments", "--out", "new")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
def test_a_result_that_cannot_be_written_is_an_error():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "playground", "experiments", "--out", "new", "--json"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr.count("\n"), "No space left" in result.stderr) == (2, 1, True)


def test_ctrl_c_is_quiet():
    with subprocess.Popen(
        [sys.executable, "-m", "playground", "run", "/dev/stdin", "--out", "new"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background jobs ignore it
    ) as process:
        process.stdin.write(b"#" * 200_000)  # more than a pipe holds, so this returns once the command is reading
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 130)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "playground", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "yaml", "playground.config", "playground.sandbox"}
