"""The training recipe behind Cursor's Composer 2.5, as a research playground."""

import os
from importlib import import_module
from typing import Any

from playground import compat

compat.install()

# An idle OpenMP thread spins for milliseconds by default, and on a busy machine it then holds up the thread that it
# waits for. The runtime reads this once, as torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

# Imported on first use, so that `playground --help` and `playground.tasks` never wait for torch.
_HOMES = {
    "Chat": "agent.chat",
    "ComposerModule": "module",
    "Config": "config",
    "EnvironmentLost": "agent.loop",
    "Episode": "agent.episode",
    "Hint": "agent.episode",
    "InputError": "common.errors",
    "Outcome": "agent.episode",
    "Script": "data.script",
    "Step": "data.script",
    "Task": "tasks",
    "ToolError": "agent.tools",
    "ablate": "study.runner",
    "evaluate_model": "evaluation.stored",
    "launch": "parallel.launch",
    "load_config": "config",
    "load_episodes": "report.episodes",
    "load_metrics": "report.metrics",
    "load_model": "runs.models",
    "load_study": "study.loading",
    "load_tasks": "tasks",
    "load_tokenizer": "runs.models",
    "loss_term": "train.terms",
    "open_player": "evaluation.players",
    "plot_cost": "report.cost",
    "plot_runs": "report.metrics",
    "probe": "study.probe",
    "rollout": "study.rollout",
    "rollouts": "study.rollout",
    "run": "recipe",
    "sample": "model.sampler",
    "solve": "evaluation.solve",
    "task_generator": "config.plugins.generators",
    "tool_call": "agent.chat",
    "trained_toy": "toy.trained",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        return compat.old_name(__name__, name)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
