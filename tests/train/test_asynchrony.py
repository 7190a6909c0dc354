"""Stale batches and several updates: the lag, the maths, and the queue in a checkpoint."""

import shutil
import threading
from dataclasses import replace

import pytest
import torch
from lightning import Callback
from waiting import SMALL, always_waits, waiting

from playground import ComposerModule, Task, load_config, load_metrics, run
from playground.agent.chat import Chat
from playground.data.supply import TaskSupply
from playground.model.transformer import Transformer
from playground.runs.checkpoint import read_state
from playground.runs.folder import RunFolder
from playground.train.columns import Columns
from playground.train.losses import policy_loss, reference_kl, sampling_diagnostics
from playground.train.rl import RL
from playground.train.trainer import fit

from ..agent.test_engine import Slow
from ..runs.outcome import assert_same_run

STALE = ("rl.staleness=2", "rl.updates=2", "rl.steps=6", "rl.groups=3", "rl.lr=1e-2", "agent.max_episode_tokens=48")
SAVING = ("checkpoint.every=2", "checkpoint.keep=9", "curriculum.mode=select")


@pytest.fixture(scope="module")
def config(tiny):
    return tiny("warm_start.steps=40", *STALE, *SAVING)


@pytest.fixture(scope="module")
def straight(config, tmp_path_factory):
    run(config, out := tmp_path_factory.mktemp("straight"), report=False)
    return RunFolder(out)


def back_to(folder, step, out):
    """A copy, as if it had been killed after that step's checkpoint."""
    shutil.copytree(folder.path, out)
    (out / "summary.json").unlink()
    for checkpoint in RunFolder(out).saved():
        if read_state(checkpoint).position > (2, step):
            shutil.rmtree(checkpoint)
    return out


def test_the_built_in_engine_lags_by_exactly_the_staleness(straight):
    metrics = load_metrics(straight.path).query("stage == 'rl'")
    assert metrics.staleness.tolist() == [0, 1, 2, 2, 2, 2]
    for step, version in enumerate([0, 0, 0, 1, 2, 3], 1):
        episodes = straight.read_episodes(f"rl-{step:06d}")
        assert {turn.version for episode in episodes for turn in episode.turns} == {version}
    assert {turn.version for e in straight.read_episodes("after_rl-sampled") for turn in e.turns} == {6}
    assert metrics.clip_fraction.max() > 0 and metrics.logprob_gap.min() > 1e-3


def test_the_split_of_a_step_adds_up(straight):
    metrics = load_metrics(straight.path).query("stage == 'rl'")
    split = metrics.filter(like="seconds/")
    assert (split.sum(axis=1) <= metrics.seconds).all() and split.sum().sum() > 0.8 * metrics.seconds.sum()
    assert (
        split[[f"seconds/{name}" for name in ("sampling", "tools", "grading", "teacher", "training")]].sum() > 0
    ).all()


@pytest.mark.parametrize("step", [2, 4, 5])
def test_a_killed_run_resumes_to_the_same_bits_from_its_queue(config, straight, tmp_path, step):
    run(config, back_to(straight, step, tmp_path / "run"), report=False)
    assert_same_run(tmp_path / "run", straight.path)


def test_a_checkpoint_that_has_lost_its_queue_is_not_used(config, straight, tmp_path):
    shutil.rmtree(back_to(straight, 4, tmp_path / "run") / "checkpoints" / "rl-000004" / "queue")
    run(config, tmp_path / "run", report=False)
    assert_same_run(tmp_path / "run", straight.path)


def test_an_outside_engine_plays_the_next_batch_while_this_one_trains(make_agent, monkeypatch):
    monkeypatch.setattr(Chat, "read", always_waits)
    is_trained, made, waits = threading.Event(), [], []

    class SecondBatchWaitsForTheFirstUpdate(waiting(None)):
        def __init__(self, task):
            super().__init__(task)
            self.is_later = task.prompt == "later"
            made.append(self)

        def wait(self) -> str:
            waits.append(not self.is_later or is_trained.wait(60))
            return "ok"

    class Signal(Callback):
        def on_train_batch_end(self, trainer, module, outputs, *_):
            lines.append((len(made), outputs["metrics"]["staleness"]))
            is_trained.set()

    plugins = {"environment": SecondBatchWaitsForTheFirstUpdate, "rl.engine": Slow}
    agent = make_agent(*SMALL, "rl={steps: 2, staleness: 1, groups: 1, group_size: 2}", "sandbox.workers=4", plugins)
    model, lines = Transformer(agent.config.model.architecture), []
    stage = RL(agent, TaskSupply(agent.config), model)
    stage.curriculum.draw = lambda index: Task(id=str(index), prompt="later" if index else "now")
    fit(ComposerModule(model, stage), [Signal()])
    assert all(waits) and lines == [(4, 0), (4, 1)]


