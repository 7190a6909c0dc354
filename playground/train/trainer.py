"""Lightning's `Trainer`, set up for one stage."""

from collections.abc import Sequence
from pathlib import Path

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment

from playground.model.kernels.allocator import keep_freed_memory
from playground.module import ComposerModule
from playground.runs.lightning_setup import RankStrategy, StageProgress, interruptible, without_advice


def fit(
    module: ComposerModule, callbacks: Sequence[Callback], logger: Logger | None = None, folder: Path | None = None
) -> None:
    """Train `module` through its stage, on the device and the ranks that its world has."""
    keep_freed_memory()
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    with without_advice(), interruptible():
        trainer = Trainer(
            strategy=RankStrategy(module.world),
            accelerator=module.world.device.type,
            devices=1,
            max_epochs=1,  # the dataloader yields each step number once
            logger=logger or False,
            log_every_n_steps=1,
            default_root_dir=folder,
            limit_val_batches=0,  # callbacks evaluate, on every rank in step
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),  # or it pickles
            enable_model_summary=False,
            callbacks=[*callbacks, *([] if has_bar else [StageProgress(module.stage.name)])],
            plugins=[LightningEnvironment()],  # the launcher owns the processes, even under SLURM
        )
        trainer.fit(module)
