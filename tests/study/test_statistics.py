import pytest
from scipy import stats

from playground.study.measures import CURVE_POINTS, curves
from playground.study.schema import Effect
from playground.study.statistics import estimate, paired, verdict


def test_pairing_finds_a_small_steady_effect_under_a_large_spread_between_seeds():
    first, second = [0.1, 0.9, 0.5, 0.3, 0.7], [0.12, 0.93, 0.52, 0.34, 0.73]
    differences = paired([(1, second), (-1, first)])
    assert estimate(differences)["interval"] == pytest.approx(stats.ttest_rel(second, first).confidence_interval())
    assert [verdict(differences, side)[0] for side in ("higher", "lower")] == ["supported", "not supported"]
    assert estimate(first)["interval"][1] > estimate(second)["interval"][0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, -1, 3, 0], "unclear"),
        ([1], "unclear"),
        ([1, 1.1, 0.9, 1, None], "unclear"),
        ([0] * 5, "unclear"),
        ([0.1 + 0.2 - 0.3] * 5, "unclear"),
        ([1] * 3, "unclear"),
        ([1] * 5, "supported"),
        ([-1] * 5, "not supported"),
    ],
)
def test_verdicts(values, expected):
    assert verdict(values, "higher")[0] == expected


def test_an_effect_is_a_signed_sum_of_arms_and_their_measures():
    terms = Effect(of="a - b.last.loss-c + d").terms("m")
    assert terms == [(1, "a", "m"), (-1, "b", "last.loss"), (-1, "c", "m"), (1, "d", "m")]


def test_a_curve_is_thinned_and_keeps_its_gaps():
    lines = [{"step": step, "input_tokens": 10, "seconds": 0.5, "loss": step} for step in range(1, 81)]
    lines[-1]["eval/success"] = 1.0
    thinned = curves(lines, ["loss", "eval/success"])
    assert thinned["loss"] == thinned["x.step"] == [2 * point + 1.5 for point in range(CURVE_POINTS)]
    assert (thinned["x.tokens"][-1], thinned["x.seconds"][-1]) == (795, 39.75)
    assert thinned["eval/success"] == [None] * 39 + [1.0]
