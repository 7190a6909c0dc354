"""The `capacity` study's sizes, measure and plot."""

import json
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from playground import load_study
from playground.agent.chat.tokenizer import train_tokenizer
from playground.data.generator import default_text
from playground.parallel.costs import count_parameters
from playground.study.plots import plot_study

ABLATIONS = Path(__file__).parents[2] / "experiments" / "ablations"
TEXT = runpy.run_path(str(ABLATIONS / "bases" / "capacity_text.py"))


@pytest.fixture(scope="module")
def configs():
    return load_study(ABLATIONS / "capacity.yaml").configs


def test_each_dense_model_is_just_as_large_as_the_mixture_in_its_own_sense(configs):
    sizes = {arm: count_parameters(config.model.architecture) for arm, config in configs.items()}
    total, active = sizes["experts_3000"]
    neuron = 3 * configs["experts_3000"].model.hidden
    assert 0 <= sizes["narrow_3000"][1] - active < neuron
    assert 0 <= sizes["wide_3000"][0] - total < neuron


@pytest.mark.parametrize(("known", "share"), [(750, 1.0), (375, 0.5), (0, 0.0)])
def test_recall_is_the_share_of_the_trained_text_that_a_model_knows(configs, monkeypatch, known, share):
    config = configs["experts_750"].model_copy(update={"seed": 7})
    tokenizer = train_tokenizer([], config.model.vocab_size)
    ids = tokenizer.encode(next(iter(default_text(config))), add_special_tokens=False)
    follows = {tuple(ids[at - 4 : at]): ids[at] for at in range(4, known)}

    def reciter(windows):
        guesses = [[follows.get(tuple(row[: at + 1][-4:]), 0) for at in range(len(row))] for row in windows.tolist()]
        return F.one_hot(torch.tensor(guesses))

    scope = TEXT["recalled"].__wrapped__.__globals__
    monkeypatch.setitem(scope, "load_tokenizer", lambda _: tokenizer)
    monkeypatch.setitem(scope, "load_model", lambda _: reciter)
    assert TEXT["recalled"](Path(), config) == pytest.approx(share, abs=0.015)


def test_a_line_has_the_same_colour_in_both_panels():
    results = json.loads((ABLATIONS.parent / "results" / "capacity" / "results.json").read_text())
    by_letters, by_steps = (
        {line.get_label(): line.get_color() for line in axes.lines} for axes in plot_study(results).axes[:2]
    )
    assert len(set(by_letters.values())) == 3
    assert len(by_steps) == 2 and by_steps.items() <= by_letters.items()
