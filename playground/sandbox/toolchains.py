"""Finds other languages' runtimes, which version managers such as nvm and SDKMAN install in the user's home."""

import shutil
from pathlib import Path

PROGRAMS = ("node", "java")  # a fixed list, so that a task file cannot choose what becomes readable
PARTS = ("bin", "lib", "libexec", "conf", "release")  # not `share`, which in ~/.local holds private data


def toolchains() -> list[Path]:
    """The parts of each runtime on our PATH that sandboxed code must be able to read."""
    parts: list[Path] = []
    for found in filter(None, map(shutil.which, PROGRAMS)):
        folder = Path(found).resolve().parent
        if folder.name == "bin" and folder.parent not in (Path("/usr"), Path("/usr/local"), Path.home().resolve()):
            parts += [folder.parent / name for name in PARTS]
    return parts
