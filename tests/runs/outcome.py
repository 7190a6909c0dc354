"""What a run that was interrupted must have in common with one that was not."""

import time

import psutil
import torch
from safetensors.torch import load_file

from playground.runs.checkpoint import read_state
from playground.runs.folder import RunFolder

MEASURED = ("seconds", "tokens_per_second", "memory_gib")


def untimed(line):
    return {key: value for key, value in line.items() if not key.startswith(MEASURED)}


def outcome(path):
    """All that a finished run holds, besides its tensors and its timings."""
    folder = RunFolder(path)
    summary, state = folder.read_summary(), read_state(folder.saved()[-1])
    return {
        "lines": list(map(untimed, folder.read_metrics())),
        "episodes": {file.name: file.read_text() for file in folder.rollouts.glob("*")},
        "scores": (summary["pretrain"]["val_loss"], summary["eval"]),
        "state": (state.stage_state, state.optimizer),
        "checkpoints": sorted(each.name for each in folder.checkpoints.iterdir() if each.suffix != ".damaged"),
    }


def assert_same_run(path, expected):
    """Weights, optimizer, teacher and reference bit for bit, and the same lines, episodes and scores."""
    lasts = [RunFolder(each).saved()[-1] for each in (path, expected)]
    tensors = [{file.name: load_file(file) for file in last.glob("*.safetensors")} for last in lasts]
    assert tensors[0]
    torch.testing.assert_close(*tensors, atol=0, rtol=0)
    ours, theirs = outcome(path), outcome(expected)
    for part in ours:
        assert ours[part] == theirs[part], f"The {part} differ."


def assert_all_end(processes):
    """Any that outlive the wait are killed."""
    deadline = time.monotonic() + 60
    while (left := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        process.kill()
    assert not left


def is_alive(process):
    try:
        # The first thread can be a zombie while the others still hold the process's files.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False
