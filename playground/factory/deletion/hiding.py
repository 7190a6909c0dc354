"""The two versions of a repository's tests: those that grade a task, and those that its workspace shows."""

import re
from collections.abc import Iterable

from playground.factory.deletion import edit
from playground.factory.deletion.features import Feature
from playground.factory.deletion.graph import Graph
from playground.factory.deletion.pieces import ModulePiece, by_path
from playground.factory.deletion.repository import Repository
from playground.tasks import Files


def hidden_tests(repository: Repository, feature: Feature) -> Files:
    """All of them, guarded where they name the feature."""
    naming, names = _in_tests(feature.dependents, repository), _public_names(feature, repository)
    return repository.tests | {path: edit.guard(repository.files[path], each, names) for path, each in naming.items()}


def visible_tests(repository: Repository, feature: Feature, failing: list[str]) -> Files:
    """The test modules that change when the `failing` tests go, with all that names the feature."""
    graph = repository.graph
    others = [pieces for test in failing if feature.dependents.isdisjoint(pieces := _pieces_of(test, graph))]
    gone = feature.dependents | graph.with_dependents(piece for pieces in others for piece in pieces[-1:])
    gone = graph.with_orphans({piece for piece in gone if repository.is_test(piece.path)})
    return {path: edit.delete(repository.files[path], each) for path, each in _in_tests(gone, repository).items()}


def names_feature(test: str, repository: Repository, feature: Feature) -> bool:
    """Whether a test names the feature: in its code, its class's or its parameters, or as a doctest in its text."""
    path = file_of(test)
    text = test.partition("[")[2] if path.endswith(".py") else str(repository.tests.get(path))
    return not (
        feature.dependents.isdisjoint(_pieces_of(test, repository.graph))
        and _public_names(feature, repository).isdisjoint(re.findall(r"\w+", text))
    )


def file_of(test: str) -> str:
    return test.partition("::")[0]


def _pieces_of(test: str, graph: Graph) -> list[ModulePiece]:
    """The function that a node id names, or its class and then its method, which may be inherited."""
    path, *names = test.partition("[")[0].split("::")
    owners = graph.named(path, "".join(names[:1]))
    for owner in [*owners, *sorted((used for each in owners for used in graph.uses[each]), key=str)]:
        if methods := graph.named(owner.path, f"{owner.name}.{names[-1]}"):
            return owners + methods
    return owners


def _public_names(feature: Feature, repository: Repository) -> set[str]:
    source = [piece for piece in feature.dependents if piece.kind != "method" and repository.is_source(piece.path)]
    return {piece.name.rpartition(".")[2] for piece in source + feature.described if piece.name}


def _in_tests(pieces: Iterable[ModulePiece], repository: Repository) -> dict[str, list[ModulePiece]]:
    return by_path(piece for piece in pieces if repository.is_test(piece.path))
