"""What a glance at a study's plot shows. The results are the committed ones."""

import json
import shutil
from pathlib import Path

import pytest

from playground.common.errors import InputError
from playground.study import document, plots
from playground.study.plots import plot_study, redraw

ROOT = Path(__file__).parent.parent.parent


def results_of(name):
    return json.loads((ROOT / document.RESULTS / name / "results.json").read_text())


def texts(artists):
    return [each.get_text() for each in artists]


def test_the_plot_opens_with_the_verdict_and_the_series_of_the_measure_and_ends_with_the_effects():
    results = results_of("notes")  # its file lists the series of success first
    figure = plot_study(results)
    assert " ".join(texts(figure.texts)).startswith(f"{results['study']['question']} Verdict: {results['verdict']}.")
    first, *_, paired = figure.axes
    assert first.lines[0].get_ydata()[-1] == results["arms"]["notes"]["mean"]
    assert first.get_yscale() == "log" and first.dataLim.ymin / 2 < first.get_ylim()[0] < first.dataLim.ymin
    means = [line.get_xdata()[0] for line in paired.lines if line.get_marker() == "D"]
    assert means == [effect["mean"] for effect in results["effects"] if effect["measure"] == results["measure"]]
    assert texts(paired.texts)[0] == f"expected lower: {results['verdict']}"


def test_a_verdict_does_not_speak_for_effects_that_went_another_way():
    results = results_of("behaviours")
    assert "first effect" not in " ".join(texts(plot_study(results).texts))
    results["effects"][1]["verdict"] = "unclear"
    assert "Of all the predicted effects: 2 supported, 1 unclear." in " ".join(texts(plot_study(results).texts))


@pytest.mark.parametrize(("value", "is_share"), [(1.0, True), (1.01, False)])
def test_an_axis_of_shares_stops_at_0_and_1(value, is_share):
    results = results_of("testing")
    point = results["arms"]["seldom"]["beside"]["one_4_after"]
    point |= {"values": [value, 0.0], "interval": [point["mean"] - 2, point["mean"] + 2]}
    low, high = plot_study(results).axes[1].get_ylim()
    assert (low > -0.05, high < 1.05) == (is_share, is_share)


def test_a_curve_names_its_arms_in_the_words_of_the_labels():
    results = results_of("granularity")
    results["study"]["labels"] = {"max_logit": "Logit", "whole": r"$\whole$"}
    figure = plot_study(results)
    _, curve, paired = figure.axes
    assert curve.get_title("left") == "Logit (log scale)"
    assert texts(curve.get_legend().get_texts()) == [r"$\whole$", *list(results["arms"])[1:]]
    assert texts(paired.get_yticklabels())[0] == r"per_head_and_expert − $\whole$"
    figure.draw_without_rendering()  # as mathematics, the label would raise


def test_a_series_whose_runs_all_failed_is_drawn_and_says_so():
    results = results_of("horizon")
    for estimate in (*results["arms"].values(), *results["effects"]):
        estimate |= {"values": [None], "mean": None, "interval": None}
    results["failures"] = [{"arm": arm} for arm in results["arms"]]
    figure = plot_study(results)
    figure.draw_without_rendering()
    assert f"Failed runs: {len(results['arms'])}." in " ".join(texts(figure.texts))


def test_redrawing_takes_only_words_from_the_study_file(tmp_path, monkeypatch):
    results, drawn = results_of("moe"), []
    shutil.copy(ROOT / document.RESULTS / "moe" / "results.json", tmp_path)
    monkeypatch.setattr(plots, "save_plots", lambda results, _: drawn.append(results))
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match="moe.yaml is not here"):
        redraw(tmp_path)
    (file := tmp_path / results["file"]).parent.mkdir(parents=True)
    file.write_text("{question: New, labels: {bias: Bias}, seeds: 7, measure: success, arms: {other: {}}}")
    redraw(tmp_path)
    words = {"question": "New", "claim": None, "labels": {"bias": "Bias"}}
    assert drawn == [results, results | {"study": results["study"] | words}]


@pytest.mark.parametrize(("text", "cause"), [("{", "not valid JSON"), ("[]", "does not hold a study's results")])
def test_redrawing_refuses_another_file(tmp_path, text, cause):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        redraw(tmp_path)
