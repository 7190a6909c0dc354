import os
import subprocess
import sys
from pathlib import Path

import pytest

from playground import InputError, load_metrics, run
from playground.config import dump_config

pytestmark = pytest.mark.usefixtures("outside_the_checkout")


def test_the_recipe_runs_without_isolation_or_grouped_products(tiny):
    config = tiny("warm_start.steps=30", "agent.max_episode_tokens=64")
    Path("c.yaml").write_text(dump_config(config))
    command = [sys.executable, Path(__file__).with_name("like_a_mac.py"), "run", "c.yaml", "--out", "mac"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert result.returncode == 0, result.stderr
    assert "cannot isolate model-written code" in result.stderr and "Experts will run one by one" in result.stderr

    run(config, "linux")
    mac, linux = load_metrics("mac"), load_metrics("linux")
    assert mac.loss[:5].tolist() == pytest.approx(linux.loss[:5].tolist(), rel=1e-4)
    assert mac["reward/tests"].max() > 0 and Path("mac/report.html").exists()


def test_only_a_toy_model_runs_unisolated_without_consent(tiny, monkeypatch):
    monkeypatch.setattr("playground.sandbox.isolation_problem", lambda: "it is a Mac")
    with pytest.raises(InputError, match="allow_unisolated"):
        run(tiny("model.hidden=4096", "model.dense_width=4096"), "out")
