"""Waiting for a rank that is slow, while still giving up on one that has frozen or gone."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from threading import Event, Thread

BEAT_SECONDS = 0.25


@contextmanager
def heartbeat(on_any_rank: Callable[[bool], bool]) -> Iterator[None]:
    """A thread keeps asking whether any rank is still at work, so no collective waits for longer than a beat."""
    done = Event()
    all_done: Future[None] = Future()

    def beat() -> None:
        try:
            while on_any_rank(not done.wait(BEAT_SECONDS)):
                pass
            all_done.set_result(None)
        except RuntimeError as lost_rank:
            all_done.set_exception(lost_rank)

    Thread(target=beat, name="heartbeat", daemon=True).start()
    try:
        yield
    except BaseException:
        done.set()
        wait([all_done], timeout=4 * BEAT_SECONDS)  # enough if all ranks have failed alike. The others may be stuck
        raise
    done.set()
    all_done.result()
