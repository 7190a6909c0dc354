"""What a wheel holds and declares. `make install-check` installs one for real."""

import ast
import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
BROUGHT_ALONG = {"pydantic_core": "pydantic"}  # which pins it


def files(folder):
    found = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return {file for file in found if not {"__pycache__", "results"} & {*file.parts}}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """The wheel's content. It is built from a copy, where nothing is left over from an earlier build."""
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("unpacked")
    for name in ("playground", "experiments"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(target)
    return target


def test_the_wheel_holds_every_file_of_the_package_and_the_experiments(unpacked):
    expected = files(ROOT / "playground") | {"experiments" / file for file in files(ROOT / "experiments")}
    assert files(unpacked / "playground") == expected
    assert not (unpacked / "playground/experiments/results").exists()
    assert sorted(path.suffix for path in unpacked.iterdir()) == ["", ".dist-info"]
    assert list(unpacked.glob("*.dist-info/licenses/LICENSE"))


def test_a_wheel_finds_its_own_experiments_and_copies_them_out(unpacked, tmp_path):
    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(unpacked)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    code = "from playground import load_config; print(load_config('experiments/examples/corridor.yaml').generator)"
    assert python("-c", code).strip() == f"{unpacked}/playground/experiments/examples/corridor.py:tasks"
    result = json.loads(python("-m", "playground", "experiments", "--out", "experiments", "--json"))
    assert files(tmp_path / "experiments") == files(ROOT / "experiments")
    assert result["files"] == len(files(ROOT / "experiments"))
    assert python("-c", code).strip() == f"{tmp_path}/experiments/examples/corridor.py:tasks"


def test_every_library_that_the_package_imports_is_declared():
    imported = set()
    for file in (ROOT / "playground").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    declared = {canonicalize_name(Requirement(line).name) for line in PROJECT["dependencies"]}
    homes = packages_distributions()
    libraries = {BROUGHT_ALONG.get(name, name) for name in imported - sys.stdlib_module_names - {"playground"}}
    assert "torch" in libraries
    assert {name for name in libraries & homes.keys() if not declared & {*map(canonicalize_name, homes[name])}} == set()


def test_the_citation_describes_this_release_and_cites_what_the_docs_do():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))
    assert [citation[key] for key in ("title", "version", "license")] == [
        PROJECT[key] for key in ("name", "version", "license")
    ]
    sources = (ROOT / "docs/sources.md").read_text(encoding="utf-8")
    assert [work["url"] for work in citation["references"] if f"({work['url']})" not in sources] == []