def test_a_step_takes_its_updates_and_writes_one_line(from_start, tmp_path):
    steps = []

    class Count(Callback):
        def on_before_optimizer_step(self, *_):
            steps.append(1)

    def trained(name, *overrides):
        run(from_start("rl.updates=3", "rl.lr=1e-2", "rl.groups=4", *overrides), tmp_path / name, report=False)
        return load_metrics(tmp_path / name)

    narrow = trained("narrow", "rl={clip_low: 0.01, clip_high: 0.01}", {"callbacks": [Count]})
    wide = trained("wide", "rl={clip_low: 1, clip_high: 1000}")
    assert (len(steps), len(narrow)) == (6, 2)
    assert narrow.clip_fraction.min() > 0 and wide.clip_fraction.max() == 0
    assert narrow.policy_loss[0] != pytest.approx(wide.policy_loss[0], rel=1e-3)


@pytest.mark.parametrize("updates", [1, 2])
def test_the_first_update_of_a_stale_batch_is_never_clipped(make_agent, updates):
    """π_old is read through the replayed experts, as π is."""
    agent = make_agent(*SMALL, f"rl={{staleness: 1, updates: {updates}, clip_low: 1e-4, clip_high: 1e-4, groups: 2}}")
    model = Transformer(agent.config.model.architecture)
    module = ComposerModule(model, RL(agent, TaskSupply(agent.config), model))
    module.stage.advantages = lambda group: [1, -1, 1, -1]
    module.stage.work(model, 0)
    model.init_weights(1)
    metrics, *_ = module.accumulate_gradients(module.stage.work(model, 1).sequences)
    assert metrics["clip_fraction"] == 0 < metrics["capped_fraction"] < 1


class TestOverAWholeVocabulary:
    """Each token of five is sampled once and weighted by μ, so every expectation is exact."""

    def expectation(self, term, *overrides):
        generator = torch.Generator().manual_seed(0)
        logits, sampler, reference, self.advantages = torch.randn(4, 5, generator=generator, dtype=torch.float64)
        self.logits = logits.requires_grad_()
        self.log_pi, self.log_mu, self.log_ref = (each.log_softmax(-1) for each in (logits, sampler, reference))
        self.columns = replace(
            Columns.next_token([0, *range(5)]),
            weights=self.advantages,
            sampled_logprobs=self.log_mu,
            reference_logprobs=self.log_ref,
        )
        self.config = load_config(None, ["rl.staleness=1", *overrides])
        return self.log_mu.exp() @ term(self.log_pi.expand(5, 5), self.columns, self.config)

    def assert_same(self, found, expected):
        gradients = [torch.autograd.grad(each, self.logits, retain_graph=True) for each in (found, expected)]
        torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]))

    def test_the_corrected_policy_loss_is_the_on_policy_one(self):
        found = self.expectation(policy_loss, "rl.max_ratio=1e9")
        self.assert_same(found, -self.log_pi.exp() @ self.advantages)

    @pytest.mark.parametrize("keys", [(), ("rl.staleness=0", "rl.updates=2")])
    def test_the_corrected_reference_kl_is_the_true_kl(self, keys):
        found = self.expectation(reference_kl, "rl.max_ratio=1e9", *keys)
        self.assert_same(found, self.log_pi.exp() @ (self.log_pi - self.log_ref))

    @pytest.mark.parametrize("correction", ["truncate", "mask", "off"])
    @pytest.mark.parametrize("term", [policy_loss, reference_kl])
    def test_a_token_counts_by_its_capped_probability(self, term, correction):
        found = self.expectation(term, f"rl.correction={correction}", "rl.max_ratio=1.5")
        pi, mu = self.log_pi.detach().exp(), self.log_mu.exp()
        mass = {"truncate": pi.minimum(1.5 * mu), "mask": pi * (pi <= 1.5 * mu), "off": mu}[correction]
        values = -self.advantages if term is policy_loss else (self.log_pi - self.log_ref).detach()
        self.assert_same(found, (mass * values) @ (self.log_pi - self.log_pi.detach()).exp())
        capped = sampling_diagnostics(self.log_pi.expand(5, 5), self.columns, self.config.rl)["capped_fraction"]
        assert capped.tolist() == (pi > 1.5 * mu).tolist() and 0 < capped.sum() < 5
