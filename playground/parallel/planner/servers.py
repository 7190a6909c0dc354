"""What the inference servers' share of the GPUs can hold. All of it is an estimate from the model's sizes."""

import math
from typing import Any

from playground.common.errors import InputError
from playground.config import Config
from playground.model.architecture import Architecture
from playground.parallel.costs import count_parameters

USABLE = 0.9  # of a GPU's memory, for weights and cache


def check_split(config: Config, gpus: int, server_gpus: int, server_tp: int) -> None:
    if server_gpus and config.rl.engine.name == "builtin":
        raise InputError("--server-gpus: the built-in engine uses no server. Pass rl.engine=\"vllm(url='…')\".")
    if server_gpus >= gpus:
        raise InputError(f"--server-gpus {server_gpus} leaves none of the {gpus} GPUs to train. --gpus counts both.")
    if server_gpus % server_tp or (server_tp > 1 and not server_gpus):
        raise InputError(
            f"--server-tp {server_tp}: each server takes so many of --server-gpus, which is {server_gpus}."
        )


def plan_servers(config: Config, arch: Architecture, gpus: int, tp: int, gpu_gb: float, ranks: int) -> dict[str, Any]:
    """Servers of `tp` GPUs each, with tensor parallelism. It cannot split MLA's one latent, which every GPU keeps."""
    if arch.heads % tp:
        raise InputError(f"--server-tp {tp} must divide the model's {arch.heads} attention heads.")
    number = 4 if config.precision == "fp32" else 2
    weights = count_parameters(arch)[0] * number / tp
    heads, width = arch.cached_shape
    context = config.agent.context * arch.layers * math.ceil(heads / tp) * width * number
    each = max(int((USABLE * gpu_gb * 1e9 - weights) // context), 0)
    queued = config.rl.groups * config.rl.group_size * (1 + config.rl.staleness)
    return {
        "gpus": gpus,
        "count": gpus // tp,
        "tp": tp,
        "weights_gib": weights / 2**30,
        "full_contexts": each * (gpus // tp),
        "episodes_in_play": min(queued, ranks * config.parallel.rollouts),
        "fits": each > 0,
    }


def describe_servers(servers: dict[str, Any]) -> list[str]:
    shape = f"{servers['count']:,} servers × {servers['tp']} tp"
    verdict = "" if servers["fits"] else "  with no room for a context"
    return [
        "",
        f"{servers['gpus']:,} of the GPUs sample and do not train, as {shape} (estimate)",
        f"  {'GiB of weights on a GPU':<26}{servers['weights_gib']:>10.3f}{verdict}",
        f"  {'full contexts in the caches':<28}{servers['full_contexts']:>8,}",
        f"  {'episodes in play, at most':<28}{servers['episodes_in_play']:>8,}",
    ]
