"""Kill a run at random moments, resume it each time, and compare what it ends with to a run that was never killed.

    python tests/runs/kills.py [--ranks 1 2] [--kills 20] [--seed 0]

One run is timed, phase by phase. The seed picks phases from it, the rank to kill, and how far into the phase SIGKILL
comes. The killed runs are forks of a process that has already imported torch, which saves most of the time. The run
that they must equal is started as a user would start it.
"""

import argparse
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter, defaultdict
from functools import wraps
from pathlib import Path
from random import Random
from typing import NamedTuple

import psutil
from outcome import assert_all_end, assert_same_run

from playground import cli, recipe
from playground.module import ComposerModule
from playground.parallel.launch import accelerate_command, free_port
from playground.train import callbacks
from playground.train import run as train_run

SMOKE = Path(__file__).parents[2] / "experiments" / "smoke.yaml"
SMALL = ["pretrain.steps=6", "warm_start.steps=40", "rl.steps=6", "rl.groups=4", "curriculum.mode=select"]
SMALL += ["eval.count=4", "eval.every=2", "checkpoint.every=2", "checkpoint.keep=1", "parallel.timeout=120"]
START = "start-up"
MUST_LAND = (START, "pretrain step", "warm_start step", "rl step", "save", "evaluation", "report")
FORKS = multiprocessing.get_context("forkserver")
PACKAGE = str(Path(recipe.__file__).parent)


class Moment(NamedTuple):
    phase: str
    place: str
    seconds: float
    """How long the phase took, or how far into it to kill."""
    rank: int = 0


def phases():
    """Each function that may be killed, and what names one call of it. A call with no work to do has no name."""

    def at(kind, module, place):
        return f"{module.stage.name} {kind}", str(place)

    def is_due(module, step):
        return step % module.config.eval.every == 0

    scores = callbacks.HeldOutScores
    return {
        (train_run.Run, "__init__"): lambda *_: (START, "loading"),
        (train_run, "prepare_folder"): lambda *_: (START, "rolling back"),
        (ComposerModule, "training_step"): lambda module, step: at("step", module, step + 1),
        (callbacks.Logs, "step_ends"): lambda _, m, step, outputs: outputs["episodes"] and at("logs", m, step),
        (callbacks.Checkpoints, "_save"): lambda _, m, step, due: due and at("save", m, step),
        (callbacks.Validation, "stage_ends"): lambda _, m: m.stage.name == "pretrain" and at("evaluation", m, "after"),
        (scores, "stage_begins"): lambda _, m: at("evaluation", m, "before"),
        (scores, "step_ends"): lambda _, m, step, outputs: is_due(m, step) and at("evaluation", m, step),
        (scores, "stage_ends"): lambda _, m: at("evaluation", m, "after"),
        (train_run, "write_report"): lambda _: ("report", "page"),
    }


def play_rank(arguments, environment, notes, kill):
    """In a new process: the `run` command, which notes its phases in a file and is killed in one of them."""
    os.environ.update(environment)
    with notes.with_suffix(".log").open("w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)

    def die():
        stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident])
        ours = [f"{Path(frame.filename).name}:{frame.name}" for frame in stack if frame.filename.startswith(PACKAGE)]
        notes.with_suffix(".killed").write_text("" if is_late.is_set() else ours[-1])
        os.kill(os.getpid(), signal.SIGKILL)

    def watched(function, namer):
        @wraps(function)  # Lightning reads the signature
        def call(*arguments, **options):
            name, started = namer(*arguments, **options), time.perf_counter()
            if is_last := kill and name == kill[:2]:
                threading.Timer(kill.seconds, die).start()
            result = function(*arguments, **options)
            if is_last:  # it was quicker than when it was timed
                is_late.set()
                threading.Event().wait()
            if name:
                with notes.open("a") as file:
                    print(json.dumps([*name, time.perf_counter() - started]), file=file)
            return result

        return call

    is_late = threading.Event()
    for (owner, attribute), namer in phases().items():
        setattr(owner, attribute, watched(getattr(owner, attribute), namer))
    sys.argv = ["playground", *arguments]
    cli.main()


def command(ranks, out):
    sharded = [f"parallel.ep={ranks}", f"parallel.dense_shard={ranks}"]
    return ["run", str(SMOKE), *SMALL, *sharded, "--out", str(out)]


