"""A repository's pytest settings, restated as one `pytest.ini` under which its tests run the same anywhere."""

import configparser
import re
import shlex
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

from playground.common.errors import InputError
from playground.tasks import Files
from playground.tasks.workspace import to_bytes

# Where pytest looks, in its order.
PLACES = [
    ("pytest.toml", ["pytest"]),
    (".pytest.toml", ["pytest"]),
    ("pytest.ini", ["pytest"]),
    (".pytest.ini", ["pytest"]),
    ("pyproject.toml", ["tool", "pytest", "ini_options"]),
    ("pyproject.toml", ["tool", "pytest"]),
    ("tox.ini", ["pytest"]),
    ("setup.cfg", ["tool:pytest"]),
]
# These stop early, run tests in other processes, trace them, or insist on plug-ins. None decides what a test means.
UNWANTED_OPTION = re.compile(r"-x|--exitfirst|--maxfail|-n\w*|--numprocesses|--dist|--(no-)?cov(-.*)?|--strict(-.*)?")
UNWANTED_KEYS = {"required_plugins", "strict", "strict_config", "strict_markers"}
MISSING_PLUGIN_WARNINGS = ["ignore::pytest.PytestConfigWarning", "ignore::pytest.PytestUnknownMarkWarning"]


@dataclass(frozen=True)
class Settings:
    options: list[str]
    """`addopts`."""
    roots: list[str]
    """`pythonpath`. It comes before site-packages, so an installed copy cannot stand in for the workspace."""
    others: dict[str, str]

    @classmethod
    def read(cls, files: Files) -> Self:
        found = next((section for path, keys in PLACES if (section := _section(files, path, keys)) is not None), {})
        try:
            options, roots = (_words(found.pop(key, "")) for key in ("addopts", "pythonpath"))
        except ValueError as error:
            raise InputError(f"pytest's addopts or pythonpath cannot be read: {error}. Check its quotes.") from None
        others = {key: _lines(value) for key, value in found.items() if key not in UNWANTED_KEYS}
        if "filterwarnings" in others:
            others["filterwarnings"] = _lines([others["filterwarnings"], *MISSING_PLUGIN_WARNINGS])
        settings = cls(options, list(dict.fromkeys([*roots, *_roots(files)])), others)
        return settings.without([word for word in options if UNWANTED_OPTION.fullmatch(word.partition("=")[0])])

    def without(self, unwanted: Collection[str]) -> Self:
        """Less the `unwanted` options, each with the words that follow it."""
        groups: list[list[str]] = [[]]
        for word in self.options:
            if word.startswith("-") or (groups[-1] and "=" in groups[-1][0]):
                groups.append([])
            groups[-1].append(word)
        kept = [group for group in groups if group and group[0] not in unwanted and " ".join(group) not in unwanted]
        return replace(self, options=[word for group in kept for word in group])

    def without_missing_plugins(self, output: str) -> Self:
        """Less the options that pytest has refused in its `output`."""
        unknown = " ".join(re.findall(r"unrecognized arguments: (.*)", output)).split()
        plugins = re.findall(r'Error importing plugin "(.*?)"', output)
        return self.without([*unknown, *(f"-p{space}{name}" for name in plugins for space in ("", " "))])

    def written_to(self, files: Files) -> Files:
        values = {**self.others, "addopts": shlex.join(self.options), "pythonpath": shlex.join(self.roots)}
        lines = [f"{key} = " + value.strip().replace("\n", "\n    ") for key, value in values.items() if value.strip()]
        kept = {path: content for path, content in files.items() if not re.fullmatch(r"\.?pytest\.(ini|toml)", path)}
        return kept | {"pytest.ini": "\n".join(["[pytest]", *lines, ""])}


def _section(files: Files, path: str, keys: list[str]) -> dict[str, Any] | None:
    if path not in files:
        return None
    text = to_bytes(files[path]).decode("utf-8-sig", errors="replace")
    found: Any
    try:
        if path.endswith(".toml"):
            found = tomllib.loads(text)
        else:
            found = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
            found.read_string(text, path)
    except (tomllib.TOMLDecodeError, configparser.Error) as error:
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split())}. Fix that file.") from None
    for key in keys:
        if key not in found:
            return {} if "pytest" in path else None  # pytest's own files count even when empty
        found = found[key]
    return dict(found)


def _roots(files: Files) -> list[str]:
    """The top, `src`, and each folder such as `lib` that holds a package which code outside it imports."""
    code = {path: to_bytes(content) for path, content in files.items() if path.endswith(".py")}
    roots = {"src"} if any(path.startswith("src/") for path in code) else set()
    for match in filter(None, map(re.compile(r"([^/]+)/(\w+)/__init__\.py").fullmatch, code)):
        folder, name = match.groups()
        taken = {
            f"{folder}/__init__.py",
            *(f"{top}{name}{end}" for top in ("", "src/") for end in (".py", "/__init__.py")),
        }
        imports = re.compile(rb"^\s*(from|import) %b\b" % name.encode(), re.MULTILINE)
        outside = (text for path, text in code.items() if not path.startswith(f"{folder}/"))
        if taken.isdisjoint(code) and any(map(imports.search, outside)):
            roots.add(folder)
    return [*sorted(roots), "."]


def _words(value: str | list[str]) -> list[str]:
    return shlex.split(value) if isinstance(value, str) else value


def _lines(value: object) -> str:
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value)
