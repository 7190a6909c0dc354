"""A system-call filter for what Landlock leaves open: the network, other processes, and files' metadata."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from .landlock import SCOPE_ABI, TRUNCATE_ABI
from .linux import SET_SECCOMP, prctl

MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}  # each call below has its numbers in this order
# fmt: off
REFUSED = {
    "socket": (41, 198), "connect": (42, 203), "bind": (49, 200),
    # Nothing leaves the process group, so one signal ends everything.
    "setsid": (112, 157), "setpgid": (109, 154),
    # State that is shared with the user's other processes.
    "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195), "semget": (64, 190), "semop": (65, 193),
    "semctl": (66, 191), "semtimedop": (220, 192), "msgget": (68, 186), "msgsnd": (69, 189), "msgrcv": (70, 188),
    "msgctl": (71, 187), "mq_open": (240, 180), "mq_unlink": (241, 181), "add_key": (248, 217),
    "request_key": (249, 218), "keyctl": (250, 219), "setpriority": (141, 140), "ioprio_set": (251, 30),
    # Parts of the kernel that tests have no use for.
    "unshare": (272, 97), "setns": (308, 268), "ptrace": (101, 117), "bpf": (321, 280), "syslog": (103, 116),
    "perf_event_open": (298, 241), "userfaultfd": (323, 282), "inotify_add_watch": (254, 27), "fallocate": (285, 47),
}
# A filter cannot see paths, so these do nothing anywhere. They report success, or `shutil.copy` would fail.
IGNORED = {
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "chown": (92, None), "fchown": (93, 55),
    "lchown": (94, None), "fchownat": (260, 54), "utime": (132, None), "utimes": (235, None),
    "futimesat": (261, None), "utimensat": (280, 88), "setxattr": (188, 5), "lsetxattr": (189, 6),
    "fsetxattr": (190, 7), "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
}
# The first argument of these is a process.
TUNING = {
    "prlimit64": (302, 261), "sched_setaffinity": (203, 122), "sched_setscheduler": (144, 119),
    "sched_setparam": (142, 118), "sched_setattr": (314, 274),
}
SIGNALLING = {
    "kill": (62, 129), "tkill": (200, 130), "tgkill": (234, 131), "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
}
NUMBERS: dict[str, tuple[int, int | None]] = {
    **REFUSED, **IGNORED, **TUNING, **SIGNALLING, "socketpair": (53, 199), "clone": (56, 220), "fcntl": (72, 25),
    "ioctl": (16, 29), "truncate": (76, 45), "open": (2, None), "openat": (257, 56), "close_range": (436, 436),
}
# fmt: on
# Calls added since Linux 5.0 (io_uring, clone3, openat2, ...) look absent, and libraries fall back on older ones.
FIRST_RECENT_CALL = 424

LOAD, AND, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
ALLOW, FAIL_WITH = 0x7FFF0000, 0x50000
REFUSE, IGNORE, ABSENT = FAIL_WITH | errno.EPERM, FAIL_WITH | 0, FAIL_WITH | errno.ENOSYS


def op(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


def rule(name: str, action: int, argument: int | None = None, equals: int = 0, mask: int = 0xFFFFFFFF) -> bytes:
    """Answer the call `name` with `action`: always, or if `arguments[argument] & mask == equals`."""
    number = NUMBERS[name][list(MACHINES).index(os.uname().machine)]
    if number is None:
        return b""
    if argument is None:
        return op(IF_EQUAL, number, 0, 1) + op(RETURN, action)
    test = op(LOAD, 16 + 8 * argument) + op(AND, mask) + op(IF_EQUAL, equals & mask, 0, 1)
    return op(IF_EQUAL, number, 0, 5) + test + op(RETURN, action) + op(LOAD, 0)


class Seccomp:
    """The first rule that matches a call decides it."""

    def __init__(self, abi: int) -> None:
        self.abi = abi
        rules = [
            op(LOAD, 4) + op(IF_EQUAL, MACHINES[os.uname().machine], 1, 0) + op(RETURN, ABSENT),
            op(LOAD, 0) + rule("close_range", ALLOW),
            op(IF_AT_LEAST, FIRST_RECENT_CALL, 0, 1) + op(RETURN, ABSENT),
            rule("socketpair", REFUSE, 1, equals=2, mask=2),  # asyncio needs a stream pair; datagrams go anywhere
            rule("clone", REFUSE, 0, equals=0x10000000, mask=0x10000000),  # a new user namespace
            rule("utimensat", IGNORE, 1, equals=0),  # on an open file, as by the `touch` command
            rule("utimensat", REFUSE, 2, equals=0),  # `Path.touch` creates a file only if this fails
            *(rule("ioctl", REFUSE, 1, request) for request in (0x40086602, 0x401C5820)),  # chattr
            *(rule(name, REFUSE) for name in REFUSED),
            *(rule(name, IGNORE) for name in IGNORED),
            *(rule(name, ALLOW, 0, equals=0) + rule(name, REFUSE) for name in TUNING),
        ]
        if abi < TRUNCATE_ABI:
            rules += [rule("truncate", REFUSE)]
            for mode in (os.O_RDONLY, os.O_ACCMODE):  # opening to write is already Landlock's business
                for name, flags in (("open", 1), ("openat", 2)):
                    rules += [rule(name, REFUSE, flags, equals=os.O_TRUNC | mode, mask=os.O_TRUNC | os.O_ACCMODE)]
        if abi < SCOPE_ABI:  # the ways to have a file send SIGIO to another process
            rules += [rule("fcntl", REFUSE, 1, command) for command in (8, 15)]
            rules += [rule("ioctl", REFUSE, 1, request) for request in (0x8901, 0x8902)]
        self.program = b"".join(rules)

    def confine(self) -> None:
        program = self.program
        if self.abi < SCOPE_ABI:
            program += b"".join(rule(name, ALLOW, 0, equals=os.getpid()) + rule(name, REFUSE) for name in SIGNALLING)
        buffer = ctypes.create_string_buffer(program + op(RETURN, ALLOW), len(program) + 8)
        prctl(SET_SECCOMP, 2, struct.pack("HP", len(buffer) // 8, ctypes.addressof(buffer)))