def attempt(ranks, out, kill=None):
    """Start the run, or resume it. Gives each rank's phases, or else the function that the kill landed in."""
    address = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    with tempfile.TemporaryDirectory() as scratch:
        notes, processes = [Path(scratch, f"{rank}.jsonl") for rank in range(ranks)], []
        for rank in range(ranks):
            environment = address | {"RANK": str(rank)} if ranks > 1 else {}
            own = kill if kill and kill.rank == rank else None
            processes.append(FORKS.Process(target=play_rank, args=(command(ranks, out), environment, notes[rank], own)))
            processes[-1].start()
        family, deadline = set(), time.monotonic() + 600
        while any(process.is_alive() for process in processes) and time.monotonic() < deadline:
            family |= set(psutil.Process().children(recursive=True))
            time.sleep(0.2)
        family -= set(psutil.Process().children())  # the fork server, and multiprocessing's tracker
        assert_all_end(family)  # nobody stops the other ranks, or the sandbox's workers: they must notice

        logs = "".join(file.with_suffix(".log").read_text() for file in notes)
        assert "Traceback" not in logs and "damaged" not in logs and "has lost" not in logs, logs
        if kill:
            assert processes[kill.rank].exitcode == -signal.SIGKILL, logs
            return notes[kill.rank].with_suffix(".killed").read_text()
        assert not any(process.exitcode for process in processes), logs
        lines = [(rank, line) for rank, file in enumerate(notes) for line in file.read_text().splitlines()]
        return [Moment(*json.loads(line), rank) for rank, line in lines]


def choose(timeline, kills, rng):
    """One kill in each kind of phase, and the rest in random kinds, in the order in which the run will meet them."""
    by_place = defaultdict(list)
    for moment in timeline:
        by_place[moment[:2]].append(moment)
    order, unused = list(by_place), defaultdict(list)
    for name in rng.sample(order, len(order)):
        unused[name[0]].append(name)
    names = [places.pop() for places in unused.values()][:kills]
    while len(names) < kills:
        names.append(rng.choice([places for places in unused.values() if places]).pop())
    chain = sorted((name for name in names if name[0] != START), key=order.index)
    for name in (name for name in names if name[0] == START):  # every attempt has one
        chain.insert(rng.randrange(len(chain) + 1), name)
    moments = [rng.choice(by_place[name]) for name in chain]
    return [moment._replace(seconds=rng.uniform(0, 0.9) * moment.seconds) for moment in moments]


def check(ranks, kills, seed, scratch):
    unbroken, timed, killed = (scratch / f"{name}-{ranks}" for name in ("unbroken", "timed", "killed"))
    timeline = attempt(ranks, timed)

    landed = Counter()
    for kill in choose(timeline, kills, Random(f"{seed} {ranks}")):
        while True:
            function = attempt(ranks, killed, kill)
            landed[kill.phase if function else "between phases"] += 1
            where = f"in {function}" if function else "as it ended"
            print(f"  rank {kill.rank}, {kill.phase} {kill.place}, after {kill.seconds:.3f} s: {where}", flush=True)
            if function or kill.phase.endswith("save"):  # a save that has ended does not come again
                break
            kill = kill._replace(seconds=kill.seconds / 2)
    attempt(ranks, killed)
    arguments = ["-m", "playground", *command(ranks, unbroken)]
    result = subprocess.run(accelerate_command(ranks, arguments), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert_same_run(killed, unbroken)
    assert not list(killed.rglob("*.partial"))
    counts = ", ".join(f"{phase} {count}" for phase, count in sorted(landed.items()))
    print(f"On {ranks} rank{'s' * (ranks > 1)}, {landed.total()} kills left the run the same: {counts}.")
    missed = [kind for kind in MUST_LAND if not any(phase.endswith(kind) for phase in landed)]
    assert not missed, f"No kill landed in {missed}. Raise --kills, or try another --seed."


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    FORKS.set_forkserver_preload(["playground.cli", "playground.study.preload"])
    with tempfile.TemporaryDirectory() as scratch:
        for ranks in options.ranks:
            check(ranks, options.kills, options.seed, Path(scratch))


if __name__ == "__main__":
    main()
