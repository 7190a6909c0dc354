import copy
import json

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

from playground.model.architecture import Architecture
from playground.model.cache import Cache
from playground.model.transformer import Transformer

SIZES = {"vocab_size": 61, "hidden_size": 48, "intermediate_size": 40, "num_hidden_layers": 3, "rms_norm_eps": 1e-3}
SIZES |= {"num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 1024}
EXPERTS = {"moe_intermediate_size": 12, "num_experts_per_tok": 2}
LATENTS = {"q_lora_rank": 14, "kv_lora_rank": 11, "qk_nope_head_dim": 7, "qk_rope_head_dim": 12, "v_head_dim": 5}
FAMILY_SIZES = {
    "llama": {},
    "qwen3": {"head_dim": 10},
    "qwen3_moe": EXPERTS | {"num_experts": 5},
    "granitemoe": {"num_local_experts": 5, "embedding_multiplier": 3.0, "residual_multiplier": 0.4}
    | {"attention_multiplier": 0.1, "logits_scaling": 1.7},
    "deepseek_v3": EXPERTS
    | LATENTS
    | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "num_key_value_heads": 6},
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def make_model():
    """A small model whose weights are large enough that every part shows in the logits."""

    def make(**changes):
        sizes = {"vocab_size": 50, "hidden": 32, "dense_width": 48, "expert_width": 16, "q_rank": 12, "kv_rank": 20}
        model = Transformer(Architecture(**{"init_std": 0.2} | sizes | changes))
        for router in model.routers:
            router.bias.normal_(std=0.1)
        return model

    return make


@pytest.fixture
def model(make_model):
    return make_model()


@pytest.fixture
def make_oracle():
    """A tiny model of transformers' own, with large weights."""

    def make(model_type, **changes):
        config = AutoConfig.for_model(model_type, **copy.deepcopy(SIZES | FAMILY_SIZES[model_type] | changes))
        oracle = AutoModelForCausalLM.from_config(config, experts_implementation="eager").eval()
        for name, tensor in oracle.state_dict().items():
            tensor.normal_(mean=1.0 if "norm" in name else 0.0, std=0.2)
        return oracle

    return make


@pytest.fixture
def logit_error():
    """The largest difference from an oracle's logits: in a full pass, and through the cache."""

    @torch.no_grad()
    def measure(model, oracle, tokens):
        expected, length = oracle(tokens).logits, tokens.shape[1]
        cache, positions = (
            Cache(model.architecture, model.device, torch.float32),
            torch.arange(length).expand_as(tokens),
        )
        pieces = [length - 8, 5, 1, 1, 1]
        calls = zip(tokens.split(pieces, 1), positions.split(pieces, 1), strict=True)
        cached = torch.cat([model(*columns, cache=cache) for columns in calls], 1)
        error = torch.stack([model(tokens), cached]).sub(expected).abs().max().item()
        print(f"logits differ by at most {error:.1e}")
        return error

    return measure


@pytest.fixture
def stored():
    """Every tensor in a folder."""
    return lambda folder: {name: t for file in folder.glob("*.safetensors") for name, t in load_file(file).items()}


@pytest.fixture
def edit_json():
    def edit(path, **changes):
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return edit
