"""The studies that ship, their results, and the pages that are generated from them."""

import json
import re
from pathlib import Path

import pytest

from playground import ablate, load_study
from playground.study import document
from playground.study.plots import plot_study
from playground.study.schema import Design

ROOT = Path(__file__).parent.parent.parent
FEWEST_SEEDS = {"smollm2": 3, "migration": 1}
PROSE = {"question", "claim", "planted", "limits", "finding", "reading", "labels"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("experiments/ablations/*.yaml")), ids=lambda path: path.stem)
def test_every_study_loads_and_has_enough_seeds(path):
    assert len(load_study(path).design.seeds) >= FEWEST_SEEDS.get(path.stem, 5)


def test_the_results_are_of_the_studies_as_they_stand():
    for results, design in document.read_all(ROOT):
        ran = Design.model_validate(results["study"])
        assert ran.model_dump(exclude=PROSE) == design.model_dump(exclude=PROSE), results["name"]
        assert (ROOT / document.RESULTS / results["name"] / "plot.png").is_file()


def test_every_study_has_a_finding_with_a_figure_and_no_config_key():
    studies = {results["name"]: design for results, design in document.read_all(ROOT)}
    assert set(studies) == {path.stem for path in ROOT.glob("experiments/ablations/*.yaml")}
    assert set(document.HEADLINES.split()) <= set(studies)
    for name, design in studies.items():
        assert re.search(r"\{\d+}", design.finding or "") and not re.search("[`_]", design.finding), name


def test_the_pages_are_current():
    cure = "Run `python -m playground.study.document`."
    readme = (ROOT / "README.md").read_text()
    assert (ROOT / document.PAGE).read_text() == document.page(ROOT), cure
    assert readme == document.readme(ROOT), cure
    assert document.START in readme or not document.read_all(ROOT)


def test_the_plots_and_pages_come_from_the_results_file_and_the_prose_from_the_study(lab, monkeypatch):
    plot = {
        "curve": "loss",
        "x": ["tokens", "seconds"],
        "against": [["val_loss", "max.loss"]],
        "series": {"x_label": "Rate", "lines": {"muon": {2: "fast", 1: "slow.max.loss"}}},
    }
    keys = {
        "arms": {"slow": {"pretrain.lr": 1e-3}, "fast": {"pretrain.lr": 3e-2}},
        "budget": {"stages": ["pretrain"]},
        "measure": "val_loss",
        "effects": [{"of": "fast - slow", "expect": "lower"}],
    }
    out = lab.path / document.RESULTS / "rates"
    ablate(lab.study(**keys, plot=plot), out)
    results = json.loads((out / "results.json").read_text())
    slow, fast = results["arms"].values()

    series, by_tokens, by_seconds, scatter, _ = plot_study(results).axes
    assert by_tokens.lines[1].get_xydata().T.tolist() == [[32, 64, 96], fast["curves"]["loss"]]
    assert by_seconds.lines[1].get_xdata().tolist() == fast["curves"]["x.seconds"]
    assert scatter.lines[-1].get_xydata().tolist() == [[fast["beside"]["max.loss"]["mean"], fast["mean"]]]
    assert series.lines[-1].get_xydata().tolist() == [[1, slow["beside"]["max.loss"]["mean"]], [2, fast["mean"]]]

    results["effects"][0] |= {"mean": -0.25, "interval": [-0.375, -0.125]}
    (out / "results.json").write_text(json.dumps(results))
    lab.study(**keys, claim="Fast | slow.", finding="The fast rate changes the loss by {0}.", reading="Written later.")
    monkeypatch.setattr(document, "HEADLINES", "rates")
    lab.write("README.md", f"Before\n{document.START}\nold\n{document.END}\nAfter\n")
    assert r"| [rates](#rates) | Fast \| slow. | unclear |" in document.page(lab.path)
    item = "- The fast rate changes the loss by −0.25 (−0.38 to −0.12). ([rates]({}#rates))"
    assert item.format("") in document.page(lab.path) and "**Reading.** Written later." in document.page(lab.path)
    assert document.readme(lab.path).endswith(f"{item.format('docs/results.md')}\n{document.END}\nAfter\n")
