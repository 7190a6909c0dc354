"""Whole runs under accelerate, on CPU ranks of this machine."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from playground import InputError, launch, load_config, load_model, run
from playground.parallel import World
from playground.parallel.launch import accelerate_command, free_port
from playground.runs.folder import RunFolder

from ..runs.outcome import assert_all_end

SHORT = ["warm_start.steps=4", "rl.steps=2", "eval.count=6", "eval.every=0", "agent.max_episode_tokens=12"]
SHORT += ["checkpoint.every=2", "checkpoint.keep=9", "model.hidden=32"]
ENDLESS = [
    "stages=[pretrain]",
    "pretrain.steps=100000",
    "checkpoint.every=0",
    "parallel.dense_shard=2",
    "parallel.ep=2",
]


@pytest.fixture(scope="module")
def smoke(experiments):
    return experiments / "smoke.yaml"


@pytest.fixture(scope="module")
def eight_ranks(smoke, tmp_path_factory):
    out = tmp_path_factory.mktemp("eight")
    arguments = ["-m", "playground", "run", smoke, *SHORT, "parallel.cp=2", "parallel.ep=8", "--out", out]
    result = subprocess.run(accelerate_command(8, arguments), capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Report:") == 1
    return RunFolder(out)


def assert_alike(folder, expected, ranks):
    assert folder.read_summary()["world_size"] == ranks
    lines, expected_lines = folder.read_metrics(), expected.read_metrics()
    assert [(line["stage"], line["step"]) for line in lines] == [
        (line["stage"], line["step"]) for line in expected_lines
    ]
    for line, other in zip(lines, expected_lines, strict=True):
        if line["stage"] != "rl":  # where rounding can change what is sampled
            assert (line["loss"], line["grad_norm"]) == pytest.approx((other["loss"], other["grad_norm"]), rel=1e-3)
    assert folder.read_summary()["pretrain"]["val_loss"] == pytest.approx(
        expected.read_summary()["pretrain"]["val_loss"], rel=1e-3
    )
    for name in ("rl-000002", "after_rl-greedy"):
        assert [e.task_id for e in folder.read_episodes(name)] == [e.task_id for e in expected.read_episodes(name)]


def test_eight_ranks_run_the_same_experiment_as_one(eight_ranks, smoke, tmp_path):
    run(load_config(smoke, SHORT), tmp_path)
    assert_alike(eight_ranks, RunFolder(tmp_path), ranks=8)
    assert all(line["tokens_per_second"] > 0 and line["memory_gib"] > 0 for line in eight_ranks.read_metrics())


def test_a_checkpoint_of_eight_ranks_resumes_on_one(eight_ranks, smoke, tmp_path):
    folder = RunFolder(shutil.copytree(eight_ranks.path, tmp_path / "run"))
    for checkpoint in folder.saved()[5:]:
        shutil.rmtree(checkpoint)
    assert folder.saved()[-1].name == "warm_start-000002"  # its next two losses need the weights and the optimizer
    run(load_config(smoke, SHORT), folder.path)
    assert_alike(folder, eight_ranks, ranks=1)


def test_it_resumes_on_two_machines(eight_ranks, smoke, tmp_path, experiments):
    folder = RunFolder(shutil.copytree(eight_ranks.path, tmp_path / "run"))
    for checkpoint in folder.saved()[3:]:  # that leaves step 6 of pretraining's 8
        shutil.rmtree(checkpoint)
    launcher = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        f"--config_file={experiments}/accelerate/nodes.yaml",
    ]
    launcher += [
        "--num_machines=2",
        "--num_processes=2",
        "--main_process_ip=127.0.0.1",
        f"--main_process_port={free_port()}",
    ]
    arguments = ["-m", "playground", "run", smoke, *SHORT, "parallel.dense_shard=2", "parallel.expert_shard=2"]
    machines = [
        subprocess.Popen([*launcher, f"--machine_rank={rank}", *arguments, "--out", folder.path]) for rank in (0, 1)
    ]
    assert [machine.wait(600) for machine in machines] == [0, 0]
    assert_alike(folder, eight_ranks, ranks=2)


def test_a_lost_shard_file_is_noticed(eight_ranks, tmp_path):
    folder = RunFolder(shutil.copytree(eight_ranks.path, tmp_path / "run"))
    sorted(folder.saved()[-1].glob("*.safetensors"))[3].unlink()
    with pytest.raises(InputError, match="damaged"):
        load_model(folder.path)


class Job:
    """A run that never finishes by itself. Entering waits until it has taken a few more steps."""

    def __init__(self, command, folder, **options):
        self.folder, self.log = folder, folder.path.with_name("log.txt")
        self.goal = self.steps() + 3
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **options)

    def steps(self):
        return len(self.folder.read_metrics()) if self.folder.metrics.exists() else 0

    def ranks(self):
        return [p for p in psutil.Process(self.process.pid).children() if "playground" in p.cmdline()]

    def __enter__(self):
        while self.steps() < self.goal:
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.05)
        self.family = psutil.Process(self.process.pid).children(recursive=True)
        return self

    def __exit__(self, *_):
        self.process.kill()
        assert_all_end(self.family)


def test_a_job_survives_sigterm_a_dead_rank_and_preemption(smoke, tmp_path, experiments):
    folder = RunFolder(tmp_path / "run")

    def command():
        return accelerate_command(2, ["-m", "playground", "run", smoke, *ENDLESS, "--out", folder.path])

    with Job(command(), folder) as job:
        job.process.terminate()
        job.process.wait(60)
    assert folder.saved() == [folder.checkpoint("pretrain", job.steps())]
    assert "and saved" in job.log.read_text()

    with Job(command(), folder) as job:
        survivor, victim = job.ranks()
        job.process.send_signal(signal.SIGSTOP)  # or the launcher may end the survivor before it has said why
        victim.kill()
        assert_all_end([survivor])
        job.process.send_signal(signal.SIGCONT)
        assert job.process.wait(60) != 0
    assert "another rank has died" in job.log.read_text()

    # Stand-ins for SLURM's two commands, on one node of two ranks.
    (fakes := tmp_path / "bin").mkdir()
    (fakes / "srun").write_text('#!/bin/sh\nshift\nSLURM_NODEID=0 exec "$@"\n')
    (fakes / "scontrol").write_text(f'#!/bin/sh\necho "$@" >> "{tmp_path}/scontrol.txt"\necho 127.0.0.1\n')
    for fake in fakes.iterdir():
        fake.chmod(0o755)
    slurm = {"SLURM_NNODES": "1", "SLURM_GPUS_ON_NODE": "2", "SLURM_JOB_NODELIST": "node", "SLURM_JOB_ID": "7"}
    path = os.pathsep.join([str(fakes), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | slurm | {"PATH": path, "PORT": str(free_port())}
    script = ["bash", "experiments/cluster/run.slurm", folder.path, smoke, *ENDLESS]
    with Job(script, folder, env=environment, cwd=experiments.parent) as job:
        job.process.send_signal(signal.SIGUSR1)
        job.process.wait(60)
    assert (tmp_path / "scontrol.txt").read_text().endswith("requeue 7\n")
    assert folder.saved()[-1] == folder.checkpoint("pretrain", job.steps())
    assert [line["step"] for line in folder.read_metrics()] == list(range(1, job.steps() + 1))


def test_ranks_save_on_ctrl_c_pass_over_damage_and_end_with_their_launcher(smoke, tmp_path):
    folder = RunFolder(tmp_path / "run")

    def command():
        arguments = ["-m", "playground", "run", smoke, *ENDLESS, "checkpoint.every=2", "--out", folder.path]
        return accelerate_command(2, arguments)

    with Job(command(), folder) as job:
        job.process.send_signal(signal.SIGINT)
        job.process.wait(60)
    *_, sound, last = folder.saved()
    assert last == folder.checkpoint("pretrain", job.steps())

    shard = max(last.glob("*.safetensors"))  # which the second rank verifies
    shard.write_bytes(shard.read_bytes()[:-4] + b"oops")
    with Job(command(), folder) as job:  # leaving this kills the launcher alone
        assert len(job.ranks()) == 2
    assert f"Resuming from {sound}" in job.log.read_text()
    assert [line["step"] for line in folder.read_metrics()] == list(range(1, job.steps() + 1))
    with folder.claimed():
        pass


def test_a_disk_that_is_full_for_one_rank_is_named(smoke, tmp_path):
    (script := tmp_path / "one_is_full.py").write_text(
        "import os, resource, sys\nfrom playground import callbacks, cli\n"
        "save, sys.dont_write_bytecode = callbacks.save_checkpoint, True\n"
        "def full(*arguments):\n    resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))\n    save(*arguments)\n"
        "if os.environ['RANK'] == '1':\n    callbacks.save_checkpoint = full\ncli.main()\n"
    )
    arguments = [script, "run", smoke, *ENDLESS, "checkpoint.every=1", "--out", tmp_path / "run"]
    result = subprocess.run(accelerate_command(2, arguments), capture_output=True, text=True, timeout=300)
    assert result.returncode != 0
    assert "pretrain-000001: File too large" in result.stderr and "[rank" not in result.stderr, result.stderr
    assert not RunFolder(tmp_path / "run").saved()


def test_an_error_on_one_rank_ends_the_job(smoke, tmp_path):
    (script := tmp_path / "one_fails.py").write_text(
        "import os\nfrom playground import cli, module\n"
        "if os.environ['RANK'] == '1':\n    module.learning_rate = lambda *_: 1 / 0\ncli.main()\n"
    )
    command = accelerate_command(2, [script, "run", smoke, *ENDLESS, "--out", tmp_path / "run"])
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode != 0
    assert "ZeroDivisionError" in result.stderr.partition("Root Cause")[2]


def test_the_launchers_report_ends_with_our_message(tmp_path):
    command = accelerate_command(2, ["-m", "playground", "run", "rl.stepz=1", "--out", tmp_path])
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    *_, last, border = result.stderr.splitlines()
    assert (result.returncode, set(border), "Traceback" in result.stderr) == (1, {"="}, False)
    assert "Error: " in last and last.endswith("Did you mean rl.steps?")


def test_launch_raises_what_the_ranks_refused(smoke, tmp_path):
    config = load_config(smoke)
    config = config.model_copy(update={"rl": config.rl.model_copy(update={"steps": -1})})  # refused before torch loads
    with pytest.raises(InputError, match=r"rl\.steps") as refused:
        launch(config, tmp_path, 2)
    assert isinstance(refused.value, RuntimeError) and "local_rank" not in str(refused.value)


def test_a_launch_on_fewer_ranks_than_asked_for_is_an_error(smoke, tmp_path):
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--cpu", "--num_processes=8"]
    result = subprocess.run(
        [*launcher, "-m", "playground", "run", smoke, "--out", tmp_path], capture_output=True, text=True
    )
    assert result.returncode != 0
    assert "has started just one" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("sharder", ["FSDP", "DEEPSPEED"])
def test_accelerates_own_sharding_is_refused(monkeypatch, sharder):
    monkeypatch.setenv(f"ACCELERATE_USE_{sharder}", "true")
    with pytest.raises(InputError, match="the `parallel` keys do the sharding"):
        World.launched(load_config())


def test_notebook_launcher_starts_both_workers(smoke, tmp_path):
    code = f"""
import torch
from accelerate import notebook_launcher
from playground import load_config, run

config = load_config({str(smoke)!r}, ["stages=[pretrain]", "pretrain.steps=2", "parallel.ep=2"])
assert not torch.cuda.is_initialized()
notebook_launcher(run, (config, {str(tmp_path)!r}), num_processes=2, use_port="{free_port()}")
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)
    assert RunFolder(tmp_path).read_summary()["world_size"] == 2


def test_ranks_that_exit_right_after_a_collective_do_not_abort(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import sys
from datetime import timedelta
import torch
from playground.parallel.launch import join

join(2, timedelta(seconds=60))
sys.held = torch.distributed.group.WORLD  # as a mesh does
sys.setswitchinterval(100)  # gloo's threads get the GIL only when it is given up, as on a busy machine
for _ in range(3):
    torch.distributed.all_reduce(torch.ones(4))
""")
    for _ in range(5):  # the race is lost about half of the time
        world = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        environment = os.environ | world | {"CUDA_VISIBLE_DEVICES": ""}
        ranks = [subprocess.Popen([sys.executable, script], env=environment | {"RANK": rank}) for rank in "01"]
        assert [rank.wait(120) for rank in ranks] == [0, 0]
