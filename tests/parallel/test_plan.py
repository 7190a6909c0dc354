import re

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from playground import InputError, load_config
from playground.model.architecture import Architecture
from playground.model.transformer import Transformer
from playground.muon.sharded import interleave, shares
from playground.parallel.context import ContextGroup
from playground.parallel.costs import count_parameters, training_flops
from playground.parallel.layout import check_layout
from playground.parallel.planner import describe, plan


def planned(path, gpus, *overrides):
    config = load_config(path, overrides)
    return plan(config, config.model.architecture, gpus)


def test_kimi_fits_on_1024_gpus_and_not_on_8(experiments):
    kimi = experiments / "cluster" / "kimi-k2.5.yaml"
    large = planned(kimi, 1024)
    assert (large["parameters"], large["active_parameters"]) == (1_026_408_209_408, 32_861_477_888)
    assert large["fits"]
    assert large["counted_gib"]["weights"] > large["parameters"] * 4 / 1024 / 2**30
    small = planned(kimi, 8, "parallel={ep: 8, expert_shard: 1, dense_shard: 8}")
    assert not small["fits"]
    assert small["counted_gib"]["weights"] == pytest.approx(small["parameters"] * 4 / 8 / 2**30, rel=1e-3)
    assert "does NOT fit" in describe(small)


@pytest.mark.parametrize("gpus", [1, 8])
@pytest.mark.parametrize(("name", "copies"), [("SGD", 0), ("RMSprop", 1), ("AdamW", 2)])
def test_state_that_an_optimizer_makes_in_its_first_step_is_counted(experiments, gpus, name, copies):
    overrides = [f"optimizer.algorithm=torch.optim:{name}", f"parallel.ep={gpus}", f"parallel.dense_shard={gpus}"]
    result = planned(experiments / "toy.yaml", gpus, *overrides)
    held = result["counted_gib"]
    assert held["optimizer"] == pytest.approx(copies * held["weights"], rel=0.01)
    assert result["estimated_traffic_gib"]["muon"] == 0


def test_the_longest_sequences_set_the_peak_whichever_step_is_largest(experiments):
    assert not planned(experiments / "cluster/node.yaml", 8, "pretrain={sequence_length: 131072, sequences: 8}")["fits"]


@pytest.mark.parametrize(("name", "gpus"), [("cluster/node", 8), ("cluster/nodes", 32), ("toy", 1)])
def test_the_shipped_sizes_fit(experiments, name, gpus):
    assert planned(experiments / f"{name}.yaml", gpus)["fits"]


@pytest.mark.parametrize(
    ("name", "gpus", "parameters"),
    [("qwen3-gpu", 1, 1_720_574_976), ("qwen3-node", 8, 8_190_735_360), ("moonlight-node", 8, 15_960_108_544)],
)
def test_the_open_models_fit(experiments, name, gpus, parameters):
    """Their configs repeat the sizes of `model.source`, so that this needs no download."""
    result = planned(experiments / "cluster" / f"{name}.yaml", gpus)
    assert (result["parameters"], result["fits"]) == (parameters, True)


def test_grouped_attention_caches_and_gathers_its_keys_and_values(experiments):
    result = planned(
        experiments / "cluster/qwen3-node.yaml", 8, "parallel.cp=2", "model.layers=2", "model.dense_layers=2"
    )
    per_token = 2 * 2 * 8 * 128 * 2 / 2**30  # layers, keys and values, heads, width, bytes
    assert result["estimated_gib"]["rollouts"]["cache"] == 2.5 * 8 * 8192 * per_token
    assert result["estimated_traffic_gib"]["context_all_gather"] == 3 * (32 * 8 * 8192 / 8) * per_token


