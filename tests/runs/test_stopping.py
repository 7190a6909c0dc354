"""A request to stop gives up rollouts or an evaluation that would never end, and resuming is still exact."""

from concurrent.futures import Future
from pathlib import Path

import pytest
from forked import on_ranks, script

from playground import run
from playground.common.errors import Stopped
from playground.common.interruption import Interrupted
from playground.runs.checkpoint import read_state
from playground.runs.folder import RunFolder
from playground.runs.stopping import interruptible_play

from .outcome import assert_same_run
from .stalls import Stall, prompt_stops, stalling


@pytest.fixture(autouse=True)
def promptly():
    with prompt_stops():
        yield


def names(out):
    return [path.name for path in RunFolder(out).saved()]


@pytest.mark.parametrize("staleness", [0, 1])
def test_each_kind_of_long_work_is_given_up_and_done_again(tmp_path, staleness):
    out = tmp_path / "stopped"
    stall = Stall(out)
    config = stalling(stall, f"rl.staleness={staleness}")
    run(config, tmp_path / "straight", report=False)
    for phase, saved in [
        (("evaluation", 0), []),
        (("step", 1), []),
        (("step", 2), ["rl-000001"]),
        (("evaluation", 3), ["rl-000002"]),
        (("step", 4), ["rl-000003"]),
        (("evaluation", 5), ["rl-000004"]),
    ]:
        with stall.during(phase), pytest.raises(Stopped):
            run(config, out, report=False)
        assert names(out) == saved and not RunFolder(out).stop_request.exists(), phase
    run(config, out, report=False)
    assert_same_run(out, tmp_path / "straight")
    counts = [read_state(RunFolder(each).saved()[-1]).callbacks for each in (out, tmp_path / "straight")]
    assert counts[0] == counts[1]


def test_the_built_in_engine_keeps_every_earlier_batch(make_agent):
    agent, grading, pending = make_agent(), Future(), Future()
    agent.world.interruption.is_wanted = lambda: True
    pending.set_result(grading)
    playing, played, waited = {3: [pending]}, {}, False
    with pytest.raises(Interrupted), interruptible_play(agent, playing, played):
        playing[4] = [Future()]
        waited = not agent.world.any(False)
        grading.set_result("episode")
        agent.world.any(False)
    assert waited and (playing, played) == ({}, {3: ["episode"]})

    with interruptible_play(agent, playing, played):
        played.pop(3)  # the step has taken it, and will change its episodes
        agent.world.any(False)


def test_two_ranks_give_up_together(tmp_path):
    """Only the second rank is stuck, with and without expert parallelism."""
    on_ranks(2, script, Path(__file__).with_name("stalls.py"), tmp_path)
    for layout in ("sharded", "ep"):
        assert_same_run(tmp_path / f"{layout}-stopped", tmp_path / f"{layout}-straight")
