"""Ranks with unequal work: slow tools and tests on one of them, long episodes, and a queue that changes hands."""

import json
from itertools import product
from pathlib import Path

import pytest
from forked import on_ranks, run_on_ranks, script
from hypothesis import given
from hypothesis import strategies as st

from playground import run
from playground.parallel.balance import share_out
from playground.runs.folder import RunFolder

from ..runs.outcome import assert_same_run
from ..train.test_asynchrony import SAVING, STALE, back_to


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    out = tmp_path_factory.mktemp("uneven")
    on_ranks(2, script, Path(__file__).with_name("uneven_ranks.py"), out)
    return [json.loads((out / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("layout", ["sharded", "ep", "ep by the clock"])
def test_one_ranks_slow_tools_and_tests_time_nobody_out(two_ranks, layout):
    assert [rank[layout] for rank in two_ranks] == [2, 2]


def test_nor_do_they_as_a_run_starts(two_ranks):
    assert two_ranks[0]["start"] == [] and "judge" not in two_ranks[1]["start"]


def test_ranks_tick_together_only_under_expert_parallelism(two_ranks):
    assert two_ranks[0]["ticks"]["sharded"] < two_ranks[1]["ticks"]["sharded"]
    assert two_ranks[0]["ticks"]["ep"] == two_ranks[1]["ticks"]["ep"]


def test_a_rank_that_has_frozen_still_times_the_other_out(two_ranks):
    assert "Timed out" in two_ranks[0]["frozen"]


def test_sequences_are_shared_by_their_quadratic_cost(two_ranks):
    """By tokens, the long one would get company."""
    assert [sorted(rank["balanced"]) for rank in two_ranks] == [[4000], [1000] * 8]


@given(st.lists(st.integers(1, 100), max_size=7), st.integers(1, 3))
def test_the_busiest_rank_is_within_four_thirds_of_the_best(costs, ranks):
    def busiest(owners):
        return max(sum(c for c, owner in zip(costs, owners, strict=True) if owner == rank) for rank in range(ranks))

    best = min(map(busiest, product(range(ranks), repeat=len(costs))))
    assert busiest(share_out(costs, ranks)) <= 4 / 3 * best


def test_two_ranks_resume_to_the_same_bits_and_one_takes_over_their_queue(tiny, tmp_path):
    config = tiny("warm_start.steps=20", *STALE, *SAVING, "rl.steps=4", "parallel.ep=2")
    run_on_ranks(2, config, tmp_path / "straight")
    straight = RunFolder(tmp_path / "straight")
    run_on_ranks(2, config, back_to(straight, 2, tmp_path / "two"))
    assert_same_run(tmp_path / "two", straight.path)

    run(tiny("warm_start.steps=20", *STALE, *SAVING, "rl.steps=4"), back_to(straight, 2, tmp_path / "one"))
    for name in ("rl-000003", "rl-000004"):
        played = [[e.segments for e in each.read_episodes(name)] for each in (straight, RunFolder(tmp_path / "one"))]
        assert played[0] == played[1]
