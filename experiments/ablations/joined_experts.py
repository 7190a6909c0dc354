"""Muon that takes all of a layer's experts together, and changes nothing else.

`optimizer.per_expert=false` would also join each gate to its up projection, which is a second change.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from playground import Config
from playground.muon import Muon
from playground.muon.blocks import Method
from playground.parallel import World
from playground.parallel.optimizers import muon


class JoinedExperts(Muon):
    """A layer's experts have three blocks: all their gates, all their up projections and all the rest."""

    def orthogonalise(self, params: Sequence[Tensor], directions: list[Tensor], methods: list[Method]) -> list[Tensor]:
        return list(map(self._update, params, directions, methods))

    def _update(self, weight: Tensor, direction: Tensor, method: Method) -> Tensor:
        if weight.ndim != 3:
            return super().orthogonalise([weight], [direction], [method])[0]
        experts, (rows, columns) = len(weight), method.shape
        joined = direction.view(experts, -1, rows, columns).transpose(0, 1).contiguous()  # (projections, E, m, n)
        (update,) = super().orthogonalise([weight], [joined], [method._replace(shape=(experts * rows, columns))])
        return update.transpose(0, 1).reshape(weight.shape)


def joined(groups: list[dict[str, Any]], config: Config, world: World) -> Muon:
    return JoinedExperts(muon(groups, config, world).param_groups)
