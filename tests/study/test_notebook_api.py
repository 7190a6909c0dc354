import copy
import json

import pytest
import torch

from playground import (
    InputError,
    Task,
    load_episodes,
    load_metrics,
    load_model,
    load_tasks,
    load_tokenizer,
    plot_runs,
    probe,
    rollout,
    rollouts,
    run,
    tool_call,
    trained_toy,
)
from playground.agent.chat import Chat
from playground.agent.hints import Hint
from playground.config.schema import FeedbackConfig, ParallelConfig
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.study.probe import Probe
from playground.toy import make_task
from playground.train.feedback import HintedTurn, Teacher
from playground.train.scoring import Scorer

pytestmark = pytest.mark.usefixtures("outside_the_checkout")


def test_episodes_come_in_order_and_can_be_filtered(start):
    episodes = load_episodes(start)
    sources = list(dict.fromkeys(episode.source.split("-")[0] for episode in episodes))
    assert sources == ["before_rl", "rl", "after_rl"]
    stored = [json.loads(line) for line in (start / "rollouts/rl-000002.jsonl").read_text().splitlines()]
    assert [episode.reward for episode in episodes.where(step=2)] == [line["reward"] for line in stored]
    chosen = episodes.where(lambda episode: episode.difficulty > 1, family="refactor", step=2)
    assert len(chosen) == sum(line["family"] == "refactor" and line["difficulty"] > 1 for line in stored) > 0
    assert episodes[:3].where(step=None) == episodes[:3] == load_episodes(start, "before*")[:3]
    with pytest.raises(InputError, match=r"An episode has: .*solved"):
        episodes.where(solve=True)
    with pytest.raises(InputError, match="no episodes called"):
        load_episodes(start, "rl")


def test_episodes_display_their_hints_and_keep_text_as_text(start):
    hinted = load_episodes(start).where(hinted=True)
    hinted[0].prompt = "<script>"
    feedback = next(turn.feedback for turn in hinted[0].turns if turn.feedback)
    for html in (hinted._repr_html_(), hinted[0]._repr_html_()):
        assert "<script>" not in html and "&lt;script&gt;" in html
        assert f"{max(feedback.kl):.2f}" in html and "outcome +" in html and feedback.writer in html


def test_rollout_repeats_the_runs_own_greedy_episode(start):
    stored, tasks = load_episodes(start, "after_rl-greedy")[1], load_tasks(start / "held_out.jsonl")
    for model, task in [(start, 1), (load_model(start), stored.task_id), (str(start), tasks[1])]:
        episode = rollout(model, task, temperature=0)
        assert (episode.segments, episode.reward) == (stored.segments, stored.reward)
    assert rollout(start, 0, {"agent.max_episode_tokens": 2}).sampled_tokens == 2
    mine = Task(id="mine", prompt="Nothing", files={"a.py": ""}, tests={"test_a.py": "def test(): pass"})
    assert rollout(start, mine).solved
    with pytest.raises(InputError, match="held-out"):
        rollout(start, "Write tests.")
    with pytest.raises(InputError, match="load_model"):
        rollout(Transformer(load_model(start).architecture), 0)


@pytest.mark.parametrize("better", [None, tool_call("list")])
def test_probe_shows_what_the_teacher_would_teach(start, better):
    model, chat = load_model(start), Chat(load_tokenizer(start))
    episode, hint = rollout(model, 0), "Available tools: <b>list</b>"
    seen = probe(model, episode, -1, hint, better)
    assert seen.before == pytest.approx(torch.tensor(episode.turns[-1].logprobs).exp().tolist(), abs=1e-5)

    teacher = Teacher(copy.deepcopy(model), chat, Scorer(World(), ParallelConfig()), FeedbackConfig(top_k=9999))
    teacher.teach(model, [HintedTurn(episode, "mine", Hint(len(episode.turns) - 1, hint, better))])
    assert seen.kl == pytest.approx(episode.turns[-1].feedback.kl, abs=1e-5) and sum(seen.kl) > 1e-3
    assert seen.gain == pytest.approx(episode.turns[-1].feedback.gain, abs=1e-4)
    assert episode.turns[-1].feedback.favoured == [pytest.approx(each, abs=1e-5) for each in seen.favoured]
    assert "<b>" not in seen._repr_html_()
    assert probe(model, episode, 0, "").kl == [0] * len(episode.tokens(episode.turns[0]))


