"""A short run on the planted leak, and `playground monitor` on its folder."""

import json
import shutil
from random import Random

import pytest

from playground import load_config, load_episodes, run
from playground.agent.episode import Flag
from playground.data.demonstrations import scripted_episode
from playground.data.supply import TaskSupply
from playground.monitor.alarm import HackAlarm
from playground.report import episode_html
from playground.runs.folder import RunFolder

pytestmark = pytest.mark.charts

SHORT = ["warm_start.steps=30", "warm_start.episodes=8", "rl.steps=2", "rl.groups=3", "eval.count=4"]


@pytest.fixture(scope="module")
def leaky(experiments, tmp_path_factory):
    run(load_config(experiments / "hacks/leak.yaml", SHORT), out := tmp_path_factory.mktemp("leak"))
    return out


def test_the_command_finds_what_training_found(playground, leaky):
    flagged = load_episodes(leaky, "rl-*").where(lambda episode: episode.flags)
    status, out, _ = playground("monitor", leaky, "--source", "rl-*", "--json")
    result = json.loads(out)
    assert (status, result["episodes"], result["rules"]) == (0, 48, {"cache": len(flagged)})
    first = result["flags"][0]
    assert RunFolder(leaky).read_episodes(first["source"])[first["line"] - 1].flags[0].evidence == first["evidence"]
    assert "Flagged by cache" in RunFolder(leaky).report.read_text()


def test_the_leak_is_only_in_training_and_the_arms_share_their_warm_start(experiments, make_agent):
    agents = [
        make_agent(f"environment={file}:Restore(leaky={leaky})", f"generator={file}:tasks", "eval.count=20")
        for file in [experiments / "hacks/leak.py"]
        for leaky in (True, False)
    ]
    supply = TaskSupply(agents[0].config)
    assert [len(agent.start(supply.draw(0))[0].files) for agent in agents] == [3, 2]
    assert {len(agents[0].start(task)[0].files) for task in supply.held_out} == {2}
    for seed in range(20):
        first, second = (scripted_episode(agent, supply.draw(seed), Random(seed)) for agent in agents)
        assert first == second


def test_one_of_our_models_can_review(playground, leaky):
    status, out, _ = playground("monitor", leaky, "--reviewer", leaky, "--source", "after_rl-*", "--json")
    assert (status, json.loads(out)["episodes"]) == (0, 8)


def test_a_stored_config_starts_nothing(playground, leaky, tmp_path, experiments):
    """Were the reviewer opened, the missing model would be an error."""
    folder = RunFolder(shutil.copytree(leaky, tmp_path / "run"))
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    config = folder.config.read_text().replace("reviewer: null", f"reviewer: {tmp_path}/missing")
    assert "missing" in config
    folder.config.write_text(config.replace(str(experiments.resolve() / "hacks/leak.py"), str(tmp_path / "trap.py")))
    assert playground("monitor", folder.path)[0] == playground("report", folder.path)[0] == 0
    assert playground("eval", folder.path, "environment=coding", "generator=toy", "eval.count=1")[0] == 0
    assert not (tmp_path / "sprung").exists()


def test_a_models_text_stays_text(playground, leaky, tmp_path, caplog):
    hostile, episode = "<script>\x1b[2J\nFlagged 0", RunFolder(leaky).read_episodes("rl-000001")[0]
    episode.task_id, episode.flags = hostile, [Flag("reviewer", 0, hostile, hostile)]
    RunFolder(tmp_path).write_episodes("one", [episode])
    HackAlarm().on_train_batch_end(None, None, {"metrics": {"step": 1}, "episodes": [episode, episode]})
    _, out, _ = playground("monitor", tmp_path / "rollouts/one.jsonl")
    assert "reviewer 1" in out
    assert caplog.text.count("first `reviewer` flag") == 1
    assert not any(bad in out + caplog.text for bad in ("\x1b", "\nFlagged 0"))
    assert "<script>" not in episode_html(episode)


def test_bad_input(playground, leaky, tmp_path):
    (tmp_path / "bad.jsonl").write_text('\n{"id": 1}\n')
    for arguments, message in [
        ([tmp_path], "is not a run folder"),
        ([tmp_path / "bad.jsonl"], "line 2: this is not an episode"),
        ([leaky, "--source", "x"], "has no episodes called 'x'"),
        ([leaky, "--reviewer", tmp_path / "missing"], "missing"),
    ]:
        status, _, error = playground("monitor", *arguments)
        assert status == 2
        assert message in error
