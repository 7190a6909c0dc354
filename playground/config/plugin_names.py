"""How a config names a plug-in, and what each kind of plug-in is called with. Nothing here imports one."""

import ast
import inspect
import math
import re
from functools import partial
from typing import Any, NamedTuple, Self

from pydantic import GetPydanticSchema
from pydantic_core import PydanticCustomError, core_schema

from playground.common.parsing import parsing

SPELLING = re.compile(r"(?:(?P<home>.+?):)??(?P<name>[\w.<>]+)(?P<call>\(.*\))?", re.DOTALL)
YAML_WORDS = {"true": True, "false": False, "null": None}


class Kind(NamedTuple):
    what: str
    arguments: tuple[str, ...]
    returns: str
    offers: tuple[str, ...]
    """What else it gets, by name, if it has a parameter of that name. Every kind is offered `config`."""
    built_in: dict[str, str]
    """Short name -> `module:name`, within this package."""


def _within(module: str, *names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names}


LOSS = Kind("a loss", ("logprobs", "columns"), "Tensor", (), _within("train.losses", "next_token_loss", "policy_loss"))
PARTS = {
    "router": Kind("a router", ("arch",), "nn.Module", ("layer",), {}),
    "attention": Kind("an attention layer", ("arch",), "nn.Module", ("layer",), {}),
    "mlp": Kind("an MLP", ("hidden", "width"), "nn.Module", ("layer",), {}),
}
KINDS = {
    "environment": Kind(
        "an environment",
        ("task",),
        "Environment",
        ("grader", "seed"),
        {
            "coding": "agent.coding:CodingEnvironment",
            "answer": "agent.environments.answer:AnswerEnvironment",
            "harbor": "agent.environments.harbor.environment:HarborEnvironment",
        },
    ),
    "generator": Kind(
        "a task generator", ("seed",), "Task", ("index", "difficulty", "family"), {"toy": "toy.world:generator"}
    ),
    "agent.tools": Kind("a tool", ("environment",), "str", (), _within("agent.shell", "shell")),
    "reward.terms": Kind(
        "a reward term",
        ("episode", "environment"),
        "float",
        (),
        _within("agent.rewards", "outcome", "length", "bad_tool"),
    ),
    "feedback.writers": Kind(
        "a hint writer",
        ("episode",),
        "Iterable[Hint]",
        ("world",),
        _within("agent.hints", "missing_tool", "style", "communication", "every_turn")
        | {"judge": "monitor.judge:Judge"},
    ),
    "rl.engine": Kind(
        "an engine",
        (),
        "Engine",
        ("world",),
        {"builtin": "agent.engines.builtin:BuiltinEngine", "vllm": "agent.engines.vllm.engine:VLLMEngine"},
    ),
    "curriculum.combine": Kind(
        "a way to combine tasks", ("a", "b"), "Task | None", ("grader",), {"deletions": "factory.deletion:combine"}
    ),
    "rl.advantage": Kind(
        "an advantage function", ("rewards",), "list[float]", ("episodes",), {"mean": "objectives:group_advantages"}
    ),
    **{f"{stage}.losses": LOSS for stage in ("pretrain", "warm_start", "rl")},
    "optimizer.algorithm": Kind(
        "an optimizer",
        ("groups",),
        "Optimizer",
        ("lr", "model", "world"),
        _within("parallel.optimizers", "muon", "adamw"),
    ),
    **{f"{section}.parts.{name}": kind for section in ("model", "feedback") for name, kind in PARTS.items()},
    "callbacks": Kind("a callback", (), "Callback", ("folder",), {}),
    "logger": Kind("a logger", (), "Logger", ("folder",), _within("runs.listeners", "tensorboard", "wandb")),
}


class Plugin(str):
    """A built-in's name, `module:name` or `file.py:name`, perhaps with arguments: `ideas.py:brevity(limit=40)`."""

    target: Any = None
    """The object itself, once it has been imported, or if it was passed from Python."""
    sealed = False
    """Whether the name was read from a run folder. Only a built-in can then be loaded."""

    @classmethod
    def of(cls, target: Any) -> Self:
        """Only a plain function or class can be found again by its name. Anything else is said to be in `__main__`."""
        named = target.func if isinstance(target, partial) else target
        named = named if hasattr(named, "__qualname__") else type(named)
        home = named.__module__ if named is target and not inspect.ismethod(target) else "__main__"
        given = target.keywords if isinstance(target, partial) else {}
        shown = [f"{key}={value!r}" for key, value in given.items() if _is_literal(value)]
        plugin = cls(f"{home}:{named.__qualname__}" + (f"({', '.join(shown)})" if shown else ""))
        plugin.target = target
        return plugin

    @property
    def home(self) -> str | None:
        """The module or file. A built-in has none."""
        return self._parts()["home"]

    @property
    def name(self) -> str:
        return self._parts()["name"]

    @property
    def label(self) -> str:
        """What metrics and plots call it."""
        return self.name.rpartition(".")[2].strip("<>")

    @property
    def arguments(self) -> dict[str, Any]:
        """Literals alone, so reading them runs nothing."""
        try:
            with parsing():
                call = ast.parse(f"f{self._parts()['call'] or '()'}", mode="eval").body
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
                return {str(keyword.arg): _literal(keyword.value) for keyword in call.keywords}
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            pass
        raise ValueError("its arguments must be named, and be literals, as in name(limit=40, word='yes')")

    def _parts(self) -> re.Match[str]:
        if match := SPELLING.fullmatch(self):
            return match
        if self.count("(") != self.count(")"):
            raise ValueError("its brackets do not match. In a [list], put quotes around a plug-in that has commas")
        raise ValueError("write module:name or file.py:name")


def plugin_for(key: str) -> GetPydanticSchema:
    """Annotates the field `key`. It takes a name or a Python object, and always stores a name."""
    kind = KINDS[key]

    def validate(value: Any) -> Plugin:
        try:
            if value is None or isinstance(value, int | float | list | tuple | dict):
                raise ValueError("write module:name or file.py:name, and any arguments as name(limit=40)")
            if not isinstance(value, Plugin):
                value = Plugin(value.strip()) if isinstance(value, str) else Plugin.of(value)
            if value.home is None and value.name not in kind.built_in:
                built_in = f"one of {', '.join(kind.built_in)}, or " if kind.built_in else ""
                raise ValueError(f"write {built_in}module:name or file.py:name")
            _ = value.arguments
        except ValueError as error:
            raise PydanticCustomError(
                "plugin", "{why}", {"why": f"{value!r:.80} is not {kind.what}: {error}"}
            ) from None
        return value

    as_text = core_schema.plain_serializer_function_ser_schema(_stored, info_arg=True)
    return GetPydanticSchema(lambda *_: core_schema.no_info_plain_validator_function(validate, serialization=as_text))


def _stored(plugin: Plugin, info: core_schema.SerializationInfo) -> str:
    return str(plugin) if info.mode_is_json() else plugin


def _is_literal(value: Any) -> bool:
    return type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


def _literal(node: ast.expr) -> Any:
    return YAML_WORDS[node.id] if isinstance(node, ast.Name) and node.id in YAML_WORDS else ast.literal_eval(node)