@pytest.mark.parametrize(
    ("ranks", "overrides", "problem"),
    [
        (8, ["parallel.cp=3"], "parallel.cp=3 does not divide"),
        (8, ["parallel.ep=4", "parallel.expert_shard=4"], "parallel.ep=4 × parallel.expert_shard=4"),
        (6, ["parallel.ep=3"], "does not divide the 8 experts"),
        (6, ["parallel.expert_shard=3"], "neither a rank's experts nor their rows"),
        (1, ["parallel.dense_shard=2"], "accelerate launch"),
    ],
)
def test_an_impossible_layout_is_refused_with_possible_ones(ranks, overrides, problem):
    config = load_config(None, overrides)
    with pytest.raises(InputError, match=problem) as refusal:
        check_layout(config, ranks, config.model)
    suggestions = re.findall(r"\n  (.*)", str(refusal.value))
    assert suggestions
    for suggestion in suggestions:
        check_layout(load_config(None, suggestion.split()), ranks, config.model)


def test_cp_ranks_get_equal_attention_work():
    keys_seen = torch.arange(1, 65)[None]
    assert len({int(ContextGroup(object(), rank, 4).split(keys_seen).sum()) for rank in range(4)}) == 1


def test_flops_are_six_for_each_active_weight_plus_attention():
    arch = load_config(None, ["model.tie_embeddings=true"]).model.architecture
    assert training_flops(arch, 10, 0) == 60 * count_parameters(arch)[1]
    assert training_flops(arch, 1, 100) - training_flops(arch, 1, 0) == 6 * 50 * arch.layers * arch.heads * 40


def test_flops_of_grouped_attention_equal_torchs_count():
    arch = Architecture(attention="grouped", kv_heads=2, head_dim=24, dense_layers=3)
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        Transformer(arch)(torch.zeros(1, 50, dtype=torch.long)).sum().backward()
    # torch counts the masked half of attention too.
    assert training_flops(arch, 50, 2 * 50) == pytest.approx(counter.get_total_flops(), rel=0.005)


def test_other_tasks_compute_while_one_waits():
    events = []

    class Transfer(str):
        def wait(self):
            events.append(f"wait {self}")

    def task(name):
        events.append(f"send {name}")
        yield Transfer(name)
        events.append(f"compute {name}")

    interleave(map(task, "abc"), in_flight=2)
    assert events == ["send a", "send b", "wait a", "compute a", "send c", "wait b", "compute b", "wait c", "compute c"]


def test_remainders_go_round_the_ranks():
    assert [shares(5, 4, first) for first in (0, 3)] == [[2, 1, 1, 1], [1, 1, 1, 2]]


def test_gpus_that_serve_do_not_train(experiments):
    path, engine = experiments / "cluster" / "qwen3-node.yaml", "rl.engine=vllm(url='http://127.0.0.1:8000')"
    config = load_config(path, ["parallel.dense_shard=4", engine])
    arch = config.model.architecture
    split, whole = plan(config, arch, 8, server_gpus=4, server_tp=2), planned(path, 4, "parallel.dense_shard=4")
    assert (split["gpus"], split["training_gpus"], split["servers"]["count"]) == (8, 4, 2)
    assert split["counted_gib"] == whole["counted_gib"]
    assert "rollouts" in whole["estimated_gib"] and "rollouts" not in split["estimated_gib"]
    # Qwen3-8B is 16.4 GB in bf16, and a token's keys and values are 2 × 36 layers × 8 heads × 128 × 2 bytes.
    room = 2 * 0.9 * 80e9 - 16.38e9
    assert split["servers"]["full_contexts"] == pytest.approx(2 * room / 147_456 / config.agent.context, abs=2)
    assert "4 of the GPUs sample" in describe(split)
    assert not plan(config, arch, 8, gpu_gb=9, server_gpus=4, server_tp=2)["servers"]["fits"]
    for gpus, tp, problem in [(8, 1, "leaves none"), (4, 3, "each server takes"), (0, 2, "each server takes")]:
        with pytest.raises(InputError, match=problem):
            plan(config, arch, 8, server_gpus=gpus, server_tp=tp)
    with pytest.raises(InputError, match="built-in engine uses no server"):
        plan(load_config(path), arch, 16, server_gpus=8)
