"""A line for each run that ends, with the time left, and a bar where there is a terminal."""

import time
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from playground.common.terminal import printable
from playground.study.job import Job


class Progress:
    def __init__(self, name: str, jobs: Sequence[Job], total: int, workers: int) -> None:
        self.left, self.total, self.started = list(jobs), total, time.monotonic()
        self.untrained = {key for job in jobs for key in job.keys.values() if not job.store.has(key)}
        self.costs: dict[str, list[float]] = defaultdict(list)  # CPU seconds, by stage
        self.console = console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}")
        self.bar = Bar(*columns, console=console, transient=True, refresh_per_second=1, disable=not console.is_terminal)
        self.task = self.bar.add_task("", total=total, completed=total - len(jobs))
        console.print(f"{name}: {len(jobs)} of {total} runs to do, {min(workers, len(jobs))} at a time.")

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def ended(self, job: Job, failure: str | None) -> None:
        self.left.remove(job)
        outcome = f"FAILED. {printable(failure or '')} See {job.log}"
        if not failure and (record := job.finished()) and record.measured:
            outcome = "{} {:.4g}".format(*next(iter(record.measured.values.items())))
            self.costs["measures"].append(record.measured.cpu_seconds)
            for stage, key in job.keys.items():
                if key in self.untrained:
                    self.untrained.remove(key)
                    self.costs[stage].append(record.cpu_seconds.get(stage, 0))
        left = "" if (seconds := self.seconds_left()) is None else f"about {duration(seconds)} left"
        self.bar.update(self.task, advance=1, description=left)
        self.console.print(f"[{self.total - len(self.left)}/{self.total}] {job}: {outcome}" + (left and f" ({left})"))

    def seconds_left(self) -> float | None:
        """The work left, at the pace so far. Runs differ too much to count: the first of a seed trains for them all."""
        stages = {key: stage for job in self.left for stage, key in job.keys.items() if key in self.untrained}
        work = [*stages.values(), *["measures"] * len(self.left)]
        done = sum(map(sum, self.costs.values()))
        if not (done and work and self.costs.keys() >= set(work)):
            return None
        return (time.monotonic() - self.started) * sum(fmean(self.costs[name]) for name in work) / done


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
