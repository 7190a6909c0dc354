"""pass@k, its intervals, costs and their plot."""

import json
from itertools import combinations
from math import comb
from statistics import fmean

import numpy as np
import pytest
from scipy.stats import binomtest

from playground import InputError, evaluate_model, plot_cost
from playground.evaluation.estimates import interval_over_tasks, pass_at_k
from playground.runs.episodes import read_episodes
from playground.tasks import save_tasks

FIX = [("edit", {"path": "calc.py", "old": "return x", "new": "return x + 1"})]


@pytest.mark.parametrize(("n", "k"), [(1, 1), (5, 2), (6, 6), (8, 3)])
def test_pass_at_k_is_the_share_of_subsets_and_is_unbiased(n, k):
    for c in range(n + 1):
        assert pass_at_k(n, c, k) == pytest.approx(fmean(min(chosen) < c for chosen in combinations(range(n), k)))
    expected = sum(comb(n, c) * 0.3**c * 0.7 ** (n - c) * pass_at_k(n, c, k) for c in range(n + 1))
    assert expected == pytest.approx(1 - 0.7**k)
    assert pass_at_k(5000, 1, 2500) == 0.5


@pytest.mark.parametrize(("solved", "tasks"), [(0, 7), (1, 1), (3, 10), (61, 100), (9, 9)])
def test_one_sample_of_each_task_gives_wilsons_interval(solved, tasks):
    expected = binomtest(solved, tasks).proportion_ci(method="wilson")
    assert interval_over_tasks([1] * solved + [0] * (tasks - solved)) == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize(("a", "b"), [(0.2, 0.2), (0.3, 3), (5, 5)])
@pytest.mark.parametrize(("tasks", "k"), [(10, 1), (10, 4), (100, 1), (100, 4)])
def test_intervals_cover_the_truth(a, b, tasks, k):
    """Tasks' pass rates follow Beta(a, b), and each has 8 samples."""
    rng, truth = np.random.default_rng(0), 1 - np.prod([(b + i) / (a + b + i) for i in range(k)])
    estimates = np.array([pass_at_k(8, c, k) for c in range(9)])[rng.binomial(8, rng.beta(a, b, (1000, tasks)))]
    coverage = fmean(low <= truth <= high for low, high in map(interval_over_tasks, estimates.tolist()))
    assert 0.93 <= coverage <= (0.99 if tasks == 100 else 1)


@pytest.mark.parametrize(
    ("tasks", "n", "usual", "rare", "share"),
    [(20, 20, 0.02, 1, 0.1), (30, 50, 0.1, 1, 0.07), (50, 50, 0.02, 1, 0.02), (30, 50, 0.9, 0, 0.1)],
)
def test_intervals_cover_the_truth_when_a_few_tasks_are_unlike_the_rest(tasks, n, usual, rare, share):
    rng, truth = np.random.default_rng(0), share * rare + (1 - share) * usual
    estimates = rng.binomial(n, np.where(rng.random((1000, tasks)) < share, rare, usual)) / n
    assert fmean(low <= truth <= high for low, high in map(interval_over_tasks, estimates.tolist())) >= 0.93


@pytest.fixture
def three_tasks(task, tmp_path):
    names = {"always": "easy", "once": "hard", "broken": "hard"}
    tasks = [task.model_copy(update={"id": name, "prompt": name, "family": family}) for name, family in names.items()]
    save_tasks(tasks, tmp_path / "tasks.jsonl")
    return tmp_path / "tasks.jsonl"


