"""Which pieces of a repository use which, through imports, re-exports and attributes of modules.

It reads the code and never runs it, so it misses what is found by `getattr`. The tests have the last word.
"""

import ast
import contextlib
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator

from playground.factory.deletion.pieces import Chain, ModulePiece, chains, split
from playground.factory.syntax import NOT_PYTHON, bound_name
from playground.tasks import Files
from playground.tasks.workspace import folders_of


class Graph:
    """A module is known by its stem: its path, less `.py` or `/__init__.py`."""

    def __init__(self, sources: Files, tests: Files, roots: list[str]) -> None:
        self.roots, self.sources = roots, set(sources)
        self.pieces: dict[str, list[ModulePiece]] = {}
        for path, content in sorted((sources | tests).items()):
            with contextlib.suppress(*NOT_PYTHON):  # such a file is left as it is
                self.pieces[path] = split(path, content)
        self.stems = {stem for path in self.pieces for stem in (stem_of(path), *folders_of(path))}
        self._bound: dict[tuple[str, str], list[ModulePiece]] = defaultdict(list)
        for piece in self:
            if piece.name and piece.kind != "export":
                self._bound[stem_of(piece.path), piece.name].append(piece)
        self.users: dict[ModulePiece, set[ModulePiece]] = defaultdict(set)
        self.uses = {piece: set(self._uses(piece)) - {piece} for piece in self}
        for piece, used in self.uses.items():
            for each in used:
                self.users[each].add(piece)
        nodes = {piece.node for piece in self if piece.path in sources and piece.kind != "method"}
        self._attributes = {each.attr for node in nodes for each in ast.walk(node) if isinstance(each, ast.Attribute)}

    def __iter__(self) -> Iterator[ModulePiece]:
        return (piece for pieces in self.pieces.values() for piece in pieces)

    def named(self, path: str, name: str) -> list[ModulePiece]:
        return [piece for piece in self._bound.get((stem_of(path), name), []) if piece.path == path]

    def stands_alone(self, piece: ModulePiece) -> bool:
        """Whether it can go without its class. Nobody can tell whose `x.name` is meant, so any mention counts."""
        return piece.kind != "method" or not (piece.is_private or piece.name.partition(".")[2] in self._attributes)

    def with_dependents(self, pieces: Iterable[ModulePiece]) -> set[ModulePiece]:
        """`pieces`, and everything that could not work without them."""
        found, waiting = set(), list(pieces)
        while waiting:
            if (piece := waiting.pop()) not in found:
                found.add(piece)
                waiting += self.users[piece]
                waiting += self.named(piece.path, piece.name) if piece.kind != "export" else []  # overloads, fallbacks
                waiting += [] if self.stands_alone(piece) else self.named(piece.path, piece.name.partition(".")[0])
        return found

    def with_orphans(self, pieces: set[ModulePiece]) -> set[ModulePiece]:
        """`pieces`, and the private helpers and imports that only they use."""
        found = set(pieces)
        while orphans := {
            whole
            for used in {used for piece in found for used in self.uses[piece]} - found
            if _is_internal(used) and (family := self._with_methods(used)) >= self.users[used] - found
            for whole in family
        }:
            found |= orphans
        return found

    def _with_methods(self, piece: ModulePiece) -> set[ModulePiece]:
        inside = f"{piece}."
        return {piece} | {user for user in self.users[piece] if str(user).startswith(inside)}

    def _uses(self, piece: ModulePiece) -> Iterator[ModulePiece]:
        stem = stem_of(piece.path)
        if piece.kind in ("import", "export"):
            yield from self._follow(stem, (piece.name,), set()) if piece.name != "*" else ()
            return
        if piece.kind == "method":
            yield from self.named(piece.path, piece.name.partition(".")[0])
        inner = [node for node in ast.walk(piece.node) if isinstance(node, ast.Import | ast.ImportFrom)]
        local = {bound_name(alias): self._target(piece.path, node, alias) for node in inner for alias in node.names}
        for chain in {*chains(piece.node), *((name,) for name in local)}:
            module, start = local.get(chain[0], (stem, chain[:1]))
            yield from self._follow(module, start + chain[1:], set())

    def _follow(self, stem: str, chain: Chain, seen: set[tuple[str, Chain]]) -> Iterator[ModulePiece]:
        """Each piece on the way from a module to what `chain` means in it."""
        if not chain or stem not in self.stems or (stem, chain) in seen:
            return
        seen.add((stem, chain))
        name, rest = chain[0], chain[1:]
        yield from (bound := self._bound.get((stem, name), []))
        for piece in bound or ([] if name.startswith("_") else self._bound.get((stem, "*"), [])):
            if isinstance(piece.node, ast.Import | ast.ImportFrom):
                alias = next(alias for alias in piece.node.names if bound_name(alias) == piece.name)
                module, start = self._target(piece.path, piece.node, alias)
                yield from self._follow(module, chain if piece.name == "*" else start + rest, seen)
        yield from self._follow(f"{stem}/{name}", rest, seen)

    def _target(self, path: str, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> tuple[str, Chain]:
        """The module that an import names, and the name in it, if any."""
        if isinstance(node, ast.Import):
            return self._locate(path, alias.name if alias.asname else bound_name(alias)), ()
        if node.level:
            parts = path.split("/")[: -node.level] + (node.module or "").split(".")
            return "/".join(filter(None, parts)), (alias.name,)
        return self._locate(path, node.module or ""), (alias.name,)

    def _locate(self, path: str, module: str) -> str:
        folder = posixpath.dirname(path)
        beside = [] if posixpath.join(folder, "__init__.py") in self.pieces else [folder]
        stems = (posixpath.normpath(posixpath.join(root, *module.split("."))) for root in [*beside, *self.roots])
        return next((stem for stem in stems if stem in self.stems), "")


def stem_of(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__")


def _is_internal(piece: ModulePiece) -> bool:
    """Private data stays, since nobody could rebuild a table. So does what a package re-exports."""
    if piece.kind == "import":
        return piece.is_private or isinstance(piece.node, ast.Import) or not piece.path.endswith("__init__.py")
    return piece.kind == "definition" and piece.is_private
