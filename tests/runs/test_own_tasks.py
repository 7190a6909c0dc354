"""A run learns from the tasks that it is given, and needs its source only until it has a checkpoint."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from playground import InputError, load_config, load_metrics, load_model, load_tasks, run
from playground.common.errors import Stopped
from playground.data.supply import TaskSupply
from playground.runs.folder import RunFolder
from playground.tasks import save_tasks
from playground.train.warm_start import WarmStart

pytestmark = pytest.mark.usefixtures("outside_the_checkout")
RELEASED = Path(__file__).parents[1] / "formats" / "task-file-run"


@pytest.fixture
def half_solved(task_file):
    tasks = load_tasks(task_file)
    solved = [
        task.model_copy(update={"solution": {"calc.py": f"def add(x): return x + {n}\n"}})
        for n, task in enumerate(tasks[:6], 1)
    ]
    save_tasks([*solved, *tasks[6:]], path := Path("half.jsonl"))
    return path


def stopped(config, out):
    Path(out).mkdir(exist_ok=True)
    Path(out, "STOP").touch()
    with pytest.raises(Stopped):
        run(config, out)


def test_the_warm_start_imitates_the_files_solutions_and_nothing_planted(make_agent, half_solved):
    agent = make_agent(f"rl.tasks={half_solved}", "warm_start.lessons=0.5")
    episodes = list(map(WarmStart(agent).demonstration, range(40)))
    solved = {task.id for task in TaskSupply(agent.config).training if task.solution}
    assert {episode.task_id for episode in episodes} == solved
    assert all(episode.calls == ["read", "write", "finish"] for episode in episodes)

    mixed = WarmStart(make_agent(f"rl.tasks={half_solved}", "warm_start.from_generator=true"))
    assert any(mixed.demonstration(seed).called_missing_tool for seed in range(20))


def test_it_says_what_it_leaves_out_or_cuts_and_refuses_tasks_with_no_solution(tiny, half_solved, task_file, caplog):
    run(tiny("stages=[warm_start]", f"rl.tasks={half_solved}", "agent.max_turn_tokens=4"), "cut", report=False)
    assert "which have no `solution`" in caplog.text and "are cut short" in caplog.text
    with pytest.raises(InputError, match=r"nothing to imitate .* warm_start\.from_generator"):
        run(tiny(f"rl.tasks={task_file}"), "none")
    assert not RunFolder("none").config.exists()


def test_a_warm_start_notices_that_its_tasks_have_changed(tiny, half_solved):
    stopped(config := tiny("stages=[warm_start]", f"rl.tasks={half_solved}"), "out")
    half_solved.write_text(half_solved.read_text().replace("return x + 1", "return 1 + x"))
    with pytest.raises(InputError, match=r"warm_start\.task_file"):
        run(config, "out")


@pytest.mark.parametrize("kept", [1, 2], ids=["before its warm start", "within it"])
def test_a_released_run_that_mixed_the_toy_with_a_file_goes_on_as_it_began(kept, caplog):
    folder = RunFolder(shutil.copytree(RELEASED, "run"))
    expected = folder.read_metrics()
    for checkpoint in folder.saved()[kept:]:
        shutil.rmtree(checkpoint)
    config = load_config(folder.config)
    stopped(config, "run")
    run(config, "run", report=False)
    found = folder.read_metrics()
    assert [line["tokens"] for line in found] == [line["tokens"] for line in expected]
    assert [line["loss"] for line in found] == pytest.approx([line["loss"] for line in expected], rel=1e-3)
    assert "goes on with warm_start.from_generator=true" in caplog.text


@pytest.mark.parametrize("stages", ["[rl]", "[warm_start]"])
@pytest.mark.parametrize("long", ["prompt", "system"])
def test_a_run_in_which_no_prompt_fits_is_refused(from_start, half_solved, stages, long):
    text = json.dumps("é " * 200)
    if long == "prompt":
        half_solved.write_text(half_solved.read_text().replace('"Make add', text[:-1]))
    keys = [f"rl.tasks={half_solved}"] if long == "prompt" else [f"agent.system={text}"]
    with pytest.raises(InputError, match=r"No training task can be played.*agent\.context"):
        run(from_start(f"stages={stages}", *keys), "out")


def test_a_run_resumes_once_its_source_has_moved_or_gone_but_not_from_another(from_start, start):
    def config(source):
        return from_start(f"model.source={source}", "rl.steps=3", "eval.before_rl=false", "eval.baselines=false")

    run(config(start), "whole", report=False)
    shutil.copytree(start, "runs/base")
    stopped(config("runs/base"), "parts")
    Path("runs/base").rename("moved")
    for other in ("whole", "runs/never"):
        with pytest.raises(InputError, match=r"model\.source: was"):
            run(config(other), "parts")
    stopped(config("moved"), "parts")
    shutil.rmtree("moved")
    run(config("moved"), "parts", report=False)
    torch.testing.assert_close(load_model("parts").state_dict(), load_model("whole").state_dict(), atol=0, rtol=0)
    assert len(load_metrics("parts")) == 3
