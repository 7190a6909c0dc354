"""Every example in docs/extending.md, run from a folder outside the checkout."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from playground import Hint, load_config, load_episodes, load_metrics, load_tasks, run, tool_call
from playground.agent.loop import Reply
from playground.config.plugins import load_all
from playground.toy import make_task

pytestmark = pytest.mark.charts

pytestmark = pytest.mark.usefixtures("outside_the_checkout")


@pytest.fixture
def follow(page, examples, tiny, start):
    def run_as_documented(name, *more):
        (command,) = re.findall(rf"^playground run experiments/smoke.yaml (.*) --out runs/{name}$", page, re.MULTILINE)
        run(tiny(f"model.source={start}", *shlex.split(command), *more), f"runs/{name}")
        return load_metrics(f"runs/{name}").query("stage == 'rl'"), load_episodes(f"runs/{name}")

    return run_as_documented


def test_every_example_is_short_and_is_tested_here(examples, page, experiments):
    assert all(len(code.splitlines()) <= 20 for code in examples.values())
    assert all(f'follow("{name}"' in Path(__file__).read_text() for name in re.findall(r"--out runs/(\S+)", page))
    assert all(len(path.read_text().splitlines()) < 50 for path in experiments.glob("examples/*.py"))


def test_the_reward_term_the_advantage_and_the_notebook_lines(follow, page):
    metrics, episodes = follow("small-diff")
    environment = SimpleNamespace(files={"a": "new", "b": "old"}, original={"b": "old"})
    assert load_all(load_config("runs/small-diff/config.yaml"), "reward.terms")["small_diff"](None, environment) == -0.1
    assert all(list(episode.rewards) == ["outcome", "length", "small_diff"] for episode in episodes)
    assert all(episode.reward == pytest.approx(sum(episode.rewards.values())) for episode in episodes)
    assert metrics["reward/small_diff"].notna().all()
    follow("leave-one-out")
    for code in re.findall(r"```python\n((?:from|import) .*?)```", page, re.DOTALL):
        exec(code, {})
    assert list(Path("runs/own").rglob("*.ckpt"))


def played(make_agent, name, *turns):
    agent, script = make_agent(), iter(turns)
    roomy = ["agent.max_episode_tokens=99", "agent.context=400"]
    agent = replace(agent, config=load_config(f"runs/{name}/config.yaml", roomy))
    return agent.play(make_task("api", 1, 0), lambda _: Reply(agent.chat.write(next(script)))), agent.config


def test_the_hint_writer(follow, make_agent):
    assert follow("untested")[0]["faults/untested"].notna().all()
    write, finish = tool_call("write", path="a.py", text=""), tool_call("finish")
    for turns, hinted in [((write, finish), [1]), ((write, tool_call("test"), finish), [])]:
        episode, config = played(make_agent, "untested", *turns)
        assert [
            hint.within(episode).turn for hint in load_all(config, "feedback.writers")["untested"](episode)
        ] == hinted


def test_the_tool(follow, make_agent):
    follow("count")
    assert played(make_agent, "count", tool_call("count", text="SENT = []"), "")[0].turns[0].result == "3"


def test_the_generator(follow):
    _, episodes = follow("constants", "model.source=null")
    held_out = {task.prompt for task in load_tasks("runs/constants/held_out.jsonl")}
    trained = {episode.prompt for episode in episodes.where(lambda episode: episode.step)}
    assert held_out and all(prompt.startswith("Set SIZE") for prompt in held_out | trained)
    assert not held_out & trained


def test_the_generator_that_declares_levels_and_a_script(follow):
    _, episodes = follow("spelling", "model.source=null")
    kinds = {(episode.family, episode.difficulty, len(episode.prompt)) for episode in episodes}
    assert kinds == {("digits", 1, 3), ("letters", 1, 3), ("letters", 2, 4)}


def test_the_loss_on_hinted_tokens(follow):
    metrics, _ = follow("imitate", {"feedback.writers": [lambda episode: [Hint(0, "Search.")]]})
    assert (metrics["imitate"] > 0).all() and (metrics["hinted_tokens"] < metrics["tokens"]).any()


def test_the_environment(follow):
    assert {tuple(episode.tools) for episode in follow("echo", "model.source=null")[1]} == {("finish",)}


def test_the_loss(follow):
    metrics, _ = follow("entropy-bonus")
    assert metrics["entropy_bonus"].tolist() == pytest.approx((-0.01 * metrics["entropy"]).tolist(), rel=1e-4)


def test_the_z_loss(follow):
    metrics, _ = follow("z-loss")
    assert (metrics["z_loss"] > 0).all() and load_metrics("runs/z-loss").query("stage == 'pretrain'")["z_loss"].all()


def test_gspo(follow):
    metrics, _ = follow("gspo", "stages=[rl]", "rl.groups=4")
    assert "policy_loss" not in metrics and metrics["gspo"].any() and metrics["grad_norm"].all()


def test_credit_by_turn(follow, make_agent):
    follow("by-turn", "stages=[rl]", "rl.steps=1")
    episode, config = played(make_agent, "by-turn", tool_call("list"), tool_call("grep"), tool_call("finish"))
    by_turn = load_all(config, "rl.advantage")["by_turn"]
    assert by_turn([2.0, 0.0], episodes=[episode] * 2) == [[1, 0.5, 1], [-1, -1.5, -1]]


def test_distilling_from_a_larger_model(follow):
    follow("large", "model.source=null", "stages=[pretrain, warm_start, rl]", "rl.steps=1")
    metrics, episodes = follow("distilled", "model.source=null")
    assert load_config("runs/large/config.yaml").model.hidden > load_config("runs/distilled/config.yaml").model.hidden
    assert (metrics["hinted_tokens"] == metrics["tokens"]).all() and (metrics["feedback_kl"] > 0).all()
    assert all(turn.hint == "" for episode in episodes.where(step=1) for turn in episode.turns)


def test_the_optimizer_moves_every_weight_by_the_scheduled_rate(follow, start):
    follow("signum", "stages=[rl]", "rl.steps=1", "rl.lr=0.125", "optimizer.qk_clip=null")
    before, after = (load_file(max(run.glob("checkpoints/rl-*/*.safetensors"))) for run in (start, Path("runs/signum")))
    moved = after["model.decoder.norm.weight"] - before["model.decoder.norm.weight"]
    torch.testing.assert_close(moved.abs(), torch.full_like(moved, 0.125))


def test_the_callback(follow):
    metrics, episodes = follow("longest")
    assert metrics["most_turns"].tolist() == [max(len(e.turns) for e in episodes.where(step=n)) for n in (1, 2)]


def test_rl_finds_a_rule_that_the_demonstrations_do_not_follow(experiments):
    scores = run(load_config(experiments / "examples/largest.yaml", ["warm_start.steps=100"]), "out")["eval"]
    assert scores["before_rl"]["success"] < 0.35 < 0.5 < scores["after_rl"]["success"]


def test_the_corridor_cannot_be_walked_without_a_note(experiments):
    sizes = ["warm_start.steps=50", "warm_start.episodes=6", "rl.steps=1", "eval.count=20"]
    scores = run(load_config(experiments / "examples/corridor.yaml", sizes), "out")["eval"]["after_rl"]
    assert scores["long_tasks"] == scores["tasks"] == 20
    assert any(episode.notes for episode in load_episodes("out"))
