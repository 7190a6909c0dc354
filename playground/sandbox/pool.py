"""The caller's side of the sandbox: a pool of warm workers."""

import contextlib
import functools
import os
import queue
import secrets
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from playground.sandbox import linux, worker

GRACE = 120  # seconds that a worker may take to start, or beyond a job's own limit, before it counts as hung
KILLED = (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGKILL, 128 + signal.SIGTERM)  # as we and as a shell see it

# Makes a package of each folder without running its __init__.py, which would need our dependencies.
BOOTSTRAP = """
import sys
sys.path[:] = filter(None, sys.path)
for name, folder in {packages!r}.items():
    sys.modules[name] = type(sys)(name)
    sys.modules[name].__path__ = [folder]
from _sandbox import worker
worker.{call}
"""


class SandboxError(RuntimeError):
    """The sandbox itself failed. This says nothing about the code that it was to run."""


@dataclass(frozen=True)
class Limits:
    seconds: float = 60
    memory_mb: int = 2048  # each process's address space, and the resident memory of all together
    processes: int = 128  # alive at once, threads included
    file_mb: int = 256
    output_bytes: int = 1 << 16
    may_reserve: bool = False  # limit only writable memory: the JVM and Node reserve gigabytes that they never touch
    changed_mb: int = 16  # of the changed files that are brought back, together
    changed_files: int = 2000
    disk_mb: int = 2048  # all that is in its folder


@dataclass(frozen=True)
class Result:
    status: int  # the exit status, or minus the signal
    exceeded: Literal["time", "memory", "process", "disk"] | None
    output: str  # the start of standard output and error
    output_cut: bool
    report: bytes  # what the program wrote to its report descriptor
    folder: str  # where it ran, now removed
    changes: dict[str, bytes | None] = field(default_factory=dict)  # those asked for; None for a deleted file
    changes_cut: bool = False
    dropped: list[str] = field(default_factory=list)  # links, and new files that were not asked for

    @property
    def was_killed(self) -> bool:
        """By the code itself or from outside, as when memory runs out or a scheduler pre-empts. We cannot tell."""
        return self.status in KILLED and not self.exceeded


@functools.cache
def isolation_problem() -> str | None:
    """Why this machine cannot isolate code, or None if it can. Finds out by trying."""
    probe = subprocess.run(bootstrap(sys.executable, "probe()"), capture_output=True, text=True, check=False)
    return (probe.stderr.strip() or f"the probe ended with status {probe.returncode}") if probe.returncode else None


def bootstrap(python: str, call: str, **packages: str) -> list[str]:
    return [python, "-c", BOOTSTRAP.format(packages={"_sandbox": str(Path(__file__).parent), **packages}, call=call)]


