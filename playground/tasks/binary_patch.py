"""git's binary patches, which carry the files that are not UTF-8 text."""

import base64
import hashlib
import io
import re
import zlib
from collections.abc import Iterator
from string import ascii_lowercase, ascii_uppercase

from playground import limits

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
    try:
        return data if header[1] == "literal" else _apply_delta(old, io.BytesIO(data))
    except IndexError:  # it ends within an instruction
        raise ValueError(DAMAGED) from None


def _apply_delta(old: bytes, delta: io.BytesIO) -> bytes:
    """Both sizes, then instructions to copy from `old` or to insert. `man gitformat-pack` has the layout."""
    old_size, new_size, new = _read_size(delta), _within_limit(_read_size(delta)), bytearray()
    while len(new) <= new_size and (instruction := delta.read(1)):
        if instruction[0] & 0x80:  # its low bits say which bytes of the offset and the length follow
            fields = bytes(delta.read(1)[0] if instruction[0] >> bit & 1 else 0 for bit in range(7))
            offset, length = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little")
            new += old[offset : offset + (length or 0x10000)]
        else:
            new += delta.read(instruction[0])
    if (len(old), len(new)) != (old_size, new_size):
        raise ValueError(DAMAGED)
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
