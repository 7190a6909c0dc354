"""How outcomes leave the sandbox.

The code under test can write to the report too. So each line is sealed, with a key made for this run and with the
seal of the line before: a line that is added does not count, and one that is removed voids all that follow.
"""

from __future__ import annotations

import re
from _blake2 import blake2b  # hashlib would load OpenSSL, and every fork would pay for it
from collections.abc import Iterator
from json import loads
from json.encoder import encode_basestring_ascii as quote  # `dumps` can be patched
from os import write

from .common import explain
from .guard import Guard

REFUSED = "refused"  # the outcome of a test that passed by means that the guard objects to


class Report:
    def __init__(self, descriptor: int, request: dict, watched: list) -> None:
        self.descriptor, self.key, self.seal = descriptor, request["key"], b""
        self.guard = Guard(request["tests"], request["trusted"], watched) if request["tests"] else None
        self.excused = request["excused"]

    def record(self, test: str, outcome: str, error: BaseException | None = None, objection: str = "") -> None:
        """Written at once, since the process may not live to the end. `objection` is from a forked guard."""
        reason = "" if error is None else explain(error)
        if self.guard and outcome != "missing":
            objection = self.guard.take_objection() or objection
            if objection and outcome == "passed" and test not in self.excused:
                outcome, reason = REFUSED, objection
        line = f"[{quote(test)}, {quote(outcome)}, {quote(reason)}]".encode()
        self.seal = seal(self.key, self.seal, line)
        write(self.descriptor, b"\n%b %b\n" % (self.seal, line))


def read_report(report: bytes, key: bytes) -> Iterator[tuple[str, str, str]]:
    """(test, outcome, reason) for each genuine line. Called outside the sandbox."""
    last = b""
    for claimed, line in (match.groups() for match in re.finditer(rb"\n([0-9a-f]{32}) (.*)", report)):
        if claimed == seal(key, last, line):
            try:
                test, outcome, reason = map(str, loads(line))
            except (ValueError, TypeError, RecursionError):  # from code that has found the key
                return
            yield test, outcome, reason
            last = claimed


def seal(key: bytes, last: bytes, line: bytes) -> bytes:
    return blake2b(last + line, key=key, digest_size=16).hexdigest().encode()
