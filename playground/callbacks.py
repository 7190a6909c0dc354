"""What happens around the training step: measuring, logging and saving. Lightning calls them in the order given."""

import logging
import signal
import threading
import time
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor

from playground.errors import Stopped
from playground.evaluate import Evaluator
from playground.module import ComposerModule
from playground.parallel import World
from playground.parallel.costs import peak_flops, peak_memory_gib, training_flops
from playground.runs.checkpoint import RunState, named_tensors, save_checkpoint
from playground.runs.folder import RunFolder
from playground.stages.pretrain import Pretrain

log = logging.getLogger(__name__)

BASELINE_OVERFLOWS = ("truncate", "stop")


class RunCallback(Callback):
    """Hooks in terms of the stage's own steps. A stage that is resumed does not begin again."""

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
        metrics, world, seconds = outputs["metrics"], module.world, time.perf_counter() - self.started
        self.state.results[module.stage.name]["train_seconds"] += seconds
        memory = world.max(torch.tensor(peak_memory_gib(world.device))).item()
        metrics |= {"seconds": seconds, "tokens_per_second": metrics["input_tokens"] / seconds, "memory_gib": memory}
        if peak := peak_flops(world.device, world.precision):
            length = metrics["input_tokens"] / max(metrics["sequences"], 1)
            flops = training_flops(module.model.architecture, metrics["input_tokens"], length)
            metrics["mfu"] = flops / (seconds * peak * world.size)


class Validation(RunCallback):
    def stage_ends(self, module: ComposerModule) -> None:
        if isinstance(module.stage, Pretrain):
            self.state.results["pretrain"]["val_loss"] = module.stage.validation_loss(module.model)


class HeldOutScores(RunCallback):
    """Evaluates before RL, after it, and every `eval.every` steps."""

    def __init__(self, folder: RunFolder, state: RunState, evaluator: Evaluator) -> None:
        super().__init__(folder, state)
        self.evaluator = evaluator

    def stage_begins(self, module: ComposerModule) -> None:
        self.state.results["eval"] = {"before_rl": self._evaluate(module, "before_rl")}

    def step_ends(self, module: ComposerModule, step: int, outputs: dict[str, Any]) -> None:
        if (every := module.config.eval.every) and step % every == 0:
            scores = self.evaluator.evaluate(module.model).scores()
            outputs["metrics"] |= {f"eval/{name}": value for name, value in scores.items() if name != "families"}

    def stage_ends(self, module: ComposerModule) -> None:
        scores = self.state.results["eval"]
        scores["after_rl"] = self._evaluate(module, "after_rl")
        scores["long_task_baselines"] = {
            overflow: self.evaluator.long_task_success(module.model, overflow) for overflow in BASELINE_OVERFLOWS
        }

    def _evaluate(self, module: ComposerModule, name: str) -> dict[str, Any]:
        evaluation = self.evaluator.evaluate(module.model)
        if module.world.is_first:
            self.folder.write_episodes(f"{name}-sampled", evaluation.sampled)
            self.folder.write_episodes(f"{name}-greedy", evaluation.greedy)
        return evaluation.scores()


class Logs(RunCallback):
    """One line of metrics for each step, and its episodes. Only the first rank has this callback."""

    def step_ends(self, module: ComposerModule, step: int, outputs: dict[str, Any]) -> None:
        self.folder.add_metrics(outputs["metrics"])
        self.state.metrics_lines += 1
        if outputs["episodes"]:
            self.folder.write_episodes(f"{module.stage.name}-{step:06d}", outputs["episodes"])


class Checkpoints(RunCallback, Checkpoint):
    """The last step's checkpoint waits for the stage's final measurements, so it marks the whole stage as done.

    SIGTERM, or a file called STOP in the run folder, makes all ranks save and stop after the step that they are in.
    """

    def __init__(self, folder: RunFolder, state: RunState, started: float) -> None:
        """`started` is when the run would have begun, by `time.monotonic`, had it never been interrupted."""
        super().__init__(folder, state)
        self.started, self.terminated = started, False

    def on_train_start(self, *_: Any) -> None:
        # Lightning's own handler runs a collective, at whatever moment the signal comes. It puts the old one back.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "terminated", True))

    def step_ends(self, module: ComposerModule, step: int, outputs: dict[str, Any]) -> None:
        left, every = module.stage.settings.steps - step, module.config.checkpoint.every
        if left:
            before_evaluation = module.stage.name == "rl" and left == 1  # which is long, and cannot stop midway
            self._save(module, step, due=bool(every) and (step % every == 0 or before_evaluation))

    def stage_ends(self, module: ComposerModule) -> None:
        self._save(module, module.stage.settings.steps, due=True)

    def _save(self, module: ComposerModule, step: int, due: bool) -> None:
        folder, world = self.folder, module.world
        if not (due or self._asked_to_stop(world)):
            return
        self.state.step, self.state.seconds = step, time.monotonic() - self.started
        world.on_first(folder.sync_metrics)
        save_checkpoint(folder.checkpoint(module.stage.name, step), self.state, training_tensors(module), world)
        world.on_first(lambda: folder.prune(module.config.checkpoint.keep))
        if self._asked_to_stop(world):  # perhaps while saving
            place = f"step {step} of {module.stage.name}"
            log.info("Stopped after %s, and saved. Run it again to resume.", place)  # before any rank can exit
            world.on_first(lambda: folder.stop_request.unlink(missing_ok=True))
            raise Stopped(f"The run stopped after {place}.")

    def _asked_to_stop(self, world: World) -> bool:
        return world.any(self.terminated or (world.is_first and self.folder.stop_request.exists()))


def training_tensors(module: ComposerModule) -> dict[str, Tensor]:
    return named_tensors({"model": module.model, **module.companions}, module.optimizer)
