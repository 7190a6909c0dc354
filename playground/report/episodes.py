"""A run's stored episodes, to filter and to look at."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from playground.agent.episode import Episode
from playground.common.errors import InputError
from playground.report.results import Results
from playground.report.views import episode_html, render

SHOWN = 20


@dataclass(repr=False)
class ShownEpisode(Episode):
    """An episode that displays itself in a notebook."""

    source: str = ""
    """The file that it came from, such as "rl-000012" or "after_rl-greedy"."""

    @property
    def step(self) -> int | None:
        """The RL step. A held-out episode has none."""
        return int(self.source.removeprefix("rl-")) if self.source.startswith("rl-") else None

    @property
    def hinted(self) -> bool:
        return any(turn.feedback for turn in self.turns)

    def __repr__(self) -> str:
        return f"<Episode {self.task_id!r}: {len(self.turns)} turns, solved={self.solved}, reward={self.reward:.2f}>"

    def _repr_html_(self) -> str:
        return episode_html(self)


class Episodes(list[ShownEpisode]):
    def where(self, test: Callable[[ShownEpisode], object] = lambda _: True, /, **values: Any) -> "Episodes":
        """Those that pass `test` and whose attributes have these values: `where(solved=False, family="api")`."""
        try:
            return Episodes(e for e in self if all(getattr(e, key) == x for key, x in values.items()) and test(e))
        except AttributeError as error:
            known = ", ".join(name for name in dir(self[0]) if not name.startswith("_"))
            raise InputError(f"{error}. An episode has: {known}.") from error

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Episodes(found) if isinstance(index, slice) else found

    def __repr__(self) -> str:
        return f"<{len(self)} episodes, {sum(episode.solved for episode in self)} solved>"

    def _repr_html_(self) -> str:
        return render("episodes.html.jinja", episodes=self, shown=SHOWN)


def load_episodes(run: str | Path, source: str = "*") -> Episodes:
    """A run's episodes in the order of play. `source` picks files of `rollouts/`: "rl-*", or "after_rl-greedy"."""
    if not isinstance(run, str | Path):
        raise InputError(f"`load_episodes` takes one run folder, not {run!r:.60}.")
    results = Results(run)
    names = results.folder.episode_files(source)
    return Episodes(ShownEpisode(**vars(episode), source=name) for name in names for episode in results.episodes(name))
