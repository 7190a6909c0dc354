"""The families of models that `Architecture` covers, each as a table of how its config.json says what ours says."""

import json
from dataclasses import dataclass, field
from typing import Any

from playground.common.errors import InputError
from playground.model.architecture import Architecture


@dataclass(frozen=True)
class Family:
    model_type: str
    class_name: str
    keys: dict[str, str]
    """Our field -> their key."""
    implied: dict[str, Any]
    """Our fields that have the same value in the whole family."""
    defaults: dict[str, Any]
    """For their keys that a config may leave out: the values that transformers then takes."""
    renames: dict[str, str] = field(default_factory=dict)
    """Where its tensors' names differ from DeepSeek's."""
    stacks_experts: bool = False
    """Whether a layer's experts share a tensor on disk."""

    def conflicts(self, arch: Architecture) -> dict[str, Any]:
        """The fields that would have to change, for `arch` to belong to this family."""
        return {name: value for name, value in self.implied.items() if getattr(arch, name) != value}


COMMON_KEYS = {
    "vocab_size": "vocab_size",
    "hidden": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "norm_eps": "rms_norm_eps",
    "tie_embeddings": "tie_word_embeddings",
    "max_positions": "max_position_embeddings",
}
COMMON_DEFAULTS = {"tie_word_embeddings": False, "max_position_embeddings": None, "rms_norm_eps": 1e-6}
UNSCALED = {"attention_scale": None, "embedding_scale": 1.0, "residual_scale": 1.0, "logit_divisor": 1.0}

CONFIG_KEYS = COMMON_KEYS | {
    "dense_layers": "first_k_dense_replace",
    "dense_width": "intermediate_size",
    "q_rank": "q_lora_rank",
    "kv_rank": "kv_lora_rank",
    "nope_dim": "qk_nope_head_dim",
    "rope_dim": "qk_rope_head_dim",
    "v_dim": "v_head_dim",
    "experts": "n_routed_experts",
    "active_experts": "num_experts_per_tok",
    "shared_experts": "n_shared_experts",
    "expert_width": "moe_intermediate_size",
    "expert_groups": "n_group",
    "active_groups": "topk_group",
    "routed_scale": "routed_scaling_factor",
    "normalize_routes": "norm_topk_prob",
    "rope_interleave": "rope_interleave",
}
OPTIONAL_KEYS = COMMON_DEFAULTS | {"rope_interleave": True}
DEEPSEEK_V3 = Family(
    "deepseek_v3",
    "DeepseekV3ForCausalLM",
    CONFIG_KEYS,
    UNSCALED | {"attention": "latent", "router": "sigmoid", "later_dense_layers": ()},
    OPTIONAL_KEYS
    | {"first_k_dense_replace": 3, "n_shared_experts": 1, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4}
    | {"routed_scaling_factor": 2.5, "norm_topk_prob": True},
)

GROUPED_KEYS = COMMON_KEYS | {"kv_heads": "num_key_value_heads", "head_dim": "head_dim"}
GROUPED_DEFAULTS = COMMON_DEFAULTS | {"num_key_value_heads": None, "head_dim": None}
PLAIN_EXPERTS = {"router": "softmax", "shared_experts": 0, "expert_groups": 1, "routed_scale": 1.0}
LLAMA = Family(
    "llama",
    "LlamaForCausalLM",
    GROUPED_KEYS | {"dense_width": "intermediate_size"},
    UNSCALED | {"attention": "grouped", "qk_norm": False, "moe_layers": 0},
    GROUPED_DEFAULTS,
)
QWEN3 = Family(
    "qwen3",
    "Qwen3ForCausalLM",
    LLAMA.keys,
    LLAMA.implied | {"qk_norm": True},
    GROUPED_DEFAULTS | {"head_dim": 128},
)
QWEN3_MOE = Family(
    "qwen3_moe",
    "Qwen3MoeForCausalLM",
    LLAMA.keys
    | {
        "experts": "num_experts",
        "active_experts": "num_experts_per_tok",
        "expert_width": "moe_intermediate_size",
        "normalize_routes": "norm_topk_prob",
    },
    UNSCALED | PLAIN_EXPERTS | {"attention": "grouped", "qk_norm": True},
    GROUPED_DEFAULTS | {"norm_topk_prob": False, "num_key_value_heads": 4, "num_experts_per_tok": 8},
)
GRANITE_SCALES = {
    "attention_scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_divisor": "logits_scaling",
}
GRANITE_MOE = Family(
    "granitemoe",
    "GraniteMoeForCausalLM",
    GROUPED_KEYS
    | GRANITE_SCALES
    | {"experts": "num_local_experts", "active_experts": "num_experts_per_tok", "expert_width": "intermediate_size"},
    PLAIN_EXPERTS
    | {"attention": "grouped", "qk_norm": False, "normalize_routes": True, "dense_layers": 0, "later_dense_layers": ()},
    GROUPED_DEFAULTS | dict.fromkeys(GRANITE_SCALES.values(), 1.0) | {"num_experts_per_tok": 2},
    renames={
        "mlp.gate.weight": "block_sparse_moe.router.layer.weight",
        "mlp.experts.gate_up": "block_sparse_moe.input_linear.weight",
        "mlp.experts.down_proj": "block_sparse_moe.output_linear.weight",
    },
    stacks_experts=True,
)

# By `model_type`. Moonlight calls itself deepseek_v3.
FAMILIES = {family.model_type: family for family in (DEEPSEEK_V3, LLAMA, QWEN3, QWEN3_MOE, GRANITE_MOE)}
FAMILIES |= {"kimi_k2": DEEPSEEK_V3, "kimi_k25": DEEPSEEK_V3}


def family_of(arch: Architecture) -> Family:
    """The switches say which family a model belongs to, so a run need not remember where it came from."""
    alike = (family for family in FAMILIES.values() if family.implied["attention"] == arch.attention)
    nearest = min(alike, key=lambda family: len(family.conflicts(arch)))
    if conflicts := nearest.conflicts(arch):
        if conflicts.pop("moe_layers", None) is not None:
            conflicts["dense_layers"] = arch.layers
        needs = " ".join(f"model.{name}={json.dumps(value)}".replace('"', "") for name, value in conflicts.items())
        raise InputError(f"transformers has no such architecture. The nearest is {nearest.model_type}: use {needs}.")
    return nearest
