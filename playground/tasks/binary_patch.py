"""git's binary patches, which carry the files that are not UTF-8 text."""

import base64
import hashlib
import re
import zlib
from collections.abc import Iterator
from string import ascii_lowercase, ascii_uppercase

from playground.common import limits

BINARY_LINE = 52  # bytes, as git has it
LENGTHS = ascii_uppercase + ascii_lowercase  # a line starts with its number of bytes, as one of these
DAMAGED = "its binary data is damaged"
NUMBER = rb"([\x80-\xff]{0,30}[\x00-\x7f])"  # seven bits a byte, lowest first. The top bit says that more follow


def blob_id(content: bytes | None) -> str:
    """git's hash of a file, which is all zeros for no file."""
    if content is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


def write_literal(content: bytes) -> Iterator[str]:
    """The whole file: deflated, and in base 85."""
    yield f"literal {len(content)}\n"
    packed = zlib.compress(content)
    for start in range(0, len(packed), BINARY_LINE):
        chunk = packed[start : start + BINARY_LINE]
        yield f"{LENGTHS[len(chunk) - 1]}{base64.b85encode(chunk, pad=True).decode()}\n"
    yield "\n"


def apply_binary(old: bytes, lines: list[str]) -> bytes:
    """The file that a `literal` or a `delta` section makes of `old`. ValueError if it makes none."""
    from dulwich.patch import git_base85_decode

    header = re.fullmatch(r"(literal|delta) ([0-9]{1,18})", lines[0])
    if not header:
        raise ValueError(DAMAGED)
    size, most = int(header[2]), limits.PATCH_MB * limits.MB
    _require_within(size, most)
    unpacker = zlib.decompressobj()
    try:
        data = unpacker.decompress(git_base85_decode("\n".join(lines[1:]).encode()), size + 1)
    except (ValueError, zlib.error):
        raise ValueError(DAMAGED) from None
    if len(data) != size or not unpacker.eof:
        raise ValueError(DAMAGED)
    return data if header[1] == "literal" else apply_delta(old, data, most)


def apply_delta(base: bytes, delta: bytes, most: int = limits.UNPACKED_MB * limits.MB) -> bytes:
    """The file that a git delta makes of `base`. ValueError if it is damaged, or would make more than `most` bytes."""
    from dulwich import errors, pack

    _, size = two_numbers(delta)  # the sizes of the base and of the result
    _require_within(size, most)
    try:
        return b"".join(pack.apply_delta(base, delta))
    except errors.ApplyDeltaError:
        raise ValueError(DAMAGED) from None


def two_numbers(data: bytes, at: int = 0) -> list[int]:
    """The numbers that start a delta or a packed object. dulwich believes any size, so we look first."""
    numbers = re.compile(NUMBER * 2).match(data, at)
    if not numbers:
        raise ValueError(DAMAGED)
    return [sum((byte & 0x7F) << 7 * place for place, byte in enumerate(digits)) for digits in numbers.groups()]


def _require_within(size: int, most: int) -> None:
    if size > most:
        raise ValueError(f"its binary file is larger than the limit of {most // limits.MB} MB")