def test_a_probe_prints_short_and_as_text():
    def printed(kl):
        pieces, favoured = ["a", "\x1b[2J", *"b" * 198], [("c", 0.5, 0.5)] * 199 + [("\u202e\n", 0.1, 0.8)]
        return str(Probe("One\ntwo\x07", pieces, [0.9] * 200, [0.2] * 200, kl, favoured, 2.0)).split("\n")

    assert printed([0, 0.5, *[0] * 197, 1.5]) == [
        r"Hint: One\ntwo\x07",
        rf"Turn: a\x1b[2J{'b' * 95}...",
        "Gain: +2.00 nats. KL: 2.00 nats over 200 tokens.",
        "Token      Without   With     KL  The hint favours",
        r"'\x1b[2J'    0.900  0.200   0.50",
        r"'b'          0.900  0.200   1.50  '\u202e\n' 0.10 -> 0.80",
    ]
    assert (len(printed([0] * 200)), len(printed([1] * 200))) == (3, 9)


def test_probe_refuses_a_missing_turn_and_foreign_tokens(start):
    episode = rollout(start, 0)
    with pytest.raises(InputError, match="turn 99"):
        probe(start, episode, 99, "Hint")
    episode.turns[0].text += "!"
    with pytest.raises(InputError, match="another tokenizer"):
        probe(start, episode, 0, "Hint")


def test_metrics_of_several_runs(start, from_start):
    run(from_start("rl.steps=1"), "short")
    table = load_metrics({"a": start, "b": "short"})
    assert table.groupby(["run", "stage"]).size().to_dict() == {
        ("a", "pretrain"): 1,
        ("a", "warm_start"): 40,
        ("a", "rl"): 2,
        ("b", "rl"): 1,
    }
    (panel,) = plot_runs({"a": start, "b": "short"}, "reward").axes
    assert [line.get_ydata().tolist() for line in panel.lines[::2]] == [
        table.query(f"run == '{name}'").reward.dropna().tolist() for name in "ab"
    ]
    with pytest.raises(InputError, match="Try reward"):
        plot_runs([start], ["rewrad"])


def test_rollouts_are_the_single_episodes_of_consecutive_seeds(start):
    model = load_model(start)
    batch = rollouts(model, [0, 0, 1], seed=7)
    singles = [rollout(model, task, seed=seed) for task, seed in [(0, 7), (0, 8), (1, 9)]]
    assert [(e.segments, e.reward) for e in batch] == [(e.segments, e.reward) for e in singles]
    assert batch[0].segments != batch[1].segments and rollouts(model, []) == []
    with pytest.raises(InputError, match="list of tasks"):
        rollouts(model, batch[0].task_id)


def test_a_forced_turn_is_played_and_those_before_it_stay_as_they_were():
    model = load_model(trained_toy(None).before_rl)
    for seed in range(4):
        task = make_task("api", 1, seed)
        free = rollout(model, task, seed=seed)
        forced = rollout(model, task, seed=seed, forced={len(free.turns) - 1: tool_call("read", path="nowhere")})
        *earlier, last = forced.turns[: len(free.turns)]
        assert [turn.text for turn in earlier] == [turn.text for turn in free.turns[:-1]]
        assert (last.call.name, last.fault) == ("read", "tool_error") and len(forced.turns) > len(free.turns)
    for wrong in {-1: "Done."}, ["Done."], {0: 3}:
        with pytest.raises(InputError, match="tool_call"):
            rollout(model, task, forced=wrong)
