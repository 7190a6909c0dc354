"""An engine in another process: the `vllm` program that $VLLM names, or else the tests' stand-in for one."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from playground import Config, InputError
from playground.parallel.launch import free_port
from playground.runs.blank import prepare_server

STAND_IN = Path(__file__).resolve().parents[2] / "tests/support/vllm_stand_in.py"
LITTLE_MEMORY = ["--kv-cache-memory-bytes", "200000000", "--gpu-memory-utilization", "0.1"]
START_SECONDS = 600


def find_server() -> tuple[str, list[str]]:
    """What to call it in a row, and the command that stands for the word `vllm`."""
    if name := os.environ.get("VLLM"):
        if not (program := shutil.which(name)):
            raise InputError(f"VLLM is {name}, which is not a program.")
        return "a vLLM server", [program]
    if not STAND_IN.is_file():
        raise InputError("the stand-in server comes only with a checkout. Set VLLM to a vllm program.")
    return "a stand-in server through our vLLM client", [sys.executable, str(STAND_IN)]


@contextmanager
def serving(program: list[str], config: Config) -> Iterator[str]:
    """Starts a server for the config's model, on one thread, and gives its URL once it answers."""
    with tempfile.TemporaryDirectory() as folder:
        environment, (_, *arguments) = prepare_server(config, folder)
        port = free_port()
        command = [*program, *arguments, "--port", str(port), *LITTLE_MEMORY]
        environment = os.environ | environment | {"OMP_NUM_THREADS": "1"}
        with subprocess.Popen(command, env=environment, stdout=sys.stderr) as server:
            try:
                wait_for(server, url := f"http://127.0.0.1:{port}")
                yield url
            finally:
                server.terminate()


def wait_for(server: subprocess.Popen[bytes], url: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx2.HTTPError):
            httpx2.get(f"{url}/health", trust_env=False).raise_for_status()
            return
        time.sleep(0.5)
    raise InputError("the server did not start. Its output is above.")
