import json
import re
import shutil

import pytest
import torch

from playground import InputError, load_config, load_metrics, load_model, probe, rollout, rollouts, trained_toy
from playground.toy.trained import ORIGIN, SHIPPED, renew

pytestmark = pytest.mark.usefixtures("outside_the_checkout")


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_shipped_toy_is_small_has_no_pickle_and_names_its_origin():
    files = contents(SHIPPED)
    assert sum(map(len, files.values())) < 5_000_000
    assert {file.suffix for file in files} <= {".safetensors", ".json", ".jsonl", ".yaml", ".jinja"}
    origin = json.loads((SHIPPED / ORIGIN).read_text())
    assert re.fullmatch("[0-9a-f]{40}", origin["commit"]) and "experiments/toy.yaml" in origin["command"]


def test_the_shipped_toy_is_todays_demo():
    """If this fails, `make trained-toy` renews it."""
    assert load_config(SHIPPED / "config.yaml") == load_config("experiments/toy.yaml", ["precision=fp32"])
    toy, scores = trained_toy(None), json.loads((SHIPPED / "summary.json").read_text())["eval"]
    for model, stored in (toy.before_rl, scores["before_rl"]), (toy.after_rl, scores["after_rl"]):
        episodes = rollouts(model, range(60))
        assert len(episodes.where(solved=True)) / 60 == pytest.approx(stored["success"], abs=0.15)
        assert len(episodes.where(called_missing_tool=True)) / 60 == pytest.approx(stored["bad_tool_rate"], abs=0.15)


def test_a_finished_run_of_ones_own_comes_first_and_either_choice_is_told(start, tmp_path, capsys):
    assert trained_toy().run == SHIPPED
    assert re.match("runs/demo holds no finished demo.* ships with the package", capsys.readouterr().out)

    own = shutil.copytree(start, "runs/demo")
    toy = trained_toy()
    assert capsys.readouterr().out == "Using your own run, runs/demo.\n"
    assert toy.run.samefile(own) and toy.before_rl.name.startswith("warm_start-")
    assert toy.after_rl == load_model(own).source.weights

    (toy.run / "summary.json").unlink()  # as while it trains
    assert trained_toy().run == trained_toy(tmp_path).run == SHIPPED


def test_rollout_and_probe_take_the_toy_for_none_and_leave_it_as_it_is(capsys):
    before = contents(SHIPPED)
    episode = rollout(None, 0, temperature=0)
    found = probe(None, episode, 0, "Available tools: list")
    assert capsys.readouterr().out.count("ships with the package") == 2
    assert found == probe(trained_toy().after_rl, episode, 0, "Available tools: list")
    assert contents(SHIPPED) == before


def test_renewing_keeps_the_weights_and_the_metrics_exactly(start, tmp_path):
    (out := tmp_path / "shipped").mkdir()
    (out / "outdated").touch()
    size = renew.renew(start, "abc", "playground run", out)
    assert size == sum(map(len, contents(out).values())) and not (out / "outdated").exists()
    original, copy = trained_toy(start), trained_toy(out)
    for one, other in (original.before_rl, copy.before_rl), (original.after_rl, copy.after_rl):
        torch.testing.assert_close(load_model(one).state_dict(), load_model(other).state_dict(), rtol=0, atol=0)
        assert sum(map(len, contents(other).values())) < sum(map(len, contents(one).values())) / 1.5
    assert load_metrics({"run": out}).equals(load_metrics({"run": start}))


def test_a_refused_renewal_loses_nothing(start, tmp_path, monkeypatch):
    (out := tmp_path / "shipped").mkdir()
    (out / "kept").touch()
    with pytest.raises(InputError, match="no finished run"):
        renew.renew(tmp_path, "abc", "playground run", out)
    monkeypatch.setattr(renew, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match="the limit is 1,000"):
        renew.renew(start, "abc", "playground run", out)
    assert [file.name for file in out.iterdir()] == ["kept"]
