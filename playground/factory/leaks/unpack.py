"""Opens archives, compressed files and git objects, knowing each by its first bytes."""

import bz2
import contextlib
import hashlib
import io
import itertools
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from playground.common import limits
from playground.tasks.binary_patch import apply_delta, two_numbers

MAX_DEPTH, MAX_BYTES = limits.UNPACKED_DEPTH, limits.UNPACKED_MB * limits.MB
DAMAGE = (OSError, EOFError, ValueError, LookupError, RuntimeError, AssertionError)  # the last is dulwich's
FORMAT_ERRORS = (zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
PACK = b"PACK\0\0\0\2"


def unpack(data: bytes) -> Iterator[tuple[str, bytes]]:
    """`data` itself and then everything inside it, each with the name of the outermost wrapping."""
    room = MAX_BYTES

    def walk(data: bytes, wrapping: str, depth: int) -> Iterator[tuple[str, bytes]]:
        nonlocal room
        room -= len(data)
        yield wrapping, data
        for kind, (start, members) in FORMATS.items():
            if depth < MAX_DEPTH and start.match(data):
                with contextlib.suppress(*DAMAGE, *FORMAT_ERRORS):  # whatever came before the damage still counts
                    for member in itertools.takewhile(lambda _: room > 0, members(data)):
                        yield from walk(member, wrapping or kind, depth + 1)

    return walk(data, "", 0)


def zip_members(data: bytes) -> Iterator[bytes]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            with archive.open(member) as file:
                yield file.read(MAX_BYTES)


def tar_members(data: bytes) -> Iterator[bytes]:
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield file.read(MAX_BYTES)


def stream(decompressor: Callable[[], Any]) -> Callable[[bytes], Iterator[bytes]]:
    return lambda data: iter([decompressor().decompress(data, MAX_BYTES)])


def pack_members(data: bytes) -> Iterator[bytes]:
    """The objects of a git pack. A delta whose base is given by hash is rare on disk, and is searched as it is."""
    from dulwich.pack import unpack_object_at

    data += b"\0"  # dulwich needs a byte after each object, which a pack that is cut short may lack
    at = data.index(PACK) + 12  # the header ends in the number of objects
    objects: dict[int, bytes] = {}
    for _ in range(int.from_bytes(data[at - 4 : at])):
        if two_numbers(data, at)[0] >> 3 > MAX_BYTES:  # three of its bits are the kind, and the rest the size
            return
        entry, end = unpack_object_at(data, at, hashlib.sha1)
        content = b"".join(entry.decomp_chunks)
        if isinstance(entry.delta_base, int):
            content = apply_delta(objects[at - entry.delta_base], content)
        objects[at], at = content, end
        yield content


FORMATS: dict[str, tuple[re.Pattern[bytes], Callable[[bytes], Iterator[bytes]]]] = {
    "a zip archive": (re.compile(rb"(#!.*\n)?PK\x03\x04"), zip_members),
    "a tar archive": (re.compile(rb"(?s).{257}ustar"), tar_members),
    "a gzip file": (re.compile(rb"\x1f\x8b"), stream(lambda: zlib.decompressobj(wbits=31))),
    "a bzip2 file": (re.compile(rb"BZh"), stream(bz2.BZ2Decompressor)),
    "an xz file": (re.compile(rb"\xfd7zXZ"), stream(lzma.LZMADecompressor)),
    "a git object or other zlib stream": (re.compile(rb"\x78[\x01\x5e\x9c\xda]"), stream(zlib.decompressobj)),
    "a git pack": (re.compile(rb"(?s)(# v\d git bundle.*?)?" + re.escape(PACK)), pack_members),
}
