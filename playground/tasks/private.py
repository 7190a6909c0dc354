"""The files in a user's folder that an agent, and so its endpoint, must not see: secrets, and answers."""

import gzip
import json
import re
import zlib
from pathlib import Path

from playground.common import limits

SECRET = re.compile(
    r"\.env(rc|[.-](?!example$|sample$|template$).*)?|.*\.(env|pem|key|p12|pfx|jks|keystore|kdbx|tfvars|tfstate)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|\.(netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials|ssh|aws|gnupg|kube)"
    r"|\.?(credentials|secrets?)\.(json|ya?ml|toml|ini|txt)",
    re.IGNORECASE,
)
# A record holds answers if it has all of the first keys, and one of the second.
ANSWERS = (
    ({"id", "prompt"}, {"tests", "solution", "fail_to_pass", "pass_to_pass", "command", "info"}),  # a task
    ({"task_id"}, {"turns", "canonical_solution", "test_list"}),  # an episode, or a benchmark's problem
)
OPENING = re.compile(r"\ufeff?\s*\[?\s*(?=\{\s*\")")


def is_secret(path: str) -> bool:
    return any(map(SECRET.fullmatch, path.split("/")))


def holds_answers(place: Path) -> bool:
    """Whether it is a file of tasks, of episodes or of a benchmark. Its first record tells, whatever its name."""
    if place.is_symlink() or not place.is_file():
        return False
    try:
        if not (opening := OPENING.match(_start_of(place, 1024))):
            return False
        record, _ = json.JSONDecoder().raw_decode(_start_of(place, limits.LINE_MB * limits.MB), opening.end())
    except (ValueError, RecursionError, EOFError, zlib.error, gzip.BadGzipFile):
        return False
    return any(needed <= record.keys() and not telling.isdisjoint(record) for needed, telling in ANSWERS)


def _start_of(place: Path, size: int) -> str:
    with place.open("rb") as file:
        data = (gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file).read(size)
    return data.decode(json.detect_encoding(data), errors="replace")
