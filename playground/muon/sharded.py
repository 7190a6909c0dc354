"""Muon on sharded weights. Everything but Newton-Schulz is elementwise, and runs on each rank's shard.

Same-shaped shards are stacked, and each stack is a task:

    1. The replicas divide its matrices among themselves.
    2. An all-to-all turns every rank's slice of many matrices into the whole of a few.
    3. Each rank orthogonalises those, so every matrix is done exactly once.
    4. A second all-to-all returns the slices, and an all-gather completes the replicas.

Shards that already hold whole heads or experts skip both all-to-alls. A task is a generator that yields
whenever it has to wait for the network, so that the others can compute meanwhile.
"""

import time
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from playground.muon import blocks
from playground.muon.blocks import Method
from playground.muon.optimizer import Muon

IN_FLIGHT = 3
TASK_ELEMENTS = 2**26  # of one rank's shards in one stack, which bounds a task's buffers

StackTask = Generator[Any, None, None]  # yields the collective that it waits for, or None


class Span(NamedTuple):
    """One bar of a timeline, in seconds."""

    task: int
    kind: str
    start: float
    end: float


@dataclass(frozen=True)
class Cut:
    """How FSDP has spread a parameter: its mesh begins with the replicas, and then the shards."""

    replicas: dist.ProcessGroup
    shards: dist.ProcessGroup
    rows: tuple[int, ...] | None
    """The rows of each matrix that each shard holds, or None if all of them hold whole blocks."""

    @classmethod
    def of(cls, parameter: Any, block_rows: int) -> "Cut":
        """The cut of a sharded parameter whose blocks have so many rows."""
        mesh, height = parameter.device_mesh, parameter.shape[-2]
        replicas, shards = mesh.get_group(0), mesh.get_group(1)
        most = -(-height // shards.size())  # FSDP fills the first shards, and may leave the last ones empty
        if parameter.placements[1].dim != parameter.ndim - 2 or most % block_rows == 0:
            return cls(replicas, shards, None)
        return cls(replicas, shards, tuple(min(most, max(height - i * most, 0)) for i in range(shards.size())))


class ShardedMuon(Muon):
    """Muon for parameters that `fully_shard` has spread over a (replicas, shards) mesh."""

    timeline: list[Span] | None = None
    """Set it to a list to record when this rank computes and communicates. The times hold on CPUs only."""

    def orthogonalise(self, params: Sequence[Tensor], directions: list[Tensor], methods: list[Method]) -> list[Tensor]:
        """This rank's shards of the updates, from its shards of the directions."""
        stacks = defaultdict(list)
        for i, (parameter, method) in enumerate(zip(params, methods, strict=True)):
            stacks[parameter.shape, method, Cut.of(parameter, method.shape[0])].append(i)

        updates = list(directions)
        tasks: list[StackTask] = []
        for (shape, method, cut), members in stacks.items():
            size = max(TASK_ELEMENTS * cut.shards.size() // shape.numel(), 1)
            for start in range(0, len(members), size):
                tasks.append(self._task(len(tasks), updates, members[start : start + size], method, cut))
        interleave(tasks, IN_FLIGHT)
        return updates

    def _task(self, number: int, updates: list[Tensor], members: list[int], method: Method, cut: Cut) -> StackTask:
        """Replace the directions `updates[members]` with their orthogonalised form."""
        local = torch.stack([updates[i] for i in members])
        pieces = local.flatten(0, -3) if cut.rows else local.reshape(-1, *method.shape)  # (matrices, my rows, n)
        per_replica = shares(len(pieces), cut.replicas.size(), first=number)
        mine = pieces.split(per_replica)[cut.replicas.rank()]

        if cut.rows is None:
            mine = self._compute(number, mine, method)
        else:
            mine = yield from self._exchange(number, mine, method, cut.shards, cut.rows)
        if cut.replicas.size() > 1:
            mine = yield from self._complete(number, mine, per_replica, cut.replicas)
        for i, update in zip(members, mine.reshape_as(local), strict=True):
            updates[i] = update

    def _exchange(
        self, number: int, slices: Tensor, method: Method, group: dist.ProcessGroup, rows: tuple[int, ...]
    ) -> Generator[Any, None, Tensor]:
        """Orthogonalise matrices of which this rank holds the slices (matrices, rows[rank], n)."""
        count, height, width = slices.shape
        per_shard = shares(count, group.size(), first=number)
        owned = per_shard[group.rank()]
        held = [matrices * height for matrices in per_shard]  # rows that I hold of each rank's matrices
        needed = [owned * its_rows for its_rows in rows]  # rows that each rank holds of mine

        flat, received = slices.flatten(0, 1), slices.new_empty(sum(needed), width)
        work = dist.all_to_all_single(received, flat, needed, held, group, async_op=True)
        yield self._watch(number, "all-to-all", work)

        parts = [part.view(owned, its_rows, width) for part, its_rows in zip(received.split(needed), rows, strict=True)]
        whole = self._compute(number, torch.cat(parts, dim=1), method)
        results = torch.cat([part.flatten(0, 1) for part in whole.split(list(rows), dim=1)])

        work = dist.all_to_all_single(flat, results, held, needed, group, async_op=True)
        yield self._watch(number, "all-to-all", work)
        return flat.view_as(slices)

    def _complete(
        self, number: int, mine: Tensor, counts: list[int], group: dist.ProcessGroup
    ) -> Generator[Any, None, Tensor]:
        """Join this replica's results with those of the others."""
        padded = mine.new_zeros(max(counts), *mine.shape[1:])
        padded[: len(mine)] = mine
        gathered = [torch.empty_like(padded) for _ in counts]
        if padded.numel():
            yield self._watch(number, "all-gather", dist.all_gather(gathered, padded, group, async_op=True))
        else:
            yield None  # an empty shard still takes its turn, to keep all ranks' tasks in the same order
        return torch.cat([part[:count] for part, count in zip(gathered, counts, strict=True)])

    def _compute(self, number: int, matrices: Tensor, method: Method) -> Tensor:
        if not matrices.numel():
            return matrices
        start = time.perf_counter()
        (result,) = blocks.orthogonalise([matrices], [method])
        if self.timeline is not None:
            self.timeline.append(Span(number, "Newton-Schulz", start, time.perf_counter()))
        return result

    def _watch(self, number: int, kind: str, work: Any) -> Any:
        timeline, start = self.timeline, time.perf_counter()
        if timeline is not None:
            work.get_future().add_done_callback(
                lambda _: timeline.append(Span(number, kind, start, time.perf_counter()))
            )
        return work


def interleave(tasks: Iterable[StackTask], in_flight: int) -> None:
    """Run a few tasks at a time, in turn. The order never depends on timing, so all ranks' collectives match up."""
    waiting = deque(tasks)
    running: deque[tuple[StackTask, Any]] = deque()
    while waiting or running:
        has_room = waiting and len(running) < in_flight
        task, work = (waiting.popleft(), None) if has_room else running.popleft()
        if work is not None:
            work.wait()
        try:
            running.append((task, next(task)))
        except StopIteration:
            continue


def shares(count: int, ranks: int, first: int) -> list[int]:
    """Divide `count` as evenly as possible. The remainder starts at rank `first`, so no rank gets every task's."""
    return [count // ranks + ((rank - first) % ranks < count % ranks) for rank in range(ranks)]
