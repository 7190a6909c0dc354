"""The training recipe behind Cursor's Composer 2.5, as a research playground."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `playground --help` and `playground.tasks` never wait for torch.
_HOMES = {
    "ComposerModule": "module",
    "Config": "config",
    "Episode": "agent.episode",
    "Hint": "agent.hints",
    "InputError": "errors",
    "Outcome": "agent.episode",
    "Task": "tasks",
    "ToolError": "agent.tools",
    "ablate": "study.runner",
    "evaluate_model": "eval_command",
    "launch": "parallel.launch",
    "load_config": "config",
    "load_episodes": "explore.episodes",
    "load_metrics": "explore.metrics",
    "load_model": "runs.models",
    "load_study": "study.loading",
    "load_tasks": "tasks",
    "load_tokenizer": "runs.models",
    "open_player": "policies",
    "plot_cost": "report.cost",
    "plot_runs": "explore.metrics",
    "probe": "explore.play",
    "rollout": "explore.play",
    "run": "recipe",
    "sample": "model.sampler",
    "solve": "solving",
    "tool_call": "agent.chat",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
