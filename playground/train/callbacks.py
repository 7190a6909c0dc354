"""What happens around the training step: measuring, logging and saving. Lightning calls them in the order given."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor

from playground.common.local import local
from playground.evaluation.evaluator import Evaluator
from playground.module import ComposerModule
from playground.parallel.costs import peak_flops, peak_memory_gib, training_flops
from playground.runs.checkpoint import RunState, load_tensors, named_tensors, save_checkpoint
from playground.runs.folder import RunFolder
from playground.runs.listeners import callback_state
from playground.runs.optimizer_state import create_state, restore_values, state_values
from playground.runs.stopping import StopRequest
from playground.train.pretrain import Pretrain
from playground.train.stage import diverged

BASELINE_OVERFLOWS = ("truncate", "stop")


class RunCallback(Callback):
    """A callback with hooks in terms of the stage's own steps. A stage that is resumed does not begin again."""

    def __init__(self, folder: RunFolder, state: RunState) -> None:
        self.folder, self.state = folder, state

    def stage_begins(self, module: ComposerModule) -> None:
        pass

    def step_ends(self, module: ComposerModule, step: int, outputs: dict[str, Any]) -> None:
        pass

    def stage_ends(self, module: ComposerModule) -> None:
        pass

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        if pl_module.first_step == 0:
            self.stage_begins(pl_module)
        if pl_module.stage.settings.steps == 0:  # Lightning skips the training hooks
            self.stage_ends(pl_module)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: int, batch_idx: int) -> None:
        self.step_ends(pl_module, batch + 1, outputs)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.stage_ends(pl_module)


class Stopwatch(RunCallback):
    """Times the steps alone, without evaluation or saving, and logs their speed and memory."""

    def stage_begins(self, module: ComposerModule) -> None:
        self.state.results[module.stage.name] = {"train_seconds": 0.0}

    def on_train_batch_start(self, *_: Any) -> None:
        self.started = time.perf_counter()

    def step_ends(self, module: ComposerModule, step: int, outputs: dict[str, Any]) -> None:
        seconds = time.perf_counter() - self.started
        metrics, world = outputs["metrics"], module.world
        self.state.results[module.stage.name]["train_seconds"] += seconds
        memory = world.max(torch.tensor(peak_memory_gib(world.device))).item()
        speed = {"seconds": seconds, "tokens_per_second": metrics["input_tokens"] / seconds, "memory_gib": memory}
        if peak := peak_flops(world.device, world.precision):
            length = metrics["input_tokens"] / max(metrics["sequences"], 1)
            flops = training_flops(module.model.architecture, metrics["input_tokens"], length)
            updates = module.config.rl.updates if module.stage.name == "rl" else 1
            speed["mfu"] = updates * flops / (seconds * peak * world.size)
        metrics |= speed
        module.publish(step, speed)


class Validation(RunCallback):
    """Measures the validation loss as pretraining ends."""

    def stage_ends(self, module: ComposerModule) -> None:
        if isinstance(module.stage, Pretrain):
            loss = module.stage.validation_loss(module.model)
            if not math.isfinite(loss):
                raise diverged("pretrain", module.stage.settings.steps, f"the validation loss is {loss}")
            self.state.results["pretrain"]["val_loss"] = loss


class HeldOutScores(RunCallback):
    """Evaluates before RL, after it, and every `eval.every` steps."""

    def __init__(self, folder: RunFolder, state: RunState, evaluator: Evaluator) -> None:
        super().__init__(folder, state)
        self.evaluator = evaluator

    def stage_begins(self, module: ComposerModule) -> None:
        scores = self._evaluate(module, "before_rl", 0) if module.config.eval.before_rl else None
        self.state.results["eval"] = {"before_rl": scores}

    def step_ends(self, module: ComposerModule, step: int, outputs: dict[str, Any]) -> None:
        every = module.config.eval.every
        if every and step % every == 0:
            scores = self.evaluator.evaluate(module.model).scores()
            outputs["metrics"] |= _publish_scores(module, step, scores)

    def stage_ends(self, module: ComposerModule) -> None:
        scores = self.state.results["eval"]
        scores["after_rl"] = self._evaluate(module, "after_rl", module.stage.settings.steps)
        overflows = BASELINE_OVERFLOWS if module.config.eval.baselines else ()
        scores["long_task_baselines"] = {
            overflow: self.evaluator.long_task_success(module.model, overflow) for overflow in overflows
        }

    def _evaluate(self, module: ComposerModule, name: str, step: int) -> dict[str, Any]:
        evaluation = self.evaluator.evaluate(module.model)
        if module.world.is_first:
            self.folder.write_episodes(f"{name}-sampled", evaluation.sampled)
            self.folder.write_episodes(f"{name}-greedy", evaluation.greedy)
        scores = evaluation.scores()
        _publish_scores(module, step, scores)
        return scores


