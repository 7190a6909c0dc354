"""The demo's model before and after RL, from the user's own run or else from the package.

`demo/` is a run folder without its optimizer state, its episodes and its pages. `make trained-toy` renews it.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from playground.common.errors import InputError
from playground.runs.folder import RunFolder

SHIPPED = Path(__file__).parent / "demo"
ORIGIN = "origin.json"  # the commit and the command that trained it


@dataclass(frozen=True)
class TrainedToy:
    """A finished run, and two of its checkpoints. Each of the three is a MODEL."""

    run: Path
    before_rl: Path
    after_rl: Path


def trained_toy(own: str | Path | None = "runs/demo") -> TrainedToy:
    """The finished run in the folder `own`, or else the one that ships with the package. It prints which."""
    if own is not None and (found := finished(own)):
        print(f"Using your own run, {own}.")
        return found
    if not (shipped := finished(SHIPPED)):
        raise InputError(f"{SHIPPED}: the trained toy is missing. Install the package again, or run `make demo`.")
    origin = json.loads((SHIPPED / ORIGIN).read_text(encoding="utf-8"))
    reason = "" if own is None else f"{own} holds no finished demo. "
    print(f"{reason}Using the toy that ships with the package, which was trained at commit {origin['commit']:.7}.")
    return shipped


def finished(folder: str | Path) -> TrainedToy | None:
    """None unless the run has been through its warm start and RL."""
    run = RunFolder(Path(folder).expanduser())
    last = {path.name.partition("-")[0]: path for path in run.saved()}
    if run.is_run and run.summary.exists() and {"warm_start", "rl"} <= last.keys():
        return TrainedToy(run.path, last["warm_start"], last["rl"])
    return None
