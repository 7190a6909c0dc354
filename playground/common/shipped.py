"""The checkout's `experiments/` folder, which a wheel carries inside the package."""

import logging
import os
import shutil
from pathlib import Path

from playground.common.errors import InputError

log = logging.getLogger(__name__)

PACKAGE = Path(__file__).parent.parent
EXPERIMENTS = PACKAGE / "experiments" if (PACKAGE / "experiments").is_dir() else PACKAGE.parent / "experiments"


def or_shipped(path: str | Path) -> Path:
    """A path such as experiments/smoke.yaml means the shipped file, unless the user has one of that name."""
    path = Path(path)
    if path.parts[:1] != (EXPERIMENTS.name,) or os.path.lexists(path):
        return path
    if not os.path.isfile(shipped := EXPERIMENTS.parent / path):  # noqa: PTH113 (unlike pathlib's, it never raises)
        return path
    log.info("There is no %s here, so the package's copy is used.", path)
    return shipped


def copy_experiments(out: Path) -> list[Path]:
    """Returns the files that it has written."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} is in use, and nothing is overwritten. Give --out a new or empty folder.")
    if out.resolve().is_relative_to(EXPERIMENTS.resolve()):
        raise InputError(f"{out} lies within the folder to be copied. Give --out another place.")
    out.mkdir(parents=True, exist_ok=True)
    written = []
    for file in shipped_files():  # one by one, since a copy of a read-only installation must still be editable
        (copy := out / file.relative_to(EXPERIMENTS)).parent.mkdir(parents=True, exist_ok=True)
        written.append(shutil.copyfile(file, copy))
    return written


def shipped_files() -> list[Path]:
    files = (file for file in sorted(EXPERIMENTS.rglob("*")) if file.is_file())
    return [file for file in files if not {"__pycache__", "results"} & {*file.relative_to(EXPERIMENTS).parts}]
