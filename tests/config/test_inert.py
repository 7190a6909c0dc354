"""Keys that cannot act are named, and keys that can are not."""

import pytest

from playground import load_config, load_metrics, run
from playground.config.inert import _rules, inert_keys
from playground.config.loading import flatten

URL = "remote.url=http://localhost:1/v1"


@pytest.mark.parametrize(
    ("key", "silenced_by", "acts_with"),
    [
        (URL, [], ["monitor.reviewer=big"]),
        ("remote.timeout=9", ["monitor.reviewer=big"], ["monitor.reviewer=big", URL]),
        ("monitor.reviewer=big", ["monitor.action=off"], []),
        ("feedback.top_k=3", ["feedback.weight=0"], []),
        ("rl.refill_rounds=9", [], ["rl.drop_uniform_groups=true"]),
        ("rl.lr=0.5", ["stages=[pretrain]"], []),
        ("warm_start.lessons=0.5", ["stages=[rl]"], []),
        ("reward.tests=2", ["reward.terms=[length]"], []),
        ("agent.note_request=Now", ["agent.overflow=truncate"], []),
        ("curriculum.mastered=0.5", ["curriculum.mode=select"], ["curriculum.mode=create"]),
        ("curriculum.levels=3", [], ["generator=mine.py:tasks"]),
        ("toy.flaws.style=1", ["rl.tasks=t.jsonl"], ["rl.tasks=t.jsonl", "warm_start.from_generator=true"]),
        ("eval.count=7", ["eval.tasks=t.jsonl"], []),
        ("optimizer.momentum=0.5", ["optimizer.algorithm=adamw"], []),
        ("balance.bias_rate=0.5", ["model.router=softmax"], []),
        ("model.experts=4", ["model.dense_layers=3"], []),
        ("model.kv_heads=2", [], ["model.attention=grouped"]),
    ],
)
def test_a_key_is_named_only_where_it_cannot_act(key, silenced_by, acts_with):
    def named(others):
        return [each for keys in inert_keys(load_config(None, [key, *others])).values() for each in keys]

    name = key.partition("=")[0]
    assert name in named(silenced_by) and name not in named(acts_with)


def test_every_rule_names_real_keys():
    keys = [f"{key}." for key in flatten(load_config().model_dump())]
    for config in (load_config(None, ["stages=[rl]"]), load_config(None, ["model.attention=grouped"])):
        for _, _, section, names in _rules(config):
            assert all(any(key.startswith(f"{section}{name}.") for key in keys) for name in names.split()), names


def test_the_shipped_toy_configs_have_none(experiments):
    assert not any(inert_keys(load_config(experiments / name)) for name in ("toy.yaml", "smoke.yaml"))


def test_a_run_says_so_and_the_keys_really_change_nothing(from_start, tmp_path, caplog):
    inert = [URL, "rl.clip_low=0.9", "rl.refill_rounds=9", "curriculum.floor=1", "curriculum.levels=3"]
    for name, keys in {"plain": [], "inert": inert}.items():
        caplog.clear()
        run(from_start(*keys, "eval.before_rl=false", "eval.baselines=false"), tmp_path / name, report=False)
    assert all(key.partition("=")[0] in caplog.text for key in inert)
    plain, same = (load_metrics(tmp_path / name)[["loss", "grad_norm"]] for name in ("plain", "inert"))
    assert plain.equals(same)
