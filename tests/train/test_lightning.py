"""Lightning and PyTorch as people know them: loggers, a stock Trainer, schedulers."""

import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import CSVLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, TensorDataset

from playground import ComposerModule, InputError, load_config, load_metrics, run
from playground.model.transformer import Transformer
from playground.muon import Muon

pytestmark = [
    pytest.mark.usefixtures("outside_the_checkout"),
    pytest.mark.filterwarnings("ignore::lightning.pytorch.utilities.warnings.PossibleUserWarning"),
]

CONFIG = load_config(None, ["model.hidden=32", "model.layers=2", "balance.loss_weight=0"])
IDS = torch.randint(20, (8, 12), generator=torch.Generator().manual_seed(0))
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}


class Losses(Callback):
    def __init__(self):
        self.seen = []

    def on_train_batch_end(self, trainer, *_):
        self.seen.append(trainer.callback_metrics["loss"].item())


def test_tensorboard_gets_what_metrics_jsonl_has(tiny, start):
    summary = run(tiny(f"model.source={start}", "logger=tensorboard"), "out")
    events, table = EventAccumulator("out/tensorboard").Reload(), load_metrics("out")
    for stage, name in [("warm_start", "loss"), ("rl", "reward"), ("rl", "tokens_per_second")]:
        logged, rows = events.Scalars(f"{stage}/{name}"), table[table.stage == stage]
        assert [event.step for event in logged] == rows.step.tolist()
        assert [event.value for event in logged] == pytest.approx(rows[name].tolist())
    scores = [(0, summary["eval"]["before_rl"]), (2, summary["eval"]["after_rl"])]
    assert [(e.step, e.value) for e in events.Scalars("eval/tokens_per_task")] == [
        (n, s["tokens_per_task"]) for n, s in scores
    ]


def test_wandb_offline_keeps_two_runs_apart(from_start, monkeypatch, tmp_path):
    wandb = pytest.importorskip("wandb")
    settings = {"MODE": "offline", "ERROR_REPORTING": "false", "CACHE_DIR": tmp_path, "CONFIG_DIR": tmp_path}
    for name, value in settings.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    for out in ("one", "two"):
        run(from_start("logger=wandb(project='ideas')"), out)
        (log,) = Path(out).glob("wandb/offline-run-*/*.wandb")
        assert Path(out, "wandb/id").read_text() in log.name
        assert b"rl/reward" in log.read_bytes() and b"ideas" in log.read_bytes()
    wandb.teardown()


def masked():
    """Left padding, and a prompt that is not trained on."""
    mask, labels = torch.ones_like(IDS), IDS.clone()
    mask[0, :3], labels[:, :5] = 0, -100
    return [{"input_ids": ids, "attention_mask": m, "labels": y} for ids, m, y in zip(IDS, mask, labels, strict=True)]


@pytest.mark.parametrize("data", [IDS, TensorDataset(IDS), TensorDataset(IDS[:, :-1], IDS[:, 1:]), masked()])
def test_a_stock_trainer_with_ones_own_batches(data):
    model, losses, first = Transformer(CONFIG.model), Losses(), 5 if isinstance(data, list) else 1
    rows = [row[3:] if i == 0 and isinstance(data, list) else row for i, row in enumerate(IDS)]
    logits = torch.cat([model(row[None])[0, first - 13 : -1] for row in rows])
    expected = F.cross_entropy(logits, IDS[:, first:].flatten()).item()

    trainer = Trainer(max_epochs=12, callbacks=[losses, LearningRateMonitor()], logger=CSVLogger("logs"), **QUIET)
    trainer.fit(ComposerModule(model, CONFIG), DataLoader(data, batch_size=8), DataLoader(data, batch_size=3))
    assert losses.seen[0] == pytest.approx(expected, rel=1e-5)
    assert trainer.callback_metrics["val_loss"] < losses.seen[-1] < expected - 1
    assert trainer.callback_metrics["pretrain/lr"] == pytest.approx(CONFIG.pretrain.lr / 6)  # the end of its decay


def test_a_stock_trainer_resumes_from_its_own_checkpoint():
    class Halt(Callback):
        def on_train_epoch_end(self, trainer, module):
            trainer.should_stop = trainer.current_epoch == 1

    def fit(*callbacks, **resume):
        module = ComposerModule(Transformer(CONFIG.model))
        trainer = Trainer(max_epochs=4, callbacks=list(callbacks), logger=False, **QUIET)
        trainer.fit(module, DataLoader(IDS, batch_size=4), **resume)
        return module.state_dict(), trainer.checkpoint_callback.best_model_path

    torch.testing.assert_close(fit(ckpt_path=fit(Halt())[1])[0], fit()[0], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, None, "Give `Trainer.fit` a dataloader"),
        ({}, ["some text"], "A batch must be"),
        ({}, IDS.float(), "integers"),
        ({}, IDS + 9999, "outside the model's vocabulary"),
        ({"precision": "64-true"}, IDS, "32-true or bf16-mixed"),
    ],
)
def test_what_a_stock_trainer_cannot_do_is_refused(options, data, message):
    with pytest.raises(InputError, match=message):
        trainer = Trainer(max_epochs=1, logger=False, **options, **QUIET)
        trainer.fit(ComposerModule(Transformer(CONFIG.model)), None if data is None else DataLoader(data, batch_size=2))


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20),
        lambda optimizer: torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=21),
    ],
)
def test_muon_on_anyones_module_with_a_scheduler_and_state_dict(schedule):
    torch.manual_seed(0)
    nn, x = torch.nn, torch.randn(16, 1, 6, 6)
    first = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3))

    def begin():
        optimizer = Muon((model := copy.deepcopy(first)).parameters())
        return model, optimizer, schedule(optimizer)

    def train(model, optimizer, scheduler):
        for _ in range(10):
            optimizer.zero_grad()
            (loss := F.cross_entropy(model(x), torch.arange(16) % 3)).backward()
            optimizer.step()
            scheduler.step()
        return loss.item()

    whole, resumed = begin(), begin()
    train(*whole)
    torch.save([part.state_dict() for part in whole], "state.pt")
    for part, state in zip(resumed, torch.load("state.pt"), strict=True):
        part.load_state_dict(state)
    assert train(*whole) == train(*resumed) < 0.7  # chance is 1.1
    assert resumed[1].param_groups[0]["lr"] < 1e-3
