"""Idle threads give up their core. The oracle is the OpenMP runtime's own report of its settings."""

import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the setting is GNU OpenMP's")
@pytest.mark.parametrize(("chosen", "spins"), [({}, 1000), ({"OMP_WAIT_POLICY": "passive"}, 0)])
def test_idle_threads_spin_only_briefly_unless_the_user_has_chosen(chosen, spins):
    inherited = {name: value for name, value in os.environ.items() if name not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    environment = inherited | chosen | {"OMP_DISPLAY_ENV": "verbose"}
    command = [sys.executable, "-c", "from playground.objectives import entropy"]
    report = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr
    assert f"GOMP_SPINCOUNT = '{spins}'" in report
