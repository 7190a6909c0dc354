"""Tells the task's and the libraries' code from the agent's. A file name proves nothing: `compile` takes any."""

from __future__ import annotations

import gc
from types import CodeType, FunctionType

KNOWN: dict[int, CodeType] = {}  # by identity, the code that an import has really read from its file


def remember(code: CodeType) -> None:
    if id(code) not in KNOWN:
        KNOWN[id(code)] = code
        for inner in code.co_consts:
            if type(inner) is CodeType:
                remember(inner)


def remember_loaded() -> None:
    """Whatever is there before the first job is none of the agent's."""
    for each in gc.get_objects():
        if type(each) is FunctionType:
            remember(each.__code__)


class Origins:
    """`trusted` are the files under `home` that the agent left alone."""

    def __init__(self, home: str, trusted: set[str]) -> None:
        self.home, self.trusted = home, trusted
        self.modules: dict[str, list[CodeType]] = {}  # by file name. Few are ever looked into

    def imported(self, code: CodeType | None) -> CodeType | None:
        if code:
            self.modules.setdefault(code.co_filename, []).append(code)
        return code

    def trusts(self, code: CodeType) -> bool:
        path = code.co_filename
        if not (path in self.trusted or (path.startswith(("/", "<frozen ")) and not path.startswith(self.home))):
            return False
        for module in self.modules.pop(path, ()):
            remember(module)
        return id(code) in KNOWN
