"""Overrides that cannot act in `eval` and `solve`."""

import pytest

from playground import InputError, evaluate_model, load_config, solve
from playground.evaluation.keys import EVAL, episode_settings, warn_of_inert_overrides

URL = "remote.url=http://127.0.0.1/v1"  # never asked


@pytest.mark.parametrize(
    ("overrides", "inert"),
    [
        (["rl.lr=1", "pretrain.steps=1", "eval.every=1", "seed=1"], "rl.lr, pretrain.steps, eval.every"),
        (["rl={lr: 1, engine: builtin}", {"agent": {"context": 99}}, "agent.tools+=shell"], "rl.lr"),
        (["remote.timeout=9", "precision=fp32"], "remote.timeout"),
        ([URL, "remote.timeout=9", "parallel.rollouts=2"], "parallel.rollouts"),
        (["toy.levels.api=1", "reward.goal=2", "sandbox.timeout=9", "eval.count=1"], None),
    ],
)
def test_which_overrides_are_named(overrides, inert, caplog):
    warn_of_inert_overrides(load_config(None, overrides), overrides, EVAL)
    assert [message.partition(": ")[2] for message in caplog.messages] == ([f"{inert}."] if inert else [])


def test_a_plugin_that_takes_the_config_may_read_any_key(caplog):
    overrides = [{"reward.terms": [lambda episode, environment, config: config.rl.lr]}, "rl.lr=1"]
    warn_of_inert_overrides(config := load_config(None, overrides), overrides, EVAL)
    assert not caplog.messages and episode_settings(config)["rl.lr"] == 1


def test_both_commands_warn(mock, task_file, tmp_path, caplog):
    mock.says((404, "", {}))
    (tmp_path / "a.py").write_text("")
    url = f"remote.url={mock.url}"
    with pytest.raises(InputError, match="404"):
        evaluate_model("big", [url, f"eval.tasks={task_file}", "eval.count=1"])
    with pytest.raises(InputError, match="404"):
        solve("big", tmp_path, "Fix.", [url, "eval.samples=2"])
    assert "come from a file: eval.count." in caplog.text and "does not read them: eval.samples." in caplog.text
