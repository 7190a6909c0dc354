"""`ComposerModule`: one training step for pretraining, the warm start and RL."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.utils.data import DataLoader

from playground.config.schema import StageConfig
from playground.model.transformer import Trace, Transformer
from playground.muon import Muon
from playground.parallel.context import ContextGroup
from playground.parallel.sharding import build_optimizer, clip_gradients, sync_replicas
from playground.stages.columns import Columns
from playground.stages.losses import AVERAGED_OVER, at_hinted_tokens, at_trained_tokens, loss_weights
from playground.stages.scoring import Values
from playground.stages.stage import Stage


class ComposerModule(LightningModule):
    """Trains `model` through one stage. The stage says what to learn from, as per-token columns."""

    def __init__(self, model: Transformer, stage: Stage, first_step: int = 0) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.companions = model, stage.companions
        self.stage, self.config, self.world, self.first_step = stage, stage.config, stage.world, first_step
        self.context = ContextGroup.of(self.world)
        self.optimizer = build_optimizer(model, self.config.optimizer, self.world)

    def configure_optimizers(self) -> Muon:
        return self.optimizer

    def train_dataloader(self) -> DataLoader[int]:
        """Step numbers, not batches: Lightning prefetches, and a prefetched rollout would come from stale weights."""
        steps: Any = range(self.first_step, self.stage.settings.steps)
        return DataLoader(steps, batch_size=None)

    def training_step(self, step: int) -> dict[str, Any]:
        stage, settings = self.stage, self.config.optimizer
        work = stage.work(self.model, step)
        metrics, load, max_logits = self.accumulate_gradients(work.sequences)
        grad_norm = clip_gradients(self.model, settings.max_grad_norm, self.world)
        if not math.isfinite(grad_norm):
            raise FloatingPointError(f"{stage.name} diverged at step {step + 1}. Try a lower {stage.name}.lr.")

        lr = learning_rate(stage.settings, step)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        optimizer: Any = self.optimizers()
        optimizer.step()
        optimizer.zero_grad()
        self.model.balance_experts(load, self.config.balance.bias_rate)
        if settings.qk_clip and max_logits.isfinite().all():
            self.model.clip_qk(max_logits, settings.qk_clip)
            metrics["max_logit"] = max_logits.max().item()
        stage.after_step(self.model)

        metrics |= {"grad_norm": grad_norm, "lr": lr, **work.metrics, "expert_load": load.tolist()}
        for name in metrics.keys() & {"loss", "success"}:
            self.log(name, metrics[name], prog_bar=True, logger=False)
        return {"metrics": {"stage": stage.name, "step": step + 1, **metrics}, "episodes": work.episodes}

    def accumulate_gradients(self, sequences: list[Columns]) -> tuple[dict[str, Any], Tensor, Tensor]:
        """Backpropagate one step's loss. Returns its metrics, the experts' load and each head's largest logit."""
        arch, device, weights = self.model.architecture, self.world.device, loss_weights(self.config)
        counts = self.world.sum_by_name(count(sequences))
        means: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=device))
        load = torch.zeros(arch.moe_layers, arch.experts, dtype=torch.long, device=device)
        max_logits = torch.full((arch.layers, arch.heads), -torch.inf, device=device)

        batches, filled = self.stage.scorer.micro_batches(sequences, self.context)
        for number, batch in enumerate(batches, 1):
            sync_replicas(self.model, now=number == len(batches))
            sums, statistics = self.sum_terms(batch.to(device))
            terms = {name: total / max(counts[AVERAGED_OVER[name]], 1) for name, total in sums.items()}
            loss = torch.stack([weight * terms[name] for name, weight in weights.items() if name in terms]).sum()
            loss.backward()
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
            terms = measure(batch.trained, partial(at_trained_tokens, config=self.config))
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
