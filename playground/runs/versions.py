"""The format version that a stored JSON file carries."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from playground.common.errors import InputError


class _Versioned(BaseModel):
    format: int


def refuse_newer(file: Path, known: int, what: str) -> None:
    """A file that gives no version passes: it is either old or damaged, and its own reader can tell which."""
    with suppress(OSError, ValidationError):
        if (found := _Versioned.model_validate_json(file.read_bytes()).format) > known:
            raise InputError(
                f"{file}: a newer release wrote this {what}. Its format is {found}, and this release reads up to "
                f"{known}. Upgrade composer-playground."
            )