def test_an_endpoints_scores(playground, mock, three_tasks, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-0123456789")
    lucky, billed = [FIX], []

    def answer(request):
        prompt, *later = (message["content"] for message in request["messages"])
        if prompt == "broken":
            return 500, {"error": {"message": f"{key} is on fire"}}, {}
        billed.extend([mock.count(request)] if request["temperature"] else [])
        return f"Done, {key}." if later else FIX if prompt == "always" else lucky.pop() if lucky else "No."

    mock.answer = answer
    keys = ["eval.samples=4", "eval.input_price=3", "eval.output_price=15", "remote.retries=0", "remote.concurrency=1"]
    file = tmp_path / "new" / "episodes.jsonl"
    arguments = ["eval", "big", "--url", mock.url, "--tasks", three_tasks, *keys, "--episodes", file]
    status, out, err = playground(*arguments, "--json")
    scores = json.loads(out)
    assert (status, scores["tasks"], scores["endpoint_errors"]) == (0, 2, 5) and "broke off 5 of the 15" in err
    assert (scores["success"], scores["success_greedy"], scores["turns_per_task"]) == (5 / 8, 0.5, 13 / 8)
    assert [rate["value"] for rate in scores["families"]["hard"]["pass_at_k"].values()] == [0.25, 0.5, 0.75, 1]
    assert scores["pass_at_k"]["2"]["value"] == 0.75
    assert scores["cost_per_task"] == pytest.approx((3 * sum(billed) + 15 * 10 * len(billed)) / 8e6)
    assert len(read_episodes(file)) == 15 and key not in out + err + file.read_text()
    assert "pass@4 (95%)" in playground(*arguments, "eval.greedy=false")[1]


def test_more_samples_keep_the_first_and_count_the_same_tasks(untrained, tmp_path):
    files = {samples: tmp_path / f"{samples}.jsonl" for samples in (1, 3)}
    one, three = (
        evaluate_model(untrained, [f"eval.samples={n}", "eval.greedy=false"], episodes=files[n]) for n in files
    )
    first, more = ([episode.segments[0].tokens for episode in read_episodes(file)] for file in files.values())
    assert more[:4] == first != more[4:8] and one["tasks"] == three["tasks"] == 4
    assert (one["success_greedy"], one["cost_per_task"], list(three["pass_at_k"])) == (None, None, ["1", "2", "3"])
    episodes = read_episodes(files[1])
    assert one["input_tokens_per_task"] == fmean(sum(len(e.context(turn)) for turn in e.turns) for e in episodes)


def test_bad_evaluations_are_refused_before_any_request(playground, mock, three_tasks):
    for arguments, told in [(["eval.input_price=1"], "both"), (["--episodes", three_tasks], "of its own")]:
        status, _, err = playground("eval", "big", "--url", mock.url, "--tasks", three_tasks, *arguments)
        assert status == 2 and told in err and not mock.requests


def result(success, cost):
    return {"success": success, "tasks": 50, "tokens_per_task": 100 * success, "cost_per_task": cost}


def test_the_plot_of_success_against_cost():
    models = {"dear": result(0.9, 2.0), "$cheap^$": result(0.4, 0.01), "beaten": result(0.3, 0.5)}
    (axes,) = plot_cost(models).axes
    points = [tuple(line.get_xydata()[0]) for line in axes.lines if line.get_marker() == "o"]
    assert points == [(0.01, 0.4), (0.5, 0.3), (2.0, 0.9)] and axes.get_xscale() == "log"
    assert axes.figure.bbox.contains(*axes.get_legend().get_window_extent().max)
    assert axes.lines[-1].get_xydata().tolist() == [[0.01, 0.4], [2.0, 0.9]]
    assert axes.lines[0].get_ydata() == pytest.approx(binomtest(20, 50).proportion_ci(method="wilson"), abs=1e-6)
    assert plot_cost(models | {"free": result(0, 0)}).axes[0].get_xscale() == "linear"
    assert "Tokens" in plot_cost({"unpriced": result(0.5, None)}).axes[0].get_xlabel()
    with pytest.raises(InputError, match="unpriced has no cost"):
        plot_cost(models | {"unpriced": result(0.5, None)})


def test_compare(playground, tmp_path):
    for name, text in {"a": json.dumps(result(0.5, 1)), "$b^$": json.dumps(result(1, 3)), "bad": "[oops"}.items():
        (tmp_path / f"{name}.json").write_text(text)
    out = tmp_path / "plots" / "cost.png"
    status, shown, _ = playground("compare", tmp_path / "a.json", tmp_path / "$b^$.json", "--out", out)
    assert status == 0 and out.read_bytes().startswith(b"\x89PNG") and "cost_per_task" in shown
    assert "bad.json: it holds no scores" in playground("compare", tmp_path / "bad.json", "--out", out)[2]
