"""The few Linux calls that Python does not wrap."""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

SET_PDEATHSIG, SET_SECCOMP, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 1, 22, 36, 38
libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    result = getattr(libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def prctl(option: int, value: int, data: bytes | None = None) -> None:
    call("prctl", option, value, data, 0, 0)


def drop_privileges() -> None:
    """Give up root's capabilities, and the means to regain them by running a program."""
    prctl(SET_NO_NEW_PRIVS, 1)
    call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))  # version 3 of the header; every set empty


def members(leader: int, leader_of: Callable[[int], int]) -> Iterator[tuple[int, int, int]]:
    """(pid, threads, resident bytes) of each process in a group or a session. Empty where there is no /proc."""
    with contextlib.suppress(FileNotFoundError):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208 (this is polled)
            with contextlib.suppress(OSError):  # it has just ended
                if leader_of(pid) == leader:
                    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                    yield pid, int(fields[17]), int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