class Logs(RunCallback):
    """Writes one line of metrics for each step, and its episodes. Only the first rank has this callback."""

    def step_ends(self, module: ComposerModule, step: int, outputs: dict[str, Any]) -> None:
        self.folder.add_metrics(outputs["metrics"])
        self.state.metrics_lines += 1
        if outputs["episodes"]:
            self.folder.write_episodes(f"{module.stage.name}-{step:06d}", outputs["episodes"])


class Checkpoints(RunCallback, Checkpoint):
    """Saves every `checkpoint.every` steps, and on a `StopRequest`, which then stops all ranks.

    The last step's checkpoint waits for the stage's final measurements, so it marks the whole stage as done.
    """

    def __init__(
        self, folder: RunFolder, state: RunState, started: float, others: Mapping[str, Callback] | None = None
    ) -> None:
        """`started` is when the run would have begun, by `time.monotonic`, had it never been interrupted.

        `others` are the user's callbacks, whose state is saved too.
        """
        super().__init__(folder, state)
        self.started, self.others = started, others or {}

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self.request = StopRequest(self.folder, pl_module.world)

    def on_train_start(self, *_: Any) -> None:
        # Lightning's own handler runs a collective, at whatever moment the signal comes. It puts the old ones back.
        self.request.listen()

    def on_fit_end(self, *_: Any) -> None:
        self.request.pass_on()

    def step_ends(self, module: ComposerModule, step: int, outputs: dict[str, Any]) -> None:
        left, every = module.stage.settings.steps - step, module.config.checkpoint.every
        if left:
            before_evaluation = module.stage.name == "rl" and left == 1  # which is long, and cannot stop midway
            self._save(module, step, due=bool(every) and (step % every == 0 or before_evaluation))

    def stage_ends(self, module: ComposerModule) -> None:
        self._save(module, module.stage.settings.steps, due=True)

    def _save(self, module: ComposerModule, step: int, due: bool) -> None:
        folder, world = self.folder, module.world
        if not (due or self.request.is_pending()):
            return
        if world.any(not all(local(weight).isfinite().all() for weight in module.model.parameters())):
            raise diverged(module.stage.name, step, "some weights are not finite")  # or this would replace a good one
        self.state.step, self.state.seconds = step, time.monotonic() - self.started
        self.state.optimizer = state_values(module.model, module.optimizer)
        self.state.qk_threshold = module.qk_threshold
        self.state.stage_state = module.stage.state_dict()
        self.state.callbacks = {name: callback_state(name, callback) for name, callback in self.others.items()}
        world.on_first(folder.sync_metrics)
        checkpoint = folder.checkpoint(module.stage.name, step)
        save_checkpoint(checkpoint, self.state, training_tensors(module), world, module.stage.save_files)
        world.on_first(lambda: folder.prune(module.config.checkpoint.keep))
        if self.request.is_pending():  # perhaps it came while saving
            self.request.stop(f"step {step} of {module.stage.name}")


def training_tensors(module: ComposerModule) -> dict[str, Tensor]:
    """All that a checkpoint holds: the model, its frozen copies and the optimizer's state."""
    return named_tensors({"model": module.model, **module.frozen_models}, module.optimizer)


def restore(module: ComposerModule, checkpoint: Path, state: RunState) -> None:
    """Put the module back as it was in the middle of its stage."""
    create_state(module.model, module.optimizer, state.optimizer)
    load_tensors(checkpoint, training_tensors(module))
    restore_values(module.model, module.optimizer, state.optimizer)
    module.stage.load_state_dict(state.stage_state)
    module.stage.load_files(checkpoint)


def _publish_scores(module: ComposerModule, step: int, scores: dict[str, Any]) -> dict[str, Any]:
    flat = {f"eval/{name}": value for name, value in scores.items() if not isinstance(value, dict)}
    if module.logger and module.world.is_first:
        module.logger.log_metrics({name: value for name, value in flat.items() if value is not None}, step)
    return flat
