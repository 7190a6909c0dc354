"""Python's parser, for one thread at a time and without its warnings, which are for the code's author.

Threads share the warning filters, so two that overlap can leave every warning off. Before Python 3.11.8 and 3.12.2
they also share the depth of the tree being built, and a parse raises SystemError (python/cpython#106905).
"""

import ast
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

_LOCK = RLock()


@contextmanager
def parsing() -> Iterator[None]:
    """Goes around whatever else reads Python's syntax, such as `compile` and `ast.literal_eval`."""
    with _LOCK, warnings.catch_warnings(action="ignore"):
        yield


def parse_python(source: str | bytes) -> ast.Module:
    with parsing():
        return ast.parse(source)
