"""What the stored notebooks hold. `make notebooks` executes them."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
pytestmark = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def cells(path, kind):
    return [cell for cell in json.loads(path.read_text(encoding="utf-8"))["cells"] if cell["cell_type"] == kind]


def text(path, kind):
    return "\n".join("".join(cell["source"]) for cell in cells(path, kind))


def test_it_imports_only_public_names(path):
    public = {line.partition("(")[0] for line in (ROOT / "tests/formats/public.txt").read_text().splitlines()}
    imports = re.findall(r"^from (playground\S*) import (\([^)]*|.*)", text(path, "code"), re.MULTILINE)
    imported = {f"{module}.{name}" for module, names in imports for name in re.findall(r"\w+", names)}
    assert imported and imported - public == set()


def test_its_pictures_and_links_exist_and_lead_on_to_the_next(path):
    targets = [target.partition("#")[0] for target in re.findall(r"\]\(([^)]+)\)", text(path, "markdown"))]
    assert [target for target in targets if not (path.parent / target).is_file()] == []
    assert any(target.endswith(".svg") for target in targets)
    assert path == NOTEBOOKS[-1] or targets[-1] == NOTEBOOKS[NOTEBOOKS.index(path) + 1].name


def test_its_outputs_are_of_one_clean_execution_with_the_shipped_toy(path):
    """If this fails, `make notebook-outputs` renews them."""
    code = cells(path, "code")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell["outputs"]]
    assert [each for each in outputs if each["output_type"] == "error" or each.get("name") == "stderr"] == []
    shown = json.dumps([each.get("text") or each["data"] | {"image/png": None} for each in outputs])
    assert not re.findall(r"(?<![\w.])/(?:tmp|home|root|work|Users|var)/|jupyter\.widget", shown)
    commit = json.loads((ROOT / "playground/toy/trained/demo/origin.json").read_text())["commit"]
    assert ("trained_toy(" in text(path, "code")) == (f"at commit {commit:.7}" in shown)
