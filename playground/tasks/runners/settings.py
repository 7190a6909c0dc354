"""Overrules the pytest settings that decide where tests run and which do, and leaves those that say what they mean."""

from __future__ import annotations

import sys
from collections.abc import Generator, Sequence
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

# By the names under which pytest and its plug-ins keep them. One that is not installed takes no notice.
OVERRULED: dict[str, object] = {
    **{"numprocesses": 0, "dist": "no", "distload": False, "tx": [], "looponfail": False},  # out of the guard's sight
    **dict.fromkeys(["collectonly", "setuponly", "setupplan", "usepdb", "trace"], False),  # run nothing, or wait
    **dict.fromkeys(["lf", "stepwise", "stepwise_skip", "stepwise_reset"], False),  # follow an earlier run
    **{"randomly_seed": 0, "random_order_seed": "0"},  # the same files must get the same verdict
}


def installed_plugins() -> list[SimpleNamespace]:
    """The distributions that have plug-ins, as pytest looks at them, but with each plug-in loaded already."""

    def loaded(point: metadata.EntryPoint) -> SimpleNamespace:
        plugin = point.load()
        # Other plug-ins that find xdist by its name open sockets for its workers, which the sandbox forbids.
        name = point.value if point.name == "xdist" else point.name
        return SimpleNamespace(name=name, group=point.group, load=lambda: plugin)

    return [
        SimpleNamespace(entry_points=points, metadata=dist.metadata, version=dist.version, files=[])
        for dist in metadata.distributions()
        if (points := [loaded(point) for point in dist.entry_points if point.group == "pytest11"])
    ]


class Settings:
    """A plug-in for one run of pytest, on `targets` or else on what the settings name.

    Tests whose ids lie within `required` run even if something deselects them. "" stands for all.
    """

    def __init__(self, plugins: list[SimpleNamespace], targets: list[str], required: Sequence[str] = ()) -> None:
        self.targets, self.required = targets, required
        # pytest's own search for plug-ins would be slow, and would include the workspace.
        self.distributions = metadata.distributions
        metadata.distributions = lambda **_: plugins  # type: ignore[assignment]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, args: list[str], parser: pytest.Parser) -> Generator[None, Any, None]:
        metadata.distributions = self.distributions
        yield
        if unknown := [word for word in parser.parse_known_and_unknown_args(args)[1] if word.startswith("-")]:
            print("No installed plug-in takes these options, so they are ignored:", *unknown, file=sys.stderr)
            args[:] = [word for word in args if word not in unknown]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        vars(config.option).update(OVERRULED)
        # The value of an unknown option, such as the 2 of `-n 2`, has been taken for a path.
        named = [word for word in config.args if config.option.pyargs or Path(word.partition("::")[0]).exists()]
        config.args = self.targets or named or config.getini("testpaths") or ["."]
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        collected = list(items)
        yield
        kept = {item.nodeid for item in items}
        within = tuple(node and node + end for node in self.required for end in ("::", "[", "/"))
        items += [item for item in collected if item.nodeid not in kept and f"{item.nodeid}::".startswith(within)]
