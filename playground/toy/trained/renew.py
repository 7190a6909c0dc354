"""Replaces the toy that ships with the package by a finished run. `make trained-toy` trains one and calls this."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import torch

from playground.common.errors import InputError
from playground.common.files import write_text
from playground.parallel import World
from playground.runs.checkpoint import named_tensors, read_state, save_checkpoint
from playground.runs.folder import RunFolder
from playground.runs.models import load_model
from playground.toy.trained import ORIGIN, SHIPPED, finished

MOST_BYTES = 5_000_000


def renew(folder: Path, commit: str, command: str, out: Path = SHIPPED) -> int:
    """Returns the size in bytes. A run that is refused leaves `out` as it was."""
    if not (toy := finished(folder)):
        raise InputError(f"{folder} holds no finished run with a warm start and RL. Train one with `make demo`.")
    with tempfile.TemporaryDirectory() as scratch:
        run, copy = RunFolder(folder), RunFolder(scratch)
        copy.checkpoints.mkdir()
        for checkpoint in (toy.before_rl, toy.after_rl):
            state = read_state(checkpoint).model_copy(update={"optimizer": {}})
            weights = named_tensors({"model": load_model(checkpoint)})
            save_checkpoint(copy.checkpoints / checkpoint.name, state, weights, World())
        shutil.copytree(run.tokenizer, copy.tokenizer)
        for file in (run.config, run.summary, run.metrics):
            shutil.copy(file, scratch)
        origin = {"commit": commit, "command": command, "torch": torch.__version__}
        write_text(copy.path / ORIGIN, json.dumps(origin, indent=2) + "\n")

        files = [file for file in copy.path.rglob("*") if file.is_file()]
        if (size := sum(file.stat().st_size for file in files)) > MOST_BYTES:
            raise InputError(f"{folder} would ship {size:,} bytes, and the limit is {MOST_BYTES:,}. Use a smaller run.")
        shutil.rmtree(out, ignore_errors=True)
        for file in files:
            (target := out / file.relative_to(scratch)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    return size


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--commit", required=True, help="of the code that trained it")
    parser.add_argument("--command", required=True, help="that trained it")
    try:
        print(f"Wrote {renew(**vars(parser.parse_args())):,} bytes to {SHIPPED}.")
    except InputError as error:
        parser.error(str(error))
