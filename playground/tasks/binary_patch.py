"""git's binary patches, which carry the files that are not UTF-8 text."""

import base64
import hashlib
import io
import re
import zlib
from collections.abc import Iterator
from string import ascii_lowercase, ascii_uppercase

from playground.common import limits

BINARY_LINE = 52  # bytes, as git has it
LENGTHS = ascii_uppercase + ascii_lowercase  # a line starts with its number of bytes, as one of these
DAMAGED = "its binary data is damaged"


def blob_id(content: bytes | None) -> str:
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
    if not (header := re.fullmatch(r"(literal|delta) ([0-9]{1,18})", lines[0])):
        raise ValueError(DAMAGED)
    size, unpacker = _within_limit(int(header[2])), zlib.decompressobj()
    try:
        packed = b"".join(base64.b85decode(line[1:])[: LENGTHS.index(line[0]) + 1] for line in lines[1:])
        data = unpacker.decompress(packed, size + 1)
    except (ValueError, zlib.error):
        raise ValueError(DAMAGED) from None
    if len(data) != size or not unpacker.eof:
        raise ValueError(DAMAGED)
    if header[1] == "literal":
        return data
    try:
        sizes = io.BytesIO(data)
        old_size, new_size = _read_size(sizes), _within_limit(_read_size(sizes))
        new = apply_delta(old, data, new_size)
    except IndexError:
        raise ValueError(DAMAGED) from None
    if (len(old), len(new)) != (old_size, new_size):
        raise ValueError(DAMAGED)
    return new


def apply_delta(base: bytes, delta: bytes, most: int = limits.UNPACKED_MB * limits.MB) -> bytes:
    """Two sizes, then instructions to copy from `base` or to insert. `man gitformat-pack` has the layout.

    It stops once it has passed `most` bytes. IndexError if `delta` ends within an instruction.
    """
    file, new = io.BytesIO(delta), bytearray()
    _read_size(file), _read_size(file)
    while len(new) <= most and (instruction := file.read(1)):
        if instruction[0] & 0x80:  # its low bits say which bytes of the offset and the length follow
            fields = bytes(file.read(1)[0] if instruction[0] >> bit & 1 else 0 for bit in range(7))
            offset, length = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
            new += base[offset : offset + (length or 0x10000)]
        else:
            new += file.read(instruction[0])
    return bytes(new)


def _read_size(delta: io.BytesIO) -> int:
    size = 0
    for shift in range(0, 64, 7):
        byte = delta.read(1)[0]
        size |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return size


def _within_limit(size: int) -> int:
    if size > limits.PATCH_MB * limits.MB:
        raise ValueError(f"its binary file is larger than the limit of {limits.PATCH_MB} MB")
    return size
