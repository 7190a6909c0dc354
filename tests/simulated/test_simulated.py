"""All three stages on a simulated accelerator, on one rank and on two. stages.py has the caps."""

import json
from pathlib import Path

import pytest
from forked import on_ranks, script

SCRIPT = Path(__file__).with_name("stages.py")
PRECISIONS = ["fp32", "bf16"]
PLANTED = {
    "a tensor left on the CPU": {"DeviceFault"},
    "NumPy on the device": {"DeviceFault"},
    "a CPU generator": {"DeviceFault"},
    "a gradient 1% short off the CPU": {"gradient error in fp32"},
    "slow code": {
        *(f"{kind} in a {work}" for kind in ("reads", "uploads") for work in ("decoding tick", "micro-batch")),
        *("reads in a decoding tick's layers", "shapes of a decoding tick", "widths of a micro-batch"),
    },
}


def simulate(ranks, out, cases):
    on_ranks(ranks, script, SCRIPT, out, *cases)
    return [json.loads((out / f"rank-{rank}.json").read_text()) for rank in range(ranks)]


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory):
    return simulate(1, tmp_path_factory.mktemp("one"), [*PRECISIONS, *PLANTED])


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    return simulate(2, tmp_path_factory.mktemp("two"), PRECISIONS)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("layout", ["one_rank", "two_ranks"])
def test_the_stages_give_the_cpus_gradients_and_seldom_wait(layout, precision, request):
    for rank in request.getfixturevalue(layout):
        result = rank[precision]
        assert not result["complaints"], result["details"]
        assert result["steps"] == 5 and result["ticks"] > 10


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_fails_the_run(one_rank, fault):
    assert set(one_rank[0][fault]["complaints"]) == PLANTED[fault]
