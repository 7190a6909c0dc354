"""Whole runs: killed, resumed, changed and continued."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from playground import InputError, load_config, load_model, run
from playground.common.errors import Stopped
from playground.runs.folder import RunFolder
from playground.tasks import load_tasks

from ..runs.outcome import assert_same_run

SHORT = ["pretrain.steps=4", "warm_start.steps=40", "rl.steps=3", "eval.count=4", "eval.every=0", "rl.groups=4"]
SHORT += ["checkpoint.every=2", "checkpoint.keep=1"]


@pytest.fixture(scope="module")
def config(experiments):
    return lambda *overrides: load_config(experiments / "smoke.yaml", [*SHORT, *overrides])


@pytest.fixture(scope="module")
def straight(config, tmp_path_factory):
    out = tmp_path_factory.mktemp("straight")
    run(config("checkpoint.every=0"), out)
    return out


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_the_folder_holds_what_the_manual_says(straight):
    folder = RunFolder(straight)
    steps = [(stage, step + 1) for stage, n in (("pretrain", 4), ("warm_start", 40), ("rl", 3)) for step in range(n)]
    assert [(line["stage"], line["step"]) for line in folder.read_metrics()] == steps
    assert all(line["grad_norm"] > 0 and "loss" in line for line in folder.read_metrics())
    assert any(line["hinted_tokens"] for line in folder.read_metrics())
    assert [path.name for path in folder.saved()] == ["pretrain-000004", "warm_start-000040", "rl-000003"]
    assert {path.suffix for path in folder.checkpoints.rglob("*.*")} == {".json", ".safetensors"}
    summary = folder.read_summary()
    assert (summary["format"], summary["world_size"]) == (1, 1)
    assert summary["seconds"] > summary["pretrain"]["train_seconds"] > 0
    assert {"success", "success_greedy", "long_task_success", "bad_tool_rate"} <= summary["eval"]["after_rl"].keys()
    assert folder.report.exists()


class Crash(BaseException):
    pass


def test_a_run_that_crashes_around_its_saves_ends_the_same(config, straight, tmp_path, monkeypatch):
    crashes = {  # (operation, its target) -> crash before it, or after
        ("rename", "pretrain-000002"): "before",  # no checkpoint at all
        ("rename", "pretrain-000004"): "before",  # the stage's last step and its validation are lost
        ("rename", "warm_start-000002"): "before",  # between stages
        ("rename", ".warm_start-000010.partial"): "after",  # while pruning
        ("rename", "rl-000002"): "after",  # the teacher and the reference are loaded
        ("replace", "after_rl-greedy.jsonl"): "before",
        ("replace", "summary.json"): "before",
    }
    for name in ("rename", "replace"):

        def operation(self, target, name=name, real=getattr(Path, name)):  # noqa: B008
            when = crashes.pop((name, Path(target).name), None)
            result = None if when == "before" else real(self, target)
            if when:
                raise Crash
            return result

        monkeypatch.setattr(Path, name, operation)

    while crashes:
        with pytest.raises(Crash):
            run(config(), tmp_path)
        with RunFolder(tmp_path).metrics.open("a") as metrics:
            metrics.write('{"stage": "half a li')
    run(config(), tmp_path)
    assert_same_run(tmp_path, straight)


def test_a_killed_process_resumes(config, straight, tmp_path, experiments):
    command = [sys.executable, "-m", "playground", "run", experiments / "smoke.yaml", *SHORT, "--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": "1"}) as process:
        while process.poll() is None and not list(tmp_path.glob("checkpoints/.warm_start-*.partial")):
            time.sleep(0.001)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    run(config(), tmp_path)
    assert_same_run(tmp_path, straight)


def test_a_later_stage_may_be_changed_and_added(config, straight, tmp_path):
    first = run(config("stages=[pretrain]", "rl.lr=0.5", "feedback.weight=0", "agent.context=99"), tmp_path)
    assert first["eval"] == {"before_rl": None, "after_rl": None}
    assert run(config("checkpoint.every=0"), tmp_path)["pretrain"] == first["pretrain"]
    assert_same_run(tmp_path, straight)


def test_rl_from_a_warm_start_checkpoint_is_the_same_rl(config, straight, tmp_path):
    run(config("stages=[rl]", f"model.source={straight}/checkpoints/warm_start-000040", "model.layers=9"), tmp_path)
    torch.testing.assert_close(load_model(tmp_path).state_dict(), load_model(straight).state_dict(), atol=0, rtol=0)
    assert load_config(tmp_path / "config.yaml").model.layers == 2


@pytest.mark.parametrize(
    "override",
    ["seed=1", "rl.steps=4", "pretrain.lr=0.1", "feedback.weight=0", "model.hidden=32", "stages=[pretrain]"],
)
def test_a_change_to_finished_work_is_refused_by_name(config, straight, override):
    before = snapshot(straight)
    with pytest.raises(InputError, match=rf"\n  {override.partition('=')[0]}: was"):
        run(config(override), straight)
    assert snapshot(straight) == before


def test_keys_that_only_say_where_and_when_may_change(config, straight, tmp_path):
    out = shutil.copytree(straight, tmp_path / "moved")
    run(config("checkpoint.keep=5", "eval.every=1", "parallel.micro_batch_tokens=64"), out)
    assert_same_run(out, straight)


def test_a_corpus_may_move_but_not_change(config, tmp_path):
    (corpus := tmp_path / "a.txt").write_text("to be or not to be\n" * 50)
    run(config("stages=[pretrain]", f"pretrain.corpus={corpus}"), tmp_path / "run")
    corpus = corpus.rename(tmp_path / "b.txt")
    run(config("stages=[pretrain]", f"pretrain.corpus={corpus}"), tmp_path / "run")
    corpus.write_text("that is the question\n" * 50)
    with pytest.raises(InputError, match=r"pretrain\.corpus: was"):
        run(config("stages=[pretrain]", f"pretrain.corpus={corpus}"), tmp_path / "run")


def test_stages_of_no_steps_still_measure_and_save(config, tmp_path):
    summary = run(config("pretrain.steps=0", "warm_start.steps=0", "rl.steps=0"), tmp_path)
    assert summary["eval"]["before_rl"] == summary["eval"]["after_rl"]
    assert summary["pretrain"]["val_loss"] > 5
    assert len(RunFolder(tmp_path).saved()) == 3


def test_a_stop_file_saves_and_stops(config, straight, tmp_path):
    (tmp_path / "STOP").touch()
    with pytest.raises(Stopped, match="step 1 of pretrain"):
        run(config("checkpoint.every=0"), tmp_path)
    run(config("checkpoint.every=0"), tmp_path)
    assert_same_run(tmp_path, straight)


def test_a_run_inside_a_tasks_repo_stays_out_of_the_workspace(config, tmp_path):
    task = {"id": "a", "prompt": "p", "repo": ".", "tests": {"test_a.py": "def test_a(): pass"}}
    (tasks := tmp_path / "tasks.jsonl").write_text(json.dumps(task))
    for _ in range(2):
        run(config("stages=[rl]", "rl.steps=0", f"eval.tasks={tasks}"), tmp_path / "runs" / "a")
    assert load_tasks(tasks)[0].workspace() == {}


def test_bf16_trains(config, tmp_path):
    run(config("precision=bf16", "warm_start.steps=2", "pretrain.steps=1", "rl.steps=1", "eval.count=1"), tmp_path)
    assert 1e-5 < RunFolder(tmp_path).read_metrics()[-1]["logprob_gap"] < 0.1


def test_other_folders_are_never_written_into(config, straight, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(InputError, match="not a run folder"):
        run(config(), tmp_path)
    assert snapshot(tmp_path) == {tmp_path / "config.yaml": b"mine"}
    emptied = shutil.copytree(straight, tmp_path / "emptied", ignore=shutil.ignore_patterns("*-0000??"))
    with pytest.raises(InputError, match="finished run without its checkpoints"):
        run(config("seed=5"), emptied)
    with RunFolder(straight).claimed(), pytest.raises(InputError, match="in use"):
        run(config(), straight)
