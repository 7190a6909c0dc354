"""What a shell command printed, and the workspace as it left it."""

import re
import shlex
import shutil
from dataclasses import dataclass

from playground.common import limits
from playground.sandbox import Result
from playground.tasks.verdict import without_places
from playground.tasks.workspace import LEFT_OUT, Files, clean_path, from_bytes, overlay

SHELL = shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh"
MAX_COMMAND_BYTES = 100_000  # Linux refuses an argument of 128 kB
MAX_OUTPUT = limits.SHELL_CHARACTERS
BY_PRODUCT = rf"{LEFT_OUT.pattern}|node_modules|[^/]*\.(egg-info|o|so|jar)|a\.out"
WORTH_KEEPING = rf"(?!(.*/)?({BY_PRODUCT})(/|$)).*"
CACHE = re.compile(r"(.*/)?(__pycache__|\.\w+_cache|\.hypothesis)/")  # nobody misses these


@dataclass(frozen=True)
class ShellResult:
    output: str  # standard output and error together
    status: int  # the exit status, or minus the signal
    files: Files
    timed_out: bool
    dropped: tuple[str, ...] = ()  # what the command made that `files` cannot hold, caches aside


def programs_of(command: str) -> list[str]:
    """The installed programs that `command` plainly needs: those that start it, or follow `&&`."""
    try:
        words = [word for word in shlex.split(command) if not re.match(r"\w+=", word)]
    except ValueError:
        return []
    starts = [word for before, word in zip(["&&", *words], words, strict=False) if before == "&&"]
    return [word for word in starts if re.fullmatch(r"\w[\w.+-]*", word)]


def shell_result(result: Result, before: Files) -> ShellResult:
    changes: dict[str, str | bytes] = {}
    dropped = {re.sub(rf"(?:^|(?<=/))({BY_PRODUCT})/.*", r"\1/", path) for path in result.dropped}
    for path, content in result.changes.items():
        try:
            if content is not None:
                changes[clean_path(path)] = from_bytes(content)
        except ValueError:  # a name that a workspace cannot hold
            dropped.add(path)
    kept = {path: content for path, content in before.items() if result.changes.get(path, b"") is not None}
    missed = tuple(sorted(path for path in dropped if not CACHE.match(path)))
    return ShellResult(describe(result), result.status, overlay(kept, changes), result.exceeded == "time", missed)


def describe(result: Result) -> str:
    # Only the addresses in reprs: the output may be a source file, whose constants must survive.
    text = re.sub(r"(?<= at )0x[0-9a-f]{8,}", "0x...", without_places(result.output, result.folder))
    text = re.sub(r"(passed|failed|skipped|errors?|warnings?|ran) in \d+\.\d+s", r"\1", text)  # pytest's duration
    notes = []
    if result.output_cut:
        text, notes = text[:MAX_OUTPUT], ["[output cut]"]
    elif len(text) > MAX_OUTPUT:  # test runners and compilers sum up at the end
        text = f"{text[: MAX_OUTPUT // 2]}\n[output cut]\n{text[-MAX_OUTPUT // 2 :]}"
    if result.changes_cut:
        notes.append("[some changes were too large or too many to keep]")
    if result.exceeded:
        notes.append(f"stopped at the {result.exceeded} limit")
    return "\n".join(filter(None, [text.removesuffix("\n"), *notes])) if notes else text
