"""`ComposerModule`: one training step for pretraining, the warm start and RL."""

from collections import defaultdict
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.utils.data import DataLoader

from playground.config.schema import Config, StageConfig
from playground.model.groups import parameter_groups
from playground.model.transformer import Trace, Transformer
from playground.muon import Muon
from playground.objectives import clipped_policy_loss, entropy, reference_kl_loss, reverse_kl
from playground.stages.columns import Columns, pack
from playground.stages.scoring import log_distributions, of_targets
from playground.stages.stage import Stage

# What each term is averaged over. The count is taken over all ranks and micro-batches, so no split can change a step.
AVERAGED_OVER = {
    "next_token_loss": "tokens",
    "policy_loss": "tokens",
    "reference_kl": "tokens",
    "feedback_kl": "hinted_tokens",
    "balance_loss": "sequences",
    "entropy": "tokens",
    "logprob_gap": "tokens",
}


class ComposerModule(LightningModule):
    """Trains `model` through one stage. The stage says what to learn from, as per-token columns."""

    def __init__(self, model: Transformer, stage: Stage, first_step: int = 0) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.companions = model, stage.companions
        self.stage, self.config, self.world, self.first_step = stage, stage.config, stage.world, first_step
        self.optimizer = build_optimizer(model, self.config)
        self.loss_weights = {
            "next_token_loss": 1.0,
            "policy_loss": 1.0,
            "reference_kl": self.config.rl.kl_weight,
            "feedback_kl": self.config.feedback.weight,
            "balance_loss": self.config.balance.loss_weight,
        }

    def configure_optimizers(self) -> Muon:
        return self.optimizer

    def train_dataloader(self) -> DataLoader[int]:
        """Step numbers, not batches: Lightning prefetches, and a prefetched rollout would come from stale weights."""
        steps: Any = range(self.first_step, self.stage.settings.steps)
        return DataLoader(steps, batch_size=None)

    def training_step(self, step: int) -> dict[str, Any]:
        with self.world.autocast():
            work = self.stage.work(self.model, step)
        metrics, load, max_logits = self.accumulate_gradients(work.sequences)

        settings = self.config.optimizer
        grad_norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), settings.max_grad_norm)
        if not grad_norm.isfinite():
            raise FloatingPointError(
                f"{self.stage.name} diverged at step {step + 1}. Try a lower {self.stage.name}.lr."
            )
        lr = learning_rate(self.stage.settings, step)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        optimizer: Any = self.optimizers()
        optimizer.step()
        optimizer.zero_grad()
        self.model.balance_experts(load, self.config.balance.bias_rate)
        if settings.qk_clip and max_logits.isfinite().all():
            self.model.clip_qk(max_logits, settings.qk_clip)
            metrics["max_logit"] = max_logits.max().item()
        self.stage.after_step(self.model)

        metrics |= {"grad_norm": grad_norm.item(), "lr": lr, **work.metrics, "expert_load": load.tolist()}
        self.log_dict(
            {name: metrics[name] for name in ("loss", "success") if name in metrics}, prog_bar=True, logger=False
        )
        return {"metrics": {"stage": self.stage.name, "step": step + 1, **metrics}, "episodes": work.episodes}

    def accumulate_gradients(self, sequences: list[Columns]) -> tuple[dict[str, Any], Tensor, Tensor]:
        """Backpropagate one step's loss. Returns its metrics, the experts' load and each head's largest logit."""
        arch = self.model.architecture
        counts = self.count(sequences)
        means: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self.device))
        load = torch.zeros(arch.moe_layers, arch.experts, dtype=torch.long, device=self.device)
        max_logits = torch.full((arch.layers, arch.heads), -torch.inf, device=self.device)

        for batch in pack(sequences, self.config.parallel.micro_batch_tokens):
            with self.world.autocast():
                sums, trace = self.sum_terms(batch.to(self.device))
            terms = {name: total / max(counts[AVERAGED_OVER[name]], 1) for name, total in sums.items()}
            loss = torch.stack(
                [weight * terms[name] for name, weight in self.loss_weights.items() if name in terms]
            ).sum()
            loss.backward()
            for name, term in {"loss": loss, **terms}.items():
                means[name] += term.detach()
            load += trace.load
            if trace.max_logits is not None:
                max_logits = max_logits.maximum(trace.max_logits)

        metrics = {"loss": 0.0} | {name: self.world.sum(mean).item() for name, mean in means.items()}
        return metrics | counts, self.world.sum(load), self.world.max(max_logits)

    def count(self, sequences: list[Columns]) -> dict[str, int]:
        """The denominators of the step, over all ranks."""
        local = {
            "tokens": sum(int(sequence.trained.sum()) for sequence in sequences),
            "hinted_tokens": sum(int(sequence.hinted.sum()) for sequence in sequences if sequence.hinted is not None),
            "sequences": len(sequences),
        }
        return dict(zip(local, self.world.sum(torch.tensor(list(local.values()))).tolist(), strict=True))

    def sum_terms(self, batch: Columns) -> tuple[dict[str, Tensor], Trace]:
        """Each term that the batch has columns for, summed over its own tokens. Other tokens get no logits at all."""
        rl, track_logits = self.config.rl, self.config.optimizer.qk_clip is not None
        trace = self.model.decoder(
            batch.tokens, batch.positions, batch.segments, batch.routes, track_logits=track_logits
        )
        sums = {"balance_loss": trace.balance}

        trained = batch.map(lambda column: column[batch.trained])
        distributions = log_distributions(self.model, trace.hidden[batch.trained], self.stage.temperature)
        logprobs = of_targets(distributions, trained.targets)
        if (sampled := trained.sampled_logprobs) is None:
            sums["next_token_loss"] = -(trained.weights * logprobs).sum()
        else:
            sums["policy_loss"] = clipped_policy_loss(
                logprobs, sampled, trained.weights, rl.clip_low, rl.clip_high
            ).sum()
            sums["entropy"] = entropy(distributions.detach()).sum()
            sums["logprob_gap"] = (logprobs.detach() - sampled).abs().sum()
        if trained.reference_logprobs is not None:
            sums["reference_kl"] = reference_kl_loss(logprobs, trained.reference_logprobs).sum()

        if (
            (hinted := batch.hinted) is not None
            and batch.teacher_ids is not None
            and batch.teacher_logprobs is not None
        ):
            student = log_distributions(self.model, trace.hidden[hinted], self.stage.temperature)
            sums["feedback_kl"] = reverse_kl(student, batch.teacher_ids[hinted], batch.teacher_logprobs[hinted]).sum()
        return sums, trace


def build_optimizer(model: Transformer, config: Config) -> Muon:
    settings = config.optimizer
    groups = parameter_groups(model, per_head=settings.per_head, per_expert=settings.per_expert)
    if settings.algorithm == "adamw":
        groups = [group | {"algorithm": "adamw"} for group in groups]
    optimizer = Muon(
        groups,
        weight_decay=settings.weight_decay,
        momentum=settings.momentum,
        coefficients=settings.coefficients,
        steps=settings.newton_schulz_steps,
    )
    optimizer.init_state()  # a checkpoint then has every key, whichever parameters have had a gradient
    return optimizer


def learning_rate(stage: StageConfig, step: int) -> float:
    """Linear warm-up, a plateau, then linear decay towards 0. `step` counts from 0."""
    rise = (step + 1) / max(stage.warmup * stage.steps, 1)
    fall = (stage.steps - step) / max(stage.decay * stage.steps, 1)
    return stage.lr * min(rise, 1.0, fall)
