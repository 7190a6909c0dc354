"""Which parameters Muon takes, and in which blocks it orthogonalises them. The choices follow Kimi K2."""

from typing import Any

from torch import nn

from playground.model.transformer import Transformer


def parameter_groups(model: Transformer, *, per_head: bool = True, per_expert: bool = True) -> list[dict[str, Any]]:
    """Groups for `playground.muon.Muon`.

    Leading dimensions are a stack of independent matrices, unless `flatten` joins them into one.
    `row_blocks` cuts each matrix into that many blocks of rows, which are orthogonalised apart.
    """
    arch = model.architecture
    # The output's heads lie along its columns, so it stays whole.
    heads = dict.fromkeys(("q_up", "kv_up", "query"), arch.heads) | dict.fromkeys(("key", "value"), arch.kv_heads)

    def options(name: str, parameter: nn.Parameter) -> dict[str, Any]:
        if parameter.ndim == 1:
            return {"algorithm": "adamw", "row_blocks": 1, "weight_decay": 0.0}
        if name in ("decoder.embedding", "head"):
            return {"algorithm": "adamw", "row_blocks": 1}
        if parameter.ndim == 3 and not per_expert:
            return {"algorithm": "muon", "row_blocks": 1, "flatten": True}
        if name.endswith(".gate_up"):
            return {"algorithm": "muon", "row_blocks": 2}
        return {"algorithm": "muon", "row_blocks": heads.get(name.rpartition(".")[2], 1) if per_head else 1}

    groups: dict[tuple, dict[str, Any]] = {}
    for name, parameter in model.named_parameters():
        chosen = options(name.removesuffix(".weight"), parameter)
        groups.setdefault(tuple(chosen.items()), {"params": [], **chosen})["params"].append(parameter)
    return list(groups.values())
