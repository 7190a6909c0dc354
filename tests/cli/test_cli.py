import json
import os
import shutil
import subprocess
import sys

import pytest

PATCH = "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(x):\n-    return x\n+    return x + 1\n"


@pytest.fixture(scope="module")
def smoke(tmp_path_factory, experiments):
    out = tmp_path_factory.mktemp("smoke")
    command = [sys.executable, "-m", "playground", "run", experiments / "smoke.yaml", "--out", out, "--json"]
    result = subprocess.run(
        command, capture_output=True, text=True, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert json.loads(result.stdout) == json.loads((out / "summary.json").read_text())
    return out


def test_the_smoke_run_uses_every_mechanism(smoke):
    lines = [json.loads(line) for line in (smoke / "metrics.jsonl").read_text().splitlines()]
    rl = [line for line in lines if line["stage"] == "rl"]
    for name in ("feedback_kl", "reference_kl", "balance_loss", "notes_per_task", "teacher_gain", "eval/tasks"):
        assert any(line.get(name) for line in rl), name
    assert all({"reward", "success", "entropy", "tokens_per_task", "logprob_gap"} <= line.keys() for line in rl)
    assert len(rl[0]["expert_load"][0]) == 8


def test_eval_repeats_the_runs_own_scores(playground, smoke):
    summary = json.loads((smoke / "summary.json").read_text())["eval"]
    assert json.loads(playground("eval", smoke, "--json")[1]) == summary["after_rl"]
    (before,) = smoke.glob("checkpoints/warm_start-000100")
    assert json.loads(playground("eval", before, "--json")[1]) == summary["before_rl"]


def test_overrides_go_on_top_of_the_runs_config(playground, smoke):
    scores = json.loads(playground("eval", smoke, "eval.count=3", "agent.max_episode_tokens=1", "--json")[1])
    assert (scores["tasks"], scores["tokens_per_task"]) == (3, 1)


def test_eval_starts_no_program_that_a_run_folder_names(playground, smoke, task_file, tmp_path):
    folder, program = shutil.copytree(smoke, tmp_path / "theirs"), tmp_path / "program"
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/started\n")
    program.chmod(0o755)
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("python: null", f"python: {program}"))
    assert playground("eval", folder, "eval.count=1")[0] == 0
    task = json.loads(task_file.read_text().splitlines()[0]) | {"python": str(program)}
    (folder / "held_out.jsonl").write_text(json.dumps(task))
    status, _, err = playground("eval", folder)
    assert (status, "sandbox.python=" in err) == (2, True)
    assert not (tmp_path / "started").exists()


def test_a_damaged_run_folder_is_named(playground, smoke, tmp_path):
    tokenizer = shutil.copytree(smoke, tmp_path / "run") / "tokenizer"
    (tokenizer / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    assert "chat template must take" in playground("eval", tmp_path / "run")[2]
    (tokenizer / "tokenizer.json").write_text("{")
    assert "tokenizer is damaged" in playground("eval", tmp_path / "run")[2]


@pytest.mark.charts
def test_report_writes_the_page_again(playground, smoke):
    (smoke / "report.html").unlink()
    assert playground("report", smoke)[0] == 0
    assert "<svg" in (page := (smoke / "report.html").read_text()) or "data:image" in page


def test_a_handwritten_task_file_is_graded_evaluated_and_trained_on(
    playground, smoke, task_file, tmp_path, experiments
):
    (patch := tmp_path / "fix.diff").write_text(PATCH)
    for task, outcome in (("add-1", "passed"), ("add-2", "failed")):
        status, out, _ = playground("tasks", "grade", task_file, "--id", task, "--patch", patch, "--json")
        verdict = json.loads(out)
        assert (status, verdict["solved"]) == (0, outcome == "passed")
        assert verdict["tests"] == {"test_calc.py::test_add": outcome}

    scores = json.loads(playground("eval", smoke, "--tasks", task_file, "--json")[1])
    assert (scores["tasks"], scores["success"], scores["long_task_success"]) == (12, 0, None)

    overrides = ["stages=[rl]", f"model.source={smoke}", f"rl.tasks={task_file}", "rl.steps=2"]
    assert playground("run", experiments / "smoke.yaml", *overrides, "--out", tmp_path / "run")[0] == 0
    trained, held_out = (
        {json.loads(line)["task_id"] for file in tmp_path.glob(f"run/rollouts/{name}-*") for line in file.open()}
        for name in ("rl", "after_rl")
    )
    assert held_out
    assert trained == {f"add-{n}" for n in range(1, 13)} - held_out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rl.stepz=3"], "Did you mean rl.steps?"),
        (["gone.yaml"], "gone.yaml: no such config file"),
        (["pretrain.corpus=gone.txt"], "gone.txt: no such corpus"),
        (["rl.tasks=gone.jsonl"], "gone.jsonl"),
        (["eval.tasks=bad.jsonl"], "line 2"),
        (["model.source=gone"], "gone: no such folder"),
        (["rl.tasks=~nobody9/x"], "no such task file"),
        ([f"pretrain.corpus={'x' * 300}"], "too long"),
        (["seed=2024-13-45"], "integer"),
        (["stages=rl"], "list in brackets"),
        (["parallel.ep=2"], "parallel.ep=2"),
        (["model.vocab_size=9"], "model.vocab_size"),
    ],
)
def test_bad_input_is_refused_before_training(playground, tmp_path, monkeypatch, task_file, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.jsonl").write_text(task_file.read_text().splitlines()[0] + '\n{"id": "x"}\n')
    status, out, err = playground("run", *arguments, "--out", "run", "--json")
    assert (status, out) == (2, "")
    assert message in err
    assert not (tmp_path / "run" / "metrics.jsonl").exists()


def test_a_tasks_text_cannot_steer_the_terminal(playground, tmp_path):
    task = {
        "id": "x",
        "prompt": "p",
        "files": {},
        "tests": {"test_x.py": "def test_x():\n    raise Exception('\\x1b[2J')\n"},
    }
    (tmp_path / "task.jsonl").write_text(json.dumps(task))
    (tmp_path / "empty.diff").write_text("")
    _, out, _ = playground("tasks", "grade", tmp_path / "task.jsonl", "--patch", tmp_path / "empty.diff")
    assert "[2J" in out
    assert "\x1b" not in out


def test_light_imports_stay_light():
    code = (
        "import sys, playground, playground.cli, playground.tasks; playground.load_config();"
        "assert 'torch' not in sys.modules;"
        "import playground.muon, playground.objectives, playground.model.sampler;"
        "assert 'lightning' not in sys.modules;"
        "import torch; playground.ComposerModule; assert not torch.cuda.is_initialized()"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
