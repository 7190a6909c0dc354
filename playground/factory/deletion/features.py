"""What a feature is, and the order in which a repository's features are tried."""

import ast
import itertools
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from playground.factory.deletion.graph import Graph
from playground.factory.deletion.pieces import ModulePiece
from playground.factory.syntax import Definition

STATEMENTS_PER_POINT = 10
MAX_DIFFICULTY = 25  # beyond this, most of a small library depends on what was picked

Coverage = Mapping[ModulePiece, set[str]]  # the tests that run each function, method or class


class Rejected(Exception):
    """Why a feature makes no task. The first argument is the kind of reason, and any other is a detail."""


@dataclass(frozen=True)
class Feature:
    described: list[ModulePiece]
    """The functions, classes and methods that the prompt asks for."""
    dependents: set[ModulePiece]
    """Those, and all that names them: imports, aliases, entries of `__all__`, and tests."""
    deleted: set[ModulePiece]
    """What leaves the source: the dependents in it, and the helpers that only they use."""

    @classmethod
    def around(cls, seeds: Iterable[ModulePiece], graph: Graph) -> Self:
        dependents = graph.with_dependents(seeds)
        source = {piece for piece in dependents if piece.path in graph.sources}
        deleted = graph.with_orphans(source)
        bases = {ast.unparse(base) for piece in source for base in getattr(piece.node, "bases", [])}

        def is_interface(piece: ModulePiece) -> bool:
            is_tested = any(user.path not in graph.sources for user in graph.users[piece])
            return not piece.is_private or is_tested or piece.name in bases

        return cls(list(filter(is_interface, _outermost(deleted))), dependents, deleted)

    @property
    def names(self) -> list[str]:
        """As `path::name`."""
        return [str(piece) for piece in self.described]

    @property
    def title(self) -> str:
        names = list(dict.fromkeys(piece.name for piece in self.described))
        return "+".join(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2}more"])

    @property
    def difficulty(self) -> int:
        """A point for each function or class to write, helpers included, and one more for each ten statements in it."""
        sizes = [sum(isinstance(node, ast.stmt) for node in ast.walk(each.node)) for each in _outermost(self.deleted)]
        return sum(1 + size // STATEMENTS_PER_POINT for size in sizes)

    def tests(self, coverage: Coverage) -> set[str]:
        return {test for piece in self.deleted for test in coverage.get(piece, ())}


def features(graph: Graph, coverage: Coverage, seed: int) -> Iterator[Feature]:
    """Each tested public definition with what depends on it, and then pairs of those that belong together."""
    rng = random.Random(seed)
    seeds = [piece for piece in graph if piece.path in graph.sources and piece in coverage]
    seeds = [piece for piece in seeds if not piece.name.startswith("_") and graph.stands_alone(piece)]
    rng.shuffle(seeds)
    seeds.sort(key=lambda piece: not _is_documented(piece))  # a docstring makes the fairest prompt
    seen: set[frozenset[ModulePiece]] = set()
    for group in itertools.chain(([piece] for piece in seeds), _pairs(seeds, coverage)):
        feature = Feature.around(group, graph)
        if (key := frozenset(feature.described)) not in seen and feature.difficulty <= MAX_DIFFICULTY:
            seen.add(key)
            yield feature


def _pairs(seeds: list[ModulePiece], coverage: Coverage) -> Iterator[list[ModulePiece]]:
    """Those that share most of their tests come first, and then the nearest neighbours in a module."""

    def distance(pair: tuple[ModulePiece, ModulePiece]) -> tuple[float, int]:
        a, b = pair
        return -len(coverage[a] & coverage[b]) / len(coverage[a] | coverage[b]), abs(a.node.lineno - b.node.lineno)

    related = [(a, b) for a, b in itertools.combinations(seeds, 2) if a.path == b.path or coverage[a] & coverage[b]]
    yield from map(list, sorted(related, key=distance))


def _outermost(pieces: set[ModulePiece]) -> list[ModulePiece]:
    """The functions and classes, and the methods whose class stays, in the order of the source."""
    wholes = {(piece.path, piece.name) for piece in pieces if piece.kind == "definition"}
    methods = [p for p in pieces if p.kind == "method" and (p.path, p.name.partition(".")[0]) not in wholes]
    definitions = [piece for piece in pieces if piece.kind == "definition"]
    return sorted(definitions + methods, key=lambda piece: (piece.path, piece.node.lineno))


def _is_documented(piece: ModulePiece) -> bool:
    return isinstance(piece.node, Definition) and bool(ast.get_docstring(piece.node))
