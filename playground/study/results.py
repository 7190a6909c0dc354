"""`results.json`: all that the plots and the docs need, without the run folders."""

import json
import platform
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from playground.common.shipped import PACKAGE
from playground.config.loading import flatten
from playground.runs.sizes import SIZES
from playground.study.job import Job, JobState
from playground.study.loading import Study
from playground.study.measures import Curve, mean_of
from playground.study.schema import Effect
from playground.study.statistics import estimate, paired, verdict

FORMAT = 1
CODE = ("playground", "experiments", ":!experiments/results")  # a change here makes the tree dirty
Results = dict[str, Any]


def collect(study: Study, jobs: Sequence[Job], failures: dict[str, str], source: str) -> Results:
    """`failures` has a reason for each job that failed, by its name."""
    design, records = study.design, {str(job): None if str(job) in failures else job.finished() for job in jobs}
    configs = {arm: flatten(config.model_dump(mode="json", exclude={"seed"})) for arm, config in study.configs.items()}
    baseline = next(iter(configs.values()))
    common = {key: value for key, value in baseline.items() if all(c.get(key, ...) == value for c in configs.values())}
    grids = json.loads(json.dumps({arm: cell.values for arm, cell in design.cells.items()}, default=str))
    arms = {}
    for arm, config in configs.items():
        own = {key: value for key, value in config.items() if key not in common}
        arms[arm] = _arm(study, [records[str(job)] for job in jobs if job.arm == arm]) | {"config": own}
        arms[arm] |= {"ranks": study.ranks.get(arm, 1), "grid": grids[arm]}
    differences = [_effect(effect, arms, design.measure) for effect in design.differences]
    effects = [_effect(effect, arms, design.measure) for effect in design.effects] or differences
    failed = [
        {"arm": job.arm, "seed": job.seed, "reason": failures.get(str(job), "Its folder has been changed.")}
        for job in jobs
        if not records[str(job)]
    ]
    found, reason = (effects[0]["verdict"], effects[0]["reason"]) if effects else (None, None)
    reason = reason or "no effect was expected"
    done = [record for record in records.values() if record]
    stages = {r.trained_as.get(stage, key): r.cpu_seconds.get(stage, 0) for r in done for stage, key in r.keys.items()}
    results = {
        "format": FORMAT,
        "name": study.name,
        "measure": design.measure,
        "seeds": design.seeds,
        "verdict": found,
        "reason": reason + (f"; {len(failed)} of the study's {len(jobs)} runs failed" if failed else ""),
        "failures": failed,
        "arms": arms,
        "effects": effects,
        "differences": differences,
        "cpu_seconds": round(sum(stages.values()) + sum(r.measured.cpu_seconds for r in done if r.measured), 1),
        "commit": _git(PACKAGE, "rev-parse", "HEAD") if _is_checkout() else None,
        "dirty": bool(_git(PACKAGE.parent, "status", "--porcelain", *CODE)) if _is_checkout() else None,
        "source_hash": source,
        "machine": {
            "devices": sorted({device for record in done for device in record.devices.values()}),
            "python": platform.python_version(),
            "torch": str(torch.__version__),
        },
        "file": str(study.path.resolve()),
        "overrides": [each if isinstance(each, str) else _as_text(each) for each in study.overrides],
        "study": design.model_dump(mode="json", exclude={"finding", "reading"}, exclude_defaults=True, fallback=str),
        "config": common,
    }
    folder = study.path.resolve().parent
    return _portable(results, Path(_git(folder, "rev-parse", "--show-toplevel") or folder))


def values_of(arms: dict[str, Any], arm: str, measure: str) -> dict[str, Any]:
    """An arm's `values`, `mean` and `interval` for any measure of the study. Only its own is not `beside`."""
    return arms[arm]["beside"].get(measure, arms[arm])


def dumps(results: Results) -> str:
    """Indented, but with each list of numbers on one line."""
    text = json.dumps(results, indent=1, allow_nan=False)
    return re.sub(r'\[\n([^"\[\]{}]*)\]', lambda found: f"[{' '.join(found[1].split())}]", text) + "\n"


def _arm(study: Study, records: list[JobState | None]) -> dict[str, Any]:
    runs = [record.measured if record else None for record in records]
    estimates = {name: estimate([run.values[name] if run else None for run in runs]) for name in study.measures}
    done, measured = [record for record in records if record], [run for run in runs if run]
    costs = {stage: mean_of([r.cpu_seconds.get(stage, 0) for r in done]) for r in done[:1] for stage in r.keys}
    curves = {name: _mean_curve([run.curves[name] for run in measured]) for run in measured[:1] for name in run.curves}
    return estimates.pop(study.design.measure) | {
        "beside": estimates,
        **{name: _rounded(mean_of([run.size.get(name) for run in measured]), 0) for name in SIZES},
        "tokens_trained": _rounded(mean_of([run.tokens_trained for run in measured]), 0),
        "tokens_sampled": _rounded(mean_of([run.tokens_sampled for run in measured]), 0),
        "cpu_seconds": _rounded(mean_of([sum(record.cpu_seconds.values()) for record in done]), 2),
        "cpu_seconds_by_stage": {stage: _rounded(seconds, 2) for stage, seconds in costs.items()},
        "curves": curves,
        "courses": [run.course if run else None for run in runs],
    }


def _mean_curve(curves: list[Curve]) -> Curve:
    means = map(mean_of, zip(*curves, strict=False))
    return [None if mean is None else float(f"{mean:.4g}") for mean in means]


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits or None)


def _effect(effect: Effect, arms: dict[str, Any], measure: str) -> dict[str, Any]:
    terms = effect.terms(measure)
    values = paired([(sign, values_of(arms, arm, name)["values"]) for sign, arm, name in terms])
    found, reason = verdict(values, effect.expect) if effect.expect else (None, None)
    if all(value == 0 for value in values) and _trained_alike([arms[arm] for arm in {arm for _, arm, _ in terms}]):
        found, reason = "identical", "the arms took the very same steps, so nothing that sets them apart has acted"
    measures = ", ".join(dict.fromkeys(name for *_, name in terms))
    return effect.model_dump() | {"measure": measures} | estimate(values) | {"verdict": found, "reason": reason}


def _trained_alike(arms: list[dict[str, Any]]) -> bool:
    """Whether these arms took the same steps on every seed. Arms that merely tie on a measure did not."""
    courses = [arm["courses"] for arm in arms]
    return len(courses) > 1 and None not in courses[0] and all(each == courses[0] for each in courses)


def _as_text(override: Any) -> str:
    ((key, value),) = override.items()
    return f"{key}={json.dumps(value, default=str, separators=(',', ':'))}"


def _is_checkout() -> bool:
    return (PACKAGE.parent / ".git").exists()


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def _portable(value: Any, root: Path) -> Any:
    """Paths become relative to `root`. Of one that lies elsewhere only the last part is kept."""
    if isinstance(value, dict):
        return {key: _portable(each, root) for key, each in value.items()}
    if isinstance(value, list):
        return [_portable(each, root) for each in value]
    if not isinstance(value, str):
        return value
    if root != root.parent:
        value = value.replace(f"{root}/", "")
    return re.sub(r"""(?<![^\s='"(\[])/(?:[^/\s]+/)+""", ".../", value)
