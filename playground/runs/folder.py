"""A run folder: where each thing lives, and how it is rolled back to its last checkpoint."""

import json
import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from playground.agent.episode import Episode
from playground.agent.episode_file import EPISODE as EPISODE
from playground.agent.episode_file import save_episodes
from playground.config.schema import STAGES
from playground.errors import InputError
from playground.files import RUN_MARK, json_line, read_text, write_text
from playground.runs.checkpoint import RunState, delete_checkpoint

log = logging.getLogger(__name__)

LOCK = ".lock"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config = self.path / "config.yaml"
        self.tokenizer = self.path / "tokenizer"
        self.metrics = self.path / "metrics.jsonl"
        self.rollouts = self.path / "rollouts"
        self.held_out = self.path / "held_out.jsonl"
        self.summary = self.path / "summary.json"
        self.report = self.path / "report.html"
        self.stop_request = self.path / "STOP"
        self.checkpoints = self.path / "checkpoints"

    @property
    def is_run(self) -> bool:
        return self.checkpoints.is_dir() and self.config.is_file()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one run. Another run's folder can be resumed, but nothing else is written into."""
        try:
            self._refuse_if_occupied()
            self.checkpoints.mkdir(parents=True, exist_ok=True)
            (self.path / RUN_MARK).touch()
            lock = FileLock(self.path / LOCK, timeout=0).acquire()
        except Timeout:
            raise InputError(f"{self.path} is in use by another run. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise InputError(f"{self.path}: cannot write a run here: {error.strerror}. Choose another --out.") from None
        with lock:
            yield

    def _refuse_if_occupied(self) -> None:
        if self.saved():
            return
        if (self.path / RUN_MARK).exists():
            if self.summary.exists():
                raise InputError(f"{self.path} holds a finished run without its checkpoints. Choose another --out.")
            return
        ours = (self.config, self.tokenizer, self.metrics, self.rollouts, self.held_out, self.summary, self.report)
        if taken := [path.name for path in ours if path.exists()]:
            raise InputError(f"{self.path} is not a run folder, but has a {taken[0]}. Choose another --out.")

    def checkpoint(self, stage: str, step: int) -> Path:
        return self.checkpoints / f"{stage}-{step:06d}"

    def saved(self) -> list[Path]:
        """The whole checkpoints, oldest first."""
        found = (path for path in self.checkpoints.glob("*") if _position(path.name))
        return sorted(found, key=lambda path: _position(path.name) or ())

    def prune(self, keep: int) -> None:
        """Keep the newest `keep` checkpoints, and the last of each stage."""
        saved = self.saved()
        last_of_stage = {path.name.partition("-")[0]: path for path in saved}
        for path in saved[:-keep]:
            if path not in last_of_stage.values():
                delete_checkpoint(path)

    def roll_back(self, state: RunState) -> None:
        """Forget what was logged after `state` was saved, because those steps will be taken again."""
        lines = self.metrics.read_text(encoding="utf-8").splitlines(keepends=True) if self.metrics.exists() else []
        if len(lines) < state.metrics_lines:
            log.warning("%s has lost %d of its lines.", self.metrics, state.metrics_lines - len(lines))
            state.metrics_lines = len(lines)
        write_text(self.metrics, "".join(lines[: state.metrics_lines]))
        for outdated in (self.summary, self.report):
            outdated.unlink(missing_ok=True)
        for partial in self.checkpoints.glob(".*.partial"):
            shutil.rmtree(partial)
        for path in self.rollouts.glob("*.jsonl"):
            if (_position(path.stem) or state.position) > state.position:
                path.unlink()

    def add_metrics(self, metrics: dict[str, Any]) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json_line(metrics))

    def sync_metrics(self) -> None:
        """A checkpoint counts the lines before it, so they must reach the disk first."""
        with self.metrics.open("ab") as file:
            os.fsync(file.fileno())

    def read_metrics(self) -> list[dict[str, Any]]:
        """The whole lines: a running or killed job may have written part of one more."""
        return [json.loads(line) for line in read_text(self.metrics, "metrics file").split("\n")[:-1] if line]

    def read_summary(self) -> dict[str, Any]:
        return json.loads(read_text(self.summary, "run summary"))

    def write_episodes(self, name: str, episodes: Sequence[Episode]) -> None:
        save_episodes(episodes, self.rollouts / f"{name}.jsonl")

    def episode_files(self) -> list[str]:
        """The names that `read_episodes` takes, in the order in which they were played."""
        names = (path.stem for path in self.rollouts.glob("[!.]*.jsonl"))
        return sorted(names, key=lambda name: (not name.startswith("before"), name.startswith("after"), name))

    def read_episodes(self, name: str) -> list[Episode]:
        """`name` is a step, such as "rl-000012", or an evaluation, such as "after_rl-greedy"."""
        lines = read_text(self.rollouts / f"{name}.jsonl", "episode file").split("\n")
        return [EPISODE.validate_python(json.loads(line)) for line in lines if line]


def _position(name: str) -> tuple[int, int] | None:
    """Where "warm_start-000200" lies in a run."""
    match = re.fullmatch(rf"({'|'.join(STAGES)})-(\d+)", name)
    return (STAGES.index(match[1]), int(match[2])) if match else None
