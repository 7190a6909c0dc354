"""Who has filled the disk: a job, which is stopped at its limit, or something else, which is no fault of the job's."""

from __future__ import annotations

import contextlib
import errno
import os

from .changes import walk

ENTRY_BYTES = 4096  # what a name is charged, so that empty files count too
LEAST_BYTES, LEAST_FILES = 16 << 20, 256  # with less free than this, a disk is full


class Usage:
    """Adding up a folder is slow, so it is done only when the whole disk has grown by enough to pass the limit."""

    def __init__(self, folder: str) -> None:
        self.folder, self.above = folder, os.path.dirname(folder)  # noqa: PTH120 (the job may remove its own folder)
        self.at_most, self.on_disk = 0, used_bytes(self.above)

    def exceeds(self, limit: int) -> bool:
        before, self.on_disk = self.on_disk, used_bytes(self.above)
        self.at_most += max(self.on_disk - before, 0)
        if self.at_most > limit:
            self.at_most = sum(size_of(entry) for _, entry in walk(self.folder))
        return self.at_most > limit


def used_bytes(path: str) -> int:
    disk = os.statvfs(path)
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk.f_files - disk.f_ffree) * ENTRY_BYTES


def size_of(entry: os.DirEntry) -> int:
    with contextlib.suppress(OSError):  # the job has just removed it
        return ENTRY_BYTES + 512 * entry.stat(follow_symlinks=False).st_blocks
    return 0


def require_room(path: str) -> None:
    disk = os.statvfs(path)  # a total of 0 means that there is no such limit
    if (disk.f_blocks and disk.f_bavail * disk.f_frsize < LEAST_BYTES) or (
        disk.f_files and disk.f_favail < LEAST_FILES
    ):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
