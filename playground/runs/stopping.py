"""Asking a run to save and stop: by SIGTERM, by Ctrl-C, or by a file called STOP in its folder."""

import logging
import os
import signal
import threading
from contextlib import suppress
from typing import Any, NoReturn

from playground.common.errors import Stopped
from playground.parallel import World
from playground.runs.folder import RunFolder

log = logging.getLogger(__name__)


class StopRequest:
    """A signal is only noted, since the ranks must all stop after the same step."""

    def __init__(self, folder: RunFolder, world: World) -> None:
        self.file, self.world = folder.stop_request, world
        self.received: int | None = None

    def listen(self) -> None:
        """Ctrl-C is left alone in a program that has its own use for it."""
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._note)
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, self._note)

    def _note(self, number: int, _: Any) -> None:
        self.received = number
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            if self.world.is_first:
                with suppress(OSError):  # not `print`, which the signal may have interrupted
                    os.write(2, b"\nSaving after this step. Press Ctrl-C again to stop at once.\n")

    def is_pending(self) -> bool:
        return self.world.any(self.received is not None or (self.world.is_first and self.file.exists()))

    def stop(self, place: str) -> NoReturn:
        """End the run, which has just been saved at `place`."""
        log.info("Stopped after %s, and saved. Run it again to resume.", place)  # before any rank can exit
        self.world.on_first(lambda: self.file.unlink(missing_ok=True))
        if self.world.any(self.received == signal.SIGINT):
            raise KeyboardInterrupt
        raise Stopped(f"The run stopped after {place}.")

    def pass_on(self) -> None:
        """For a signal that came after a stage's last save, once the earlier handlers are back."""
        if self.received is not None:
            signal.raise_signal(self.received)