class Sandbox:
    """Runs one program many times, each time in a fresh process and folder. Thread-safe; workers start on demand.

    `program` is a trusted Python file. Each worker calls its `prepare()` once, unconfined, to do the slow imports.
    That returns `main(request, report)`, which is called in the sandbox with a file descriptor for its findings.
    `abi` holds Landlock to an older version, to test what older kernels get. `software` is readable beside the
    system's own, and its `bin` folders are on PATH.
    """

    def __init__(
        self,
        program: Path,
        *,
        python: str = sys.executable,
        isolated: bool = True,
        workers: int = 2,
        abi: int = 0,
        software: Sequence[Path] = (),
    ) -> None:
        call = f"serve({'_program.' + program.stem!r}, {isolated}, {abi}, {os.getpid()}, {list(map(str, software))})"
        command = bootstrap(python, call, _program=str(program.absolute().parent))
        programs = [path for path in software if path.name == "bin"]
        self._workers = [Worker(command, programs) for _ in range(workers)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()  # last in, first out: a lone caller starts only one
        for idle in self._workers:
            self._idle.put(idle)

    def run(self, files: Mapping[str, bytes], request: Any, limits: Limits, collect: str = "") -> Result:
        """Run the program among `files`, whose paths must be clean and relative. `request` is plain data.

        `collect` is a regular expression for the paths whose changes are brought back.
        If the worker fails or the job is killed, the job runs once more, and that second ending stands.
        """
        job = {"files": dict(files), "request": request, "limits": vars(limits), "collect": collect}
        chosen = self._idle.get()
        try:
            with contextlib.suppress(SandboxError):
                if not (result := chosen.run(job)).was_killed:
                    return result
            return chosen.run(job)
        finally:
            self._idle.put(chosen)

    def close(self) -> None:
        for each in self._workers:
            each.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Worker:
    """One worker process, started when first needed and again after a failure."""

    def __init__(self, command: list[str], programs: Sequence[Path] = ()) -> None:
        self.command, self.programs = command, programs
        self.process: subprocess.Popen[bytes] | None = None
        self.closed = False

    def run(self, job: dict) -> Result:
        if self.closed:
            raise SandboxError("The sandbox is closed.")
        folder = f"{temporary_root()}/playground-{secrets.token_hex(8)}"
        try:
            if self.process is None:
                self.process = self.start()
                answer(self.process, GRACE)
            process = self.process
            assert process.stdin
            worker.send(process.stdin, {**job, "folder": folder})
            return Result(**answer(process, job["limits"]["seconds"] + GRACE), folder=folder)
        except BaseException as error:  # Ctrl-C too, or this job's answer would go to the next
            last_words = self.stop()
            worker.remove(folder)
            if isinstance(error, OSError | EOFError | ValueError):
                reason = error if isinstance(error, TimeoutError) else last_words or error
                raise SandboxError(f"A sandbox worker ({self.command[0]}) failed: {reason}") from error
            raise

    def start(self) -> subprocess.Popen[bytes]:
        environment = {
            "PATH": ":".join(map(str, [Path(self.command[0]).parent, *self.programs, "/usr/local/bin:/usr/bin:/bin"])),
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "TMPDIR": str(temporary_root()),
            "PYTHONHASHSEED": "0",
            "PYTHONUTF8": "1",
            "PYTHONUNBUFFERED": "1",
            # Thread pools sized for a large machine would pass the limits on their own.
            **dict.fromkeys(["OMP_NUM_THREADS", "RAYON_NUM_THREADS", "MALLOC_ARENA_MAX"], "1"),
            # Some interpreters, as on clusters, cannot start without this.
            **{name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
        }
        # In a session of its own, it survives a signal to our group for long enough to clear up.
        pipe = subprocess.PIPE
        return subprocess.Popen(
            self.command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, cwd="/", start_new_session=True
        )

    def stop(self) -> str:
        """End the process and whatever it left running. Returns why it ended, as far as we know."""
        process, self.process = self.process, None
        if process is None:
            return ""
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()
        for pid, _, _ in linux.members(process.pid, os.getsid):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(os.getpgid(pid), signal.SIGKILL)
        assert process.stderr
        with contextlib.suppress(BrokenPipeError), process:
            errors = process.stderr.read().decode(errors="replace").strip()
        if process.returncode == -signal.SIGKILL:
            return "it was killed"
        return errors.rpartition("\n")[2] or f"it ended with status {process.returncode}"

    def close(self) -> None:
        self.closed = True
        self.stop()


def answer(process: subprocess.Popen[bytes], seconds: float) -> Any:
    assert process.stdout
    poll = select.poll()  # select() fails in a process with over 1,024 open files
    poll.register(process.stdout, select.POLLIN)
    if not poll.poll(min(seconds * 1000, 2**31 - 1)):
        raise TimeoutError("it stopped answering")
    return worker.receive(process.stdout)


@functools.cache
def temporary_root() -> Path:
    try:
        return Path(tempfile.gettempdir()).resolve()
    except OSError as error:
        raise SandboxError(error.strerror) from error
