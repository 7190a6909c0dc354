"""The training recipe behind Cursor's Composer 2.5, as a research playground."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `playground --help` and `playground.tasks` never wait for torch.
_HOMES = {
    "ComposerModule": "module",
    "Config": "config",
    "InputError": "errors",
    "launch": "parallel.launch",
    "load_config": "config",
    "load_model": "runs.models",
    "load_tokenizer": "runs.models",
    "run": "recipe",
    "sample": "model.sampler",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
