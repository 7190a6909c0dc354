"""The measure of the `drafting` study."""

import runpy
from functools import partial
from pathlib import Path

from playground import load_config, run

BASES = Path(__file__).parents[2] / "experiments" / "ablations" / "bases"
tokens_per_pass = runpy.run_path(str(BASES / "drafting_passes.py"))["tokens_per_pass"]


def test_it_measures_the_stage_and_the_drafter_that_it_is_given(tmp_path):
    short = ["warm_start.steps=50", "warm_start.episodes=4", "eval.count=4", "eval.samples=1", "eval.before_rl=false"]
    ruinous = ["rl.steps=1", "rl.groups=2", "rl.lr=1", "rl.warmup=0", "rl.decay=0"]
    config = load_config(
        BASES / "testing.yaml", ["model.draft_layers=1", "sandbox.allow_unisolated=true", *short, *ruinous]
    )
    run(config, tmp_path, report=False)
    measure = partial(tokens_per_pass, tmp_path, config)
    before = measure("warm_start")
    assert before > measure("warm_start", head=False)
    assert before != measure("rl")
