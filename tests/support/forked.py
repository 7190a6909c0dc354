"""Ranks that are forked from a process which has done the imports. Under a launcher, each would repeat them.

The launchers themselves are tested in parallel/test_launch.py.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
import time
from pathlib import Path

from torch.multiprocessing import start_processes

from playground import load_config, run
from playground.config import dump_config
from playground.parallel.launch import free_port
from playground.study.workers import _as_server

PATIENCE = 1200  # seconds


def on_ranks(ranks, function, *arguments):
    """Call `function` on each rank. The first to fail ends the others, and its traceback is raised here."""
    world = {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    environment = os.environ | {name: str(value) for name, value in world.items()}
    multiprocessing.set_forkserver_preload(["playground.study.preload"])  # studies use the same server
    with _as_server():
        job = start_processes(_rank, (environment, function, arguments), ranks, join=False, start_method="forkserver")
    deadline = time.monotonic() + PATIENCE
    try:
        while not job.join(timeout=1):
            assert time.monotonic() < deadline, "The ranks hang."
    finally:
        for process in job.processes:
            process.kill()


def script(path, *arguments):
    """What `python path arguments` does."""
    sys.argv, sys.path = [str(path), *map(str, arguments)], [str(Path(path).parent), *sys.path]
    runpy.run_path(str(path), run_name="__main__")


def run_on_ranks(ranks, config, out):
    """`run` on each rank. The config travels as a file, as in `launch`, so each rank imports its plug-ins anew."""
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "config.yaml")).write_text(dump_config(config))
        on_ranks(ranks, _run, path, out)


def _run(path, out):
    run(load_config(path), out, report=False)


def _rank(rank, environment, function, arguments):
    os.environ.clear()
    os.environ.update(environment, RANK=str(rank), LOCAL_RANK=str(rank))
    function(*arguments)
