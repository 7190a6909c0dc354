"""Sharing a CPU between the sampler and the graders."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from playground.model.transformer import Transformer

SMALL_HIDDEN = 128


@contextmanager
def sparing_cores(cores: int, model: Transformer) -> Iterator[None]:
    """Leaves so many cores free while a small model samples.

    More threads make it no faster, and it is far slower when a test takes the core of one of them.
    """
    threads = torch.get_num_threads()
    spares = cores and threads > 1 and model.device.type == "cpu" and model.architecture.hidden <= SMALL_HIDDEN
    if spares:
        torch.set_num_threads(max(threads - cores, 1))
    try:
        yield
    finally:
        if spares:
            torch.set_num_threads(threads)
