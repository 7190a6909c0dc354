"""Fitting Lightning to a run: ranks that it did not start, the progress bar, its advice and Ctrl-C."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch.callbacks import RichProgressBar
from lightning.pytorch.strategies import SingleDeviceStrategy

from playground.parallel import World


class RankStrategy(SingleDeviceStrategy):
    """Tells Lightning which rank it runs on. The model arrives sharded and in place, so Lightning must not move it."""

    def __init__(self, world: World) -> None:
        super().__init__(world.device)
        self.world, self.global_rank, self.world_size = world, world.rank, world.size
        self.local_rank = int(os.environ.get("LOCAL_RANK", "0"))

    @property
    def is_global_zero(self) -> bool:
        return self.world.is_first

    def barrier(self, *_: Any, **__: Any) -> None:
        self.world.any(False)

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        return self.world.on_first(lambda: obj)

    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        return not self.world.any(not decision) if all else self.world.any(decision)

    def model_to_device(self) -> None:
        pass

    def teardown(self) -> None:
        pass


class StageProgress(RichProgressBar):
    """A progress bar on standard error, named after the stage instead of the epoch."""

    def __init__(self, name: str) -> None:
        super().__init__(leave=True, console_kwargs={"stderr": True})
        self.name = name

    def get_metrics(self, *arguments: Any) -> dict[str, Any]:
        return {name: value for name, value in super().get_metrics(*arguments).items() if name != "v_num"}

    def _get_train_description(self, current_epoch: int) -> str:
        return f"{self.name:<10}"


@contextmanager
def interruptible() -> Iterator[None]:
    """Lets Ctrl-C reach the caller. Lightning would exit with status 1, and may leave the key switched off."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as ending:
        if not isinstance(ending.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        raise ending.__context__ from None


@contextmanager
def without_advice() -> Iterator[None]:
    """Hides Lightning's tips on dataloader workers and the like, which do not apply to a loader of step numbers."""
    logger = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\..*")
            yield
    finally:
        logger.setLevel(level)
