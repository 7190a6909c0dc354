"""One arm on one seed: take the stages that are already shared, train and share the rest, then measure."""

import platform
import re
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
from filelock import FileLock
from pydantic import BaseModel, ValidationError

from playground import recipe
from playground.common.errors import InputError
from playground.common.files import write_text
from playground.config import Config
from playground.config.schema import StageName
from playground.runs.fingerprint import content_hash
from playground.runs.folder import RunFolder
from playground.study import measures
from playground.study.keys import digest, stage_keys
from playground.study.store import Store, remove_run

RECORD = "ablate.json"


class Measured(BaseModel):
    key: str
    """Of the measures' definitions, so that a changed one is taken again, without training."""
    values: dict[str, float | None]
    curves: dict[str, measures.Curve]
    tokens_trained: int
    tokens_sampled: int
    cpu_seconds: float
    course: str | None = None
    """A hash of every step's loss and gradient norm. Two runs that share it trained alike."""


class JobState(BaseModel):
    """A job's stages, costs and measures, kept in its run folder. It travels with a shared stage, as the cost does."""

    keys: dict[StageName, str]
    config: str = ""
    """A hash of all of it. A key that no stage reads still belongs in config.yaml, and a measure may read it."""
    cpu_seconds: dict[StageName, float] = {}
    devices: dict[StageName, str] = {}
    measured: Measured | None = None


@dataclass(frozen=True)
class Job:
    arm: str
    seed: int
    folder: Path
    store: Store
    settings: dict[str, Any]
    """The config as plain data, which another process can take."""
    salt: str
    keys: dict[StageName, str]
    measures: dict[str, str]
    """The first is the study's own."""
    columns: list[str]
    measures_key: str

    def __str__(self) -> str:
        return f"{self.arm}, seed {self.seed}"

    @property
    def log(self) -> Path:
        return self.folder.with_suffix(".log")

    def record(self) -> JobState | None:
        try:
            return JobState.model_validate_json((self.folder / RECORD).read_bytes())
        except (OSError, ValidationError):
            return None

    def finished(self) -> JobState | None:
        record = self._current()
        return record if record and record.measured and record.measured.key == self.measures_key else None

    def _current(self) -> JobState | None:
        record = self.record()
        return record if record and (record.keys, record.config) == (self.keys, digest(self.settings)) else None

    def check_folder(self) -> None:
        if self.folder.exists() and not (self.folder / RECORD).exists() and any(self.folder.glob("[!.]*")):
            raise InputError(f"{self.folder} was not written by `ablate`. Move it away, or choose another --out.")

    def do(self) -> None:
        config = Config.model_validate(self.settings | {"seed": self.seed})
        with FileLock(self.folder.with_name(f".{self.folder.name}.lock")):  # a killed study's worker may be saving
            record = self._current()
            if not (record and RunFolder(self.folder).summary.exists()):
                record = self._train(config)
            record.measured = self._measure(config)
            self._write(record)

    def _train(self, config: Config) -> JobState:
        if stage_keys(Config.model_validate(self.settings), [self.seed], self.salt)[self.seed] != self.keys:
            raise InputError("A plug-in or a data file has changed since the study began. Run the study again.")
        run = RunFolder(self.folder)
        with ExitStack() as stack:
            locks = {}
            for stage, key in self.keys.items():  # in order, so that two runs never wait for each other
                locks[stage] = stack.enter_context(self.store.lock(key))
                if self.store.has(key):
                    locks.pop(stage).release()
            record = self._start(config)
            left = [stage for stage in self.keys if not _has_ended(run, config, stage)]
            clock = cpu_seconds()

            def charge() -> None:
                nonlocal clock
                if left:
                    before, clock = clock, cpu_seconds()
                    record.cpu_seconds[left[0]] = record.cpu_seconds.get(left[0], 0) + clock - before
                    record.devices[left[0]] = device_name()
                    self._write(record)

            def share(stage: StageName) -> None:
                if stage in left:
                    charge()
                    left.remove(stage)
                if stage in locks:
                    if run.saved()[-1].name.startswith(stage):  # or this run resumed in a later one
                        self.store.put(self.keys[stage], self.folder)
                    locks.pop(stage).release()

            stack.callback(charge)  # for a stage that is stopped
            recipe.run(config, self.folder, report=False, after_stage=share)
        return record

    def _start(self, config: Config) -> JobState:
        """Leave in the folder the most work that is still valid, be it this run's own or a shared stage."""
        record = self.record()
        if not (record and record.keys == self.keys):
            remove_run(self.folder)
        stored = [stage for stage, key in self.keys.items() if self.store.has(key)]
        if stored and not _has_ended(RunFolder(self.folder), config, stored[-1]):
            self.store.get(self.keys[stored[-1]], self.folder)
        RunFolder(self.folder).summary.unlink(missing_ok=True)  # it would mark the run as done under this config
        record = self.record() or JobState(keys={})
        record.keys, record.config, record.measured = self.keys, digest(self.settings), None
        self._write(record)
        return record

    def _measure(self, config: Config) -> Measured:
        run, started = RunFolder(self.folder), time.process_time()
        summary, lines = run.read_summary(), run.read_metrics()
        last = [line for line in lines if line["stage"] == config.stages[-1]]
        values = {name: measures.take(how, self.folder, config, summary, last) for name, how in self.measures.items()}
        if values[name := next(iter(values))] is None:
            raise InputError(f"The run has no value for {name}. See its summary.json and metrics.jsonl.")
        played = (episode for name in run.episode_files() if name[:3] == "rl-" for episode in run.read_episodes(name))
        return Measured(
            key=self.measures_key,
            values=values,
            curves=measures.curves(last, self.columns) if self.columns else {},
            tokens_trained=sum(line["input_tokens"] for line in lines),
            course=content_hash(f"{line['loss']} {line['grad_norm']}" for line in lines),
            tokens_sampled=sum(episode.sampled_tokens for episode in played),
            cpu_seconds=time.process_time() - started,
        )

    def _write(self, record: JobState) -> None:
        write_text(self.folder / RECORD, record.model_dump_json())


def _has_ended(run: RunFolder, config: Config, stage: StageName) -> bool:
    return run.checkpoint(stage, getattr(config, stage).steps).is_dir()


def cpu_seconds() -> float:
    """Of this process and those below it, such as the sandbox's workers."""
    total, own = 0.0, psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):  # it has just ended
            total += sum(process.cpu_times()[:4])
    return total


def device_name() -> str:
    if torch.cuda.is_initialized():
        return torch.cuda.get_device_name()
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
