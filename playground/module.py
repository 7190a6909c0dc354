"""`ComposerModule`: one training step for pretraining, the warm start and RL."""

import math
import sys
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from playground.common.errors import InputError
from playground.config.plugins import load_all
from playground.config.schema import Config, StageConfig
from playground.model.transformer import Trace, Transformer
from playground.parallel import World
from playground.parallel.context import ContextGroup
from playground.parallel.optimizers import optimizer_for
from playground.parallel.sharding import clip_gradients, sync_replicas
from playground.train.batches import OwnBatches, to_sequences
from playground.train.columns import Columns
from playground.train.losses import AVERAGED_OVER, at_hinted_tokens, at_trained_tokens, loss_weights
from playground.train.scoring import Values
from playground.train.stage import Stage, Work

PRECISIONS = {"32-true": "fp32", "bf16-mixed": "bf16"}  # Lightning's name -> ours


class ComposerModule(LightningModule):
    """Trains `model` through one stage. The stage says what to learn from, as per-token columns.

    With a config in place of a stage, or with neither, it learns next tokens from the dataloader that `Trainer.fit` is
    given. The `pretrain` keys then set the losses and the schedule, whose length is the trainer's.
    """

    def __init__(self, model: Transformer, stage: Stage | Config | None = None, first_step: int = 0) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.has_listeners = True  # logging costs Lightning a tenth of a small model's step
        self.model, self.first_step = model, first_step
        self.stage = stage if isinstance(stage, Stage) else OwnBatches(stage or Config(), World(model.device))
        self.companions, self.config, self.world = self.stage.companions, self.stage.config, self.stage.world
        self.context = ContextGroup.of(self.world)
        self.optimizer = optimizer_for(model, self.config, self.world, self.stage.settings.lr)
        self.losses = load_all(self.config, f"{self.stage.name}.losses")
        self.weights = dict.fromkeys(self.losses, 1.0) | loss_weights(self.config)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens)

    def configure_optimizers(self) -> Optimizer:
        return self.optimizer

    def train_dataloader(self) -> DataLoader[int]:
        """Step numbers, not batches: Lightning prefetches, and a prefetched rollout would come from stale weights."""
        steps: Any = range(self.first_step, self.stage.settings.steps)
        return DataLoader(steps, batch_size=None)

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        return batch  # it moves once it is packed

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        if trainer.world_size != self.world.size:  # DDP would never see this module's backward passes
            raise InputError(
                "A stock Trainer must have devices=1. For several, launch `playground run` with accelerate."
            )
        if trainer.precision not in PRECISIONS:
            raise InputError(f"precision={trainer.precision!r} is not supported. Use {' or '.join(PRECISIONS)}.")
        if isinstance(self.stage, OwnBatches):
            self.world = World(trainer.strategy.root_device, PRECISIONS[trainer.precision])
            self.stage = OwnBatches(self.config, self.world)

    def on_train_start(self) -> None:
        if isinstance(self.stage, OwnBatches) and 0 < (steps := self.trainer.estimated_stepping_batches) < math.inf:
            self.stage.settings = self.stage.settings.model_copy(update={"steps": int(steps)})
        elif isinstance(self.stage, OwnBatches):  # with no end in sight, the rate stays level
            self.stage.settings = self.stage.settings.model_copy(update={"steps": sys.maxsize, "warmup": 0, "decay": 0})

    def training_step(self, step: int | Any) -> dict[str, Any]:
        """`step` is a step number, or else a batch of the user's own."""
        stage, settings = self.stage, self.config.optimizer
        if isinstance(step, int):
            work = stage.work(self.model, step)
        else:
            step, work = self.global_step, Work(to_sequences(step, self.model.architecture.vocab_size))
        metrics, load, max_logits = self.accumulate_gradients(work.sequences)
        grad_norm = clip_gradients(self.model, settings.max_grad_norm, self.world)
        for name, value in {"loss": metrics["loss"], "gradient's norm": grad_norm}.items():
            if not math.isfinite(value):
                raise diverged(stage.name, step + 1, f"the {name} is {value}")

        lr = learning_rate(stage.settings, step)
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group.get("lr_scale", 1.0)
        optimizer: Any = self.optimizers()
        optimizer.step()
        optimizer.zero_grad()
        self.model.balance_experts(load, self.config.balance.bias_rate)
        if settings.qk_clip and max_logits.isfinite().all():
            self.model.clip_qk(max_logits, settings.qk_clip)
            metrics["max_logit"] = max_logits.max().item()
        stage.after_step(self.model)

        metrics |= {"grad_norm": grad_norm, "lr": lr, **work.metrics, "expert_load": load.tolist()}
        self.log_dict({name: metrics[name] for name in ("loss", "success") if name in metrics}, True, logger=False)
        self.publish(step + 1, metrics)
        return {"metrics": {"stage": stage.name, "step": step + 1, **metrics}, "episodes": work.episodes}

    def validation_step(self, batch: Any) -> None:
        sequences = to_sequences(batch, self.model.architecture.vocab_size)
        if len(logprobs := torch.cat([torch.empty(0), *self.stage.scorer.logprobs(self.model, sequences)])):
            self.log("val_loss", -logprobs.mean(), prog_bar=True, batch_size=len(logprobs))

    def publish(self, step: int, metrics: dict[str, Any]) -> None:
        """For Lightning's loggers and callbacks, as `rl/reward` and the like. Each stage counts its own steps."""
        if not self.has_listeners:
            return
        numbers = {f"{self.stage.name}/{name}": float(x) for name, x in metrics.items() if isinstance(x, int | float)}
        self.log_dict(numbers | {"step": float(step)})

    def accumulate_gradients(self, sequences: list[Columns]) -> tuple[dict[str, Any], Tensor, Tensor]:
        """Backpropagate one step's loss. Returns its metrics, the experts' load and each head's largest logit."""
        arch, device, weights = self.model.architecture, self.world.device, self.weights
        counts = self.world.sum_by_name(count(sequences))
        means: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=device))
        load = torch.zeros(arch.moe_layers, arch.experts, dtype=torch.long, device=device)
        max_logits = torch.full((arch.layers, arch.heads), -torch.inf, device=device)

        batches, filled = self.stage.scorer.micro_batches(sequences, self.context)
        for number, batch in enumerate(batches, 1):
            sync_replicas(self.model, now=number == len(batches))
            sums, statistics = self.sum_terms(batch.to(device))
            terms = {name: total / max(counts[AVERAGED_OVER.get(name, "tokens")], 1) for name, total in sums.items()}
            loss = torch.stack([weight * terms[name] for name, weight in weights.items() if name in terms]).sum()
            self.manual_backward(loss) if self._trainer else loss.backward()
            if number <= filled:
                for name, term in {"loss": loss, **terms}.items():
                    means[name] += term.detach()
                load += statistics["load"]
                max_logits = max_logits.maximum(statistics.get("max_logits", max_logits))

        metrics = self.world.sum_by_name({"loss": 0.0} | {name: mean.item() for name, mean in means.items()})
        return metrics | counts, self.world.sum(load), self.world.max(max_logits)

    def sum_terms(self, batch: Columns) -> tuple[Values, Values]:
        """One forward pass: each term summed over its own tokens, and the statistics that steer the model."""

        def read(trace: Trace) -> tuple[Values, Values]:
            measure = partial(self.stage.scorer.measure, self.model, trace, batch)
            terms = measure(batch.trained, partial(at_trained_tokens, config=self.config, losses=self.losses))
            if batch.hinted is not None:
                terms |= measure(batch.hinted, at_hinted_tokens)
            sums = {name: values.sum() for name, values in terms.items()} | {"balance_loss": trace.balance}
            return sums, {"load": trace.load} | ({} if trace.max_logits is None else {"max_logits": trace.max_logits})

        with self.world.autocast():
            return self.model(
                batch.tokens,
                batch.positions,
                batch.segments,
                batch.routes,
                track_logits=self.config.optimizer.qk_clip is not None,
                join=self.context.join,
                recompute=self.config.parallel.recompute,
                read=read,
            )


def diverged(stage: str, step: int, sign: str) -> FloatingPointError:
    return FloatingPointError(f"{stage} diverged at step {step}: {sign}. Try a lower {stage}.lr.")


def count(sequences: list[Columns]) -> dict[str, int]:
    """This rank's part of the step's denominators, and of its size."""
    return {
        "tokens": sum(int(sequence.trained.sum()) for sequence in sequences),
        "hinted_tokens": sum(int(sequence.hinted.sum()) for sequence in sequences if sequence.hinted is not None),
        "sequences": len(sequences),
        "input_tokens": sum(map(len, sequences)),
    }


def learning_rate(stage: StageConfig, step: int) -> float:
    """Linear warm-up, a plateau, then linear decay towards 0. `step` counts from 0."""
    rise = (step + 1) / max(stage.warmup * stage.steps, 1)
    fall = (stage.steps - step) / max(stage.decay * stage.steps, 1)
    return stage.lr * min(rise, 1.0, fall)
