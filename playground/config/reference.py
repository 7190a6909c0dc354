"""Writes docs/config.md from the schema: python -m playground.config.reference > docs/config.md"""

import json
from collections.abc import Iterator

from pydantic import BaseModel

from playground.config.schema import Config, StageConfig

INTRODUCTION = """\
# Config keys

A config is a YAML file. Later layers win: the defaults, the files that it names under `extends`, the file itself, and
then `key=value` overrides such as `rl.steps=10` or `stages=[pretrain]`. The defaults are the toy recipe, with a
warm start of 100 fewer steps. A relative path starts at the config's folder if it exists there, and else at the current
folder. A key that ends in `+` adds to a list, as in `reward.terms+=ideas.py:brevity`. [extending.md](extending.md)
explains plug-ins, and [files.md](files.md) how values are read.

This page is generated: `python -m playground.config.reference > docs/config.md`.
"""


def reference() -> str:
    config = Config()
    sections = {name: value for name, value in config if isinstance(value, BaseModel)}
    lines = [INTRODUCTION, *_table(row for row in _rows(config, "") if row[0].partition(".")[0] not in sections)]
    for name, section in sections.items():
        lines += [f"## {name}\n", *_table(_rows(section, f"{name}."))]
    return "\n".join(lines)


def _rows(section: BaseModel, prefix: str) -> Iterator[tuple[str, str, str]]:
    inherited = {name: field.description for name, field in StageConfig.model_fields.items()}
    for name, field in type(section).model_fields.items():
        if isinstance(value := getattr(section, name), BaseModel):
            yield from _rows(value, f"{prefix}{name}.")
        else:
            meaning = field.description or inherited.get(name) or ""
            yield prefix + name, json.dumps(value).replace('"', ""), " ".join(meaning.split())


def _table(rows: Iterator[tuple[str, str, str]]) -> list[str]:
    body = [f"| `{key}` | `{default}` | {meaning} |" for key, default, meaning in rows]
    return ["| Key | Default | Meaning |", "| --- | --- | --- |", *body, ""]


if __name__ == "__main__":
    print(reference(), end="")
