"""Ranks that have not got as far as torch, and their launcher."""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from playground import InputError
from playground.common.launcher import CALLER, ERROR_FILE, first_failure, tell_launcher

from ..runs.outcome import assert_all_end, is_alive

# The command waits for its config, which never comes.
RANK = [sys.executable, "-m", "playground", "run", "/dev/stdin", "--out", "never"]


@pytest.fixture
def store():
    """A stand-in for the launcher's."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def elastic(store):
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.getsockname()[1])}
    return {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_USE_AGENT_STORE": "True", "GROUP_RANK": "0", **address}


@pytest.mark.parametrize("kind", ["several ranks", "one process", "the caller of launch"])
def test_a_rank_ends_with_a_launcher_that_is_killed_while_it_starts(store, kind):
    alone = {"ACCELERATE_USE_CPU": "False", "ACCELERATE_DYNAMO_BACKEND": "NO"}
    script = f"""export {CALLER}=$$; sh -c '"$@"; :' sh "$@"; :""" if "caller" in kind else '"$@"; :'
    environment = os.environ | (alone if kind == "one process" else elastic(store))
    with subprocess.Popen(["sh", "-c", script, "sh", *RANK], stdin=subprocess.PIPE, env=environment) as launcher:
        launcher.stdin.write(b"#" * 200_000)  # more than a pipe holds, so this returns once the rank is reading
        family = psutil.Process(launcher.pid).children(recursive=True)
        assert family and all(map(is_alive, family))
        launcher.kill()
        assert_all_end(family)


def test_a_rank_ends_if_its_launcher_died_before_it_could_look(store):
    environment = os.environ | elastic(store)
    store.shutdown(socket.SHUT_RDWR)
    with subprocess.Popen(RANK, stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as rank:
        assert (rank.wait(60), rank.stderr.read()) == (1, b"")


def test_the_cause_is_reported_whole_and_before_its_consequences(tmp_path, monkeypatch):
    assert first_failure(tmp_path) is None
    monkeypatch.setenv(ERROR_FILE, str(tmp_path / "1" / "error.json"))
    tell_launcher("These changes:\n  seed", is_bad_input=True)
    monkeypatch.setenv(ERROR_FILE, str(tmp_path / "0" / "error.json"))
    tell_launcher("another rank has died", is_cause=False)
    assert isinstance(failure := first_failure(tmp_path), InputError) and str(failure) == "These changes:\n  seed"
