"""Many ranks against one process. The checks are in ranks.py, and one launch runs them all."""

import json
import os
import runpy
from pathlib import Path
from unittest import mock

import pytest
import torch
from forked import on_ranks, script
from torch.multiprocessing.spawn import ProcessException
from transformers import DeepseekV3Config, DeepseekV3ForCausalLM, GraniteMoeConfig, GraniteMoeForCausalLM

from playground import load_config
from playground.parallel.planner import plan

SCRIPT = Path(__file__).with_name("ranks.py")
LISTED = runpy.run_path(str(SCRIPT))
GPUS = torch.cuda.device_count()
RANKS = 2 ** (min(GPUS, 8).bit_length() - 1) if GPUS > 1 else 8


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    out = tmp_path_factory.mktemp("ranks")
    sizes = {"hidden_size": 32, "intermediate_size": 36, "moe_intermediate_size": 12, "vocab_size": 61}
    layers = {"num_hidden_layers": 2, "first_k_dense_replace": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    experts = {"n_routed_experts": 6, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}
    config = DeepseekV3Config(**sizes, **layers, **experts, q_lora_rank=10, kv_lora_rank=9)
    DeepseekV3ForCausalLM(config).save_pretrained(out / "deepseek")
    config = GraniteMoeConfig(**sizes, num_hidden_layers=1, num_attention_heads=4, num_local_experts=6)
    GraniteMoeForCausalLM(config).save_pretrained(out / "granite")
    try:
        with mock.patch.dict(os.environ, {} if GPUS > 1 else {"CUDA_VISIBLE_DEVICES": ""}):
            on_ranks(RANKS, script, SCRIPT, out)
    except ProcessException as error:
        return out, error
    return out, None


@pytest.mark.parametrize("check", LISTED["CHECKS"])
def test_ranks_agree_with_one_process(launched, check):
    out, error = launched
    passed = (out / "passed.txt").read_text().splitlines() if (out / "passed.txt").exists() else []
    failures = sorted(out.glob("failed-*.txt"), key=os.path.getmtime)
    assert check in passed, f"The launch ended at:\n{failures[0].read_text() if failures else error}"


def test_plug_ins_under_context_and_expert_parallelism(tmp_path, monkeypatch):
    checks = list(LISTED["ON_TWO_RANKS"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    on_ranks(2, script, SCRIPT, tmp_path, *checks)
    assert (tmp_path / "passed.txt").read_text().splitlines() == checks


def test_the_plan_counts_what_a_rank_really_holds(launched):
    measured = json.loads((launched[0] / "memory.json").read_text())
    config = load_config(None, measured["overrides"])
    planned = plan(config, config.model.architecture, measured["ranks"])["counted_gib"]
    assert {kind: planned[kind] * 2**30 for kind in measured["bytes"]} == pytest.approx(measured["bytes"], rel=0.01)


def test_sharded_code_on_a_mesh_of_one(tmp_path):
    """All that a single GPU can check of it."""
    checks = ["rl: everything, recomputed", "bf16"]
    on_ranks(1, script, SCRIPT, tmp_path, *checks)
    assert (tmp_path / "passed.txt").read_text().splitlines() == checks
