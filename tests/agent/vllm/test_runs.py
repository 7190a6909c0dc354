"""Whole runs and commands through the stand-in, on one rank and on two."""

import json
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
import torch
import vllm_stand_in
from forked import on_ranks, script

from playground import Hint, load_episodes, load_metrics, run
from playground.agent.engines.vllm import probe
from playground.common.errors import InputError
from playground.model.huggingface import open_shards
from playground.model.huggingface.saving import stored_parts
from playground.parallel import World
from playground.parallel.launch import launch

SMALL = ["rl={steps: 2, groups: 2, group_size: 2}", "eval.count=2", "checkpoint.every=1"]
SMALL += ["agent={context: 40, summarize_at: 0.5, max_turns: 4, max_turn_tokens: 6}"]


@pytest.fixture(scope="module")
def warm(configured, tmp_path_factory):
    config = configured(*SMALL, "stages=[warm_start]", "warm_start={steps: 25, episodes: 4}")
    run(config, out := tmp_path_factory.mktemp("warm"), report=False)
    return out


@pytest.fixture
def through(configured, warm, tmp_path):
    def config(server, *overrides):
        engine = f"rl.engine=vllm(url='{server.url}', folder='{tmp_path / 'weights'}')"
        return configured(*SMALL, f"model.source={warm}", engine, *overrides)

    return config


def after_reloads(server, count, action):
    """Do it once, at the first turn that follows so many reloads and the last one's probe."""
    actions = [action, *[lambda: None] * probe.TURNS]
    server.before_answer = lambda name: (
        name == "generate" and len(server.process.reloads) == count and actions and actions.pop()()
    )


def test_a_run_with_notes_hints_and_baselines_stops_at_a_stale_reload_and_resumes(serve, through, tmp_path):
    server = serve("eval.baselines=true")
    more = "eval.baselines=true", "eval.greedy=true", {"feedback.writers": [lambda episode: [Hint(0, "Walk.")]]}
    after_reloads(server, 2, lambda: setattr(server.process, "stale", "mlp.experts"))
    with pytest.raises(InputError, match="disagrees"):
        run(through(server, *more), tmp_path / "run", report=False)
    server.restart()
    assert run(through(server, *more), tmp_path / "run", report=False)["eval"]["long_task_baselines"]

    metrics = load_metrics(tmp_path / "run").query("stage == 'rl'")
    assert metrics["step"].tolist() == [1, 2] and (metrics["hinted_tokens"] > 0).all()
    assert (metrics[["engine_gap", "logprob_gap"]] < 1e-4).all(axis=None)
    assert any(episode.notes for episode in load_episodes(tmp_path / "run").where(step=2))
    assert not list((tmp_path / "weights").iterdir())


def test_two_ranks_play_ahead_through_a_restart_and_then_stop_at_a_stale_reload(serve, through, tmp_path):
    restarted, stale = serve(), serve()
    after_reloads(restarted, 2, restarted.restart)
    after_reloads(stale, 3, lambda: setattr(stale.process, "stale", "mlp.experts"))
    engine = f"rl.engine=vllm(url='{restarted.url},{stale.url}', folder='{tmp_path / 'weights'}')"
    layout = "parallel={ep: 2, dense_shard: 2}"
    with pytest.raises(InputError, match=f"{stale.url} disagrees"):
        launch(through(stale, engine, layout, "rl={steps: 6, staleness: 1}"), tmp_path / "run", 2)
    metrics = load_metrics(tmp_path / "run").query("stage == 'rl'")
    assert len(metrics) == 2 and (metrics["engine_gap"] < 1e-4).all() and 0 < metrics["staleness"].max() <= 1
    assert not list((tmp_path / "weights").iterdir())


def test_every_layout_writes_the_same_weights_and_no_rank_holds_them_all(tmp_path, stack):
    path = Path(__file__).with_name("sharded_weights.py")
    on_ranks(2, script, path, tmp_path)
    names = runpy.run_path(str(path))
    for case in names["CASES"]:
        expected = {name: part.view for name, part in stored_parts(names["build"](case, World())[0]).items()}
        written = {name: file.get_tensor(name) for name, file in open_shards(tmp_path / case, stack).items()}
        torch.testing.assert_close(written, expected, atol=0, rtol=0)
        held = [json.loads(path.read_text()) for path in (tmp_path / case).glob("held-*")]
        assert len(held) == 2 and max(held) <= sum(tensor.numel() for tensor in expected.values()) / 2


def test_the_command_starts_a_server_that_eval_can_use(playground, experiments, warm, tmp_path, stack):
    config = experiments / "engine_check/config.yaml"
    status, shown, _ = playground("vllm", config, f"model.source={warm}", "--out", tmp_path / "my blank")
    variables, _, arguments = shown.partition(" vllm ")
    command = ["env", *variables.split(), sys.executable, vllm_stand_in.__file__, *shlex.split(arguments)]
    server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(server.terminate)
    url = server.stdout.readline().strip()
    assert status == 0 and httpx2.get(f"{url}/health", trust_env=False).is_success

    engine = f"rl.engine=vllm(url='{url}', folder='{tmp_path}', patience=0.1)"
    arguments = ["eval", warm, engine, f"environment={experiments}/examples/corridor.py:Corridor", "--json"]
    status, scores, message = playground(*arguments)
    assert status == 0, message
    assert json.loads(scores)["tasks"] == 2 and not list(tmp_path.glob("playground-weights*"))
    server.terminate()
    server.wait()
    status, _, message = playground(*arguments)
    assert status == 2 and f"{url} cannot be reached" in message and "vllm serve DIR" in message


def test_the_command_replaces_only_a_folder_of_its_own(playground, experiments, tmp_path):
    config = experiments / "engine_check/config.yaml"
    assert [playground("vllm", config, "--out", tmp_path / "blank")[0] for _ in range(2)] == [0, 0]
    status, _, message = playground("vllm", config, "--out", tmp_path)
    assert status == 2 and "new or empty" in message
