"""The config and the architecture as an episode's stamp sees them, so that a stored stamp holds in later releases."""

from typing import Any

from playground.config import Config
from playground.config.yaml_text import flatten
from playground.model.architecture import Architecture

# Keys that came after the first stamps were stored. At its default, such a key is left out, as it was then.
LATER_ARCHITECTURE = ("draft_layers", "parts")
LATER = (
    *(f"model.{name}" for name in LATER_ARCHITECTURE),
    *("compile", "draft", "pretrain.val_every", "warm_start.val_fraction", "agent.truncate_to"),
    *("feedback.teacher", "feedback.parts", "feedback.forward_kl", "feedback.diagnosed_tokens"),
)


def stamped_values(config: Config) -> dict[str, Any]:
    values, defaults = (flatten(each.model_dump(mode="json")) for each in (config, Config()))
    later = tuple(f"{name}." for name in LATER)
    return {key: x for key, x in values.items() if not (f"{key}.".startswith(later) and x == defaults.get(key))}


def architecture_text(architecture: Architecture) -> str:
    chosen = architecture.model_dump(exclude_defaults=True)
    return architecture.model_dump_json(exclude=set(LATER_ARCHITECTURE) - chosen.keys())
