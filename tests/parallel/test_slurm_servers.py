"""How the SLURM script shares a job's GPUs between servers and trainer. Every program that it calls is a stand-in."""

import os
import signal
import subprocess
from contextlib import suppress

import pytest

from playground import load_config

STAND_INS = {
    "scontrol": 'seq --format "node%g" "$SLURM_NNODES"',
    "srun": """
        while [[ $1 != bash ]]; do [[ $1 == --nodelist ]] && nodes=$2; shift; done
        for node in ${nodes//,/ }; do SLURMD_NODENAME=$node SLURM_NODEID=0 "$@" & done
        wait""",
    "playground": 'echo "MODE=1 vllm serve blank"',
    "vllm": '[[ $MODE && ! $DIES ]] && echo "$4:$6 on $CUDA_VISIBLE_DEVICES tp $8" >>servers && exec sleep 600',
    "curl": 'url=${*: -1}; url=${url#http://}; grep --quiet "^${url%/health}" servers',
    "accelerate": 'printf "%s\\n" "$@" >"$SLURMD_NODENAME"',
}


@pytest.fixture
def submit(experiments, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "experiments").symlink_to(experiments)
    for name, code in STAND_INS.items():
        (tmp_path / "bin" / name).write_text(f"#!/usr/bin/env bash\n{code}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    def submit(nodes, **variables):
        slurm = {"SLURM_NNODES": str(nodes), "SLURM_GPUS_ON_NODE": "4", "SLURM_JOB_NODELIST": "all"}
        environment = os.environ | slurm | variables | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
        command = ["bash", "experiments/cluster/run.slurm", "my run/", "config.yaml"]
        with (tmp_path / "log").open("w") as log:
            job = subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=log, start_new_session=True)
        try:
            return job.wait(60), (tmp_path / "log").read_text()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)  # as SLURM does when a job ends

    return submit


@pytest.mark.parametrize(
    ("nodes", "gpus", "tp", "servers", "trainers", "ranks"),
    [
        (1, 2, 1, ["127.0.0.1:8000 on 2 tp 1", "127.0.0.1:8001 on 3 tp 1"], ["node1"], 2),
        (2, 2, 1, ["node1:8000 on 3 tp 1", "node2:8000 on 3 tp 1"], ["node1", "node2"], 6),
        (3, 4, 2, ["node3:8000 on 0,1 tp 2", "node3:8001 on 2,3 tp 2"], ["node1", "node2"], 8),
    ],
)
def test_servers_take_the_last_gpus(submit, tmp_path, nodes, gpus, tp, servers, trainers, ranks):
    status, log = submit(nodes, SERVER_GPUS=str(gpus), SERVER_TP=str(tp), ENGINE_OPTIONS="timeout=5")
    assert status == 0, log
    assert sorted((tmp_path / "servers").read_text().splitlines()) == servers
    assert sorted(path.name for path in tmp_path.glob("node*")) == trainers
    *arguments, engine, _, _ = (tmp_path / "node1").read_text().splitlines()
    assert arguments[arguments.index("--num_processes") + 1] == str(ranks)
    options = load_config(None, [engine]).rl.engine.arguments
    assert options["url"].split() == [f"http://{server.split()[0]}" for server in servers] and options["timeout"] == 5
    assert options["folder"].startswith(str(tmp_path / "my run.servers-")) and not list(tmp_path.glob("*.servers-*"))


@pytest.mark.parametrize(
    ("nodes", "variables", "problem"),
    [
        (1, {"SERVER_GPUS": "4"}, "must leave GPUs to train"),
        (2, {"SERVER_GPUS": "3"}, "the same share of each node"),
        (1, {"SERVER_GPUS": "3", "SERVER_TP": "2"}, "SERVER_TP=2 must divide"),
        (1, {"SERVER_GPUS": "1", "VLLM": "/no/vllm"}, "/no/vllm was not found"),
        (1, {"SERVER_GPUS": "1", "DIES": "1"}, "http://127.0.0.1:8000 did not start"),
    ],
)
def test_a_job_that_cannot_serve_says_why_and_trains_nothing(submit, tmp_path, nodes, variables, problem):
    status, log = submit(nodes, **variables)
    assert status != 0 and problem in log and not list(tmp_path.glob("node*"))
