"""Reading a DeepSeek-V3 folder as transformers saves it. What we cannot reproduce is refused by name."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from playground.errors import InputError
from playground.files import read_text
from playground.local import local, region
from playground.model.architecture import Architecture
from playground.model.transformer import Transformer

# Our field -> their key.
CONFIG_KEYS = {
    "vocab_size": "vocab_size",
    "hidden": "hidden_size",
    "layers": "num_hidden_layers",
    "dense_layers": "first_k_dense_replace",
    "dense_width": "intermediate_size",
    "heads": "num_attention_heads",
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
    "norm_eps": "rms_norm_eps",
    "tie_embeddings": "tie_word_embeddings",
}
OPTIONAL_KEYS = {"rope_interleave": True, "tie_word_embeddings": False}

# Options of which we implement one value.
FIXED_OPTIONS = {
    "hidden_act": "silu",
    "attention_bias": False,
    "attention_dropout": 0,
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "moe_layer_freq": 1,
    "quantization_config": None,
    "partial_rotary_factor": 1,
    "attention_factor": None,
    "truncate": True,
}

# Part of our name -> part of theirs, applied in order.
RENAMES = {
    "decoder.embedding": "model.embed_tokens",
    "decoder.blocks": "model.layers",
    "decoder.norm": "model.norm",
    "head": "lm_head",
    "attention_norm": "input_layernorm",
    "mlp_norm": "post_attention_layernorm",
    "attention.q_down": "self_attn.q_a_proj",
    "attention.q_norm": "self_attn.q_a_layernorm",
    "attention.q_up": "self_attn.q_b_proj",
    "attention.kv_down": "self_attn.kv_a_proj_with_mqa",
    "attention.kv_norm": "self_attn.kv_a_layernorm",
    "attention.kv_up": "self_attn.kv_b_proj.weight",
    "attention.out": "self_attn.o_proj",
    "router.weight": "gate.weight",
    "router.bias": "gate.e_score_correction_bias",
    "shared.": "shared_experts.",
    ".down": ".down_proj",
}


class Part(NamedTuple):
    """What this rank holds of a tensor on disk."""

    view: Tensor
    rows: slice
    shape: tuple[int, ...]  # of the whole tensor


def load_pretrained(folder: Path, dtype: torch.dtype = torch.float32) -> Transformer:
    with torch.device("meta"):
        model = Transformer(read_architecture(Path(folder) / "config.json")).to(dtype)
    load_weights(model.to_empty(device="cpu"), Path(folder))
    return model


def load_weights(model: Transformer, folder: Path) -> None:
    """Fill the model in place. A rank reads only the rows that it holds."""
    architecture = model.architecture
    with ExitStack() as stack:
        shards = open_shards(folder, stack)
        for name, part in their_tensors(model):
            if name not in shards:
                raise InputError(f"{folder}: the tensor {name} is missing. Download or save the model again.")
            stored = shards.pop(name).get_slice(name)
            if (shape := tuple(stored.get_shape())) != part.shape:
                raise InputError(
                    f"{folder}: {name} has shape {shape}, but config.json implies {part.shape}. "
                    "Use the config that was saved with these weights."
                )
            if part.view.numel():
                part.view.copy_(stored[part.rows])
        extra_layer = f"model.layers.{architecture.layers}."  # DeepSeek's, which predicts a second token
        skipped = (extra_layer,) if f"{extra_layer}eh_proj.weight" in shards else ()
        for name, shard in shards.items():
            if not name.startswith(skipped) and not is_redundant(name, shard.get_tensor(name), model):
                raise InputError(f"{folder}: config.json has no place for the tensor {name}. Check that they match.")


def their_tensors(model: Transformer) -> Iterator[tuple[str, Part]]:
    """The weight map: each tensor's name on disk, with a view of the part of our weights that it holds."""
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        for ours, theirs in RENAMES.items():
            name = name.replace(ours, theirs)
        if model.architecture.q_rank is None:
            name = name.replace("q_b_proj", "q_proj")
        mine, place = local(tensor.detach()), region(tensor)
        if tensor.ndim < 3:
            yield from unfuse(name, Part(mine, place[0], tuple(tensor.shape)))
            continue
        held = dict(enumerate(mine, place[0].start))
        for expert in range(len(tensor)):
            part = Part(held.get(expert, mine.new_empty(0)), place[1], tuple(tensor.shape[1:]))
            yield from unfuse(name.replace("experts.", f"experts.{expert}.") + ".weight", part)


def unfuse(name: str, part: Part) -> Iterator[tuple[str, Part]]:
    """On disk, gate and up are two matrices."""
    if "gate_up" not in name:
        yield name, part
        return
    half, start, stop = part.shape[0] // 2, part.rows.start, part.rows.stop
    shape, cut = (half, part.shape[1]), max(half - start, 0)
    yield name.replace("gate_up", "gate_proj"), Part(part.view[:cut], slice(start, min(stop, half)), shape)
    yield name.replace("gate_up", "up_proj"), Part(part.view[cut:], slice(max(start - half, 0), stop - half), shape)


def is_redundant(name: str, tensor: Tensor, model: Transformer) -> bool:
    """Whether the logits are the same without this tensor."""
    if name == "lm_head.weight":  # a copy of the embedding that it is tied to
        head = local(model.head.weight.detach())
        return torch.equal(tensor[region(model.head.weight)].to(head), head)
    return tensor.numel() == 0 or name.endswith("rotary_emb.inv_freq")


def read_architecture(path: Path) -> Architecture:
    config = OPTIONAL_KEYS | read_json(path, "model config")
    if (family := config.get("model_type")) != "deepseek_v3":
        raise InputError(f"{path}: model_type {family!r} is not supported. Use a 'deepseek_v3' model.")
    if missing := [key for key in CONFIG_KEYS.values() if key not in config]:
        raise InputError(f"{path}: {', '.join(missing)} is missing. Save the model again with transformers.")

    # transformers 5 writes rope_parameters. Earlier versions write rope_theta and rope_scaling.
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        raise InputError(f"{path}: rope_parameters or rope_scaling must be a JSON object, not {rope!r}.")
    options = config | rope
    for key, value in (FIXED_OPTIONS | {"num_key_value_heads": config["num_attention_heads"]}).items():
        if options.get(key) not in (None, value):
            raise InputError(f"{path}: {key} = {options[key]!r} is not supported. Use a model where it is {value!r}.")

    fields = {ours: config[theirs] for ours, theirs in CONFIG_KEYS.items()}
    fields["rope_theta"] = options.get("rope_theta", 10000.0)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "yarn":
        fields["yarn"] = {
            "factor": rope.get("factor"),
            "original_context": options.get("original_max_position_embeddings", config.get("max_position_embeddings")),
            "beta_fast": rope.get("beta_fast") or 32,
            "beta_slow": rope.get("beta_slow") or 1,
            "mscale": rope.get("mscale") or 0,
            "mscale_all_dim": rope.get("mscale_all_dim") or 0,
        }
    elif kind != "default":
        raise InputError(f"{path}: rope_type {kind!r} is not supported. Use a model with plain RoPE or YaRN.")
    if all(isinstance(fields[key], int) for key in ("dense_layers", "layers")):
        fields["dense_layers"] = min(fields["dense_layers"], fields["layers"])
    try:
        return Architecture(**fields)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(CONFIG_KEYS.get(str(part), str(part)) for part in fault["loc"]) or "the sizes disagree"
        raise InputError(f"{path}: {key}: {fault['msg']}.") from None


def open_shards(folder: Path, stack: ExitStack) -> dict[str, Any]:
    """Tensor name -> the open file that holds it."""
    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").exists():
        files = ["model.safetensors"]
    elif index.exists():
        files = sorted(set(read_json(index, "index of shards").get("weight_map", {}).values()))
    elif pickles := sorted(folder.glob("pytorch_model*.bin")):
        raise InputError(f"{pickles[0]}: a pickle can run code, so it is never loaded. Convert it to safetensors.")
    else:
        raise InputError(f"{folder}: there is no model.safetensors or {index.name}. Check the path.")
    shards: dict[str, Any] = {}
    for file in files:
        try:
            shard = stack.enter_context(safe_open(folder / file, framework="pt"))
        except (OSError, SafetensorError) as error:
            raise InputError(f"{folder / file}: missing, cut short or damaged ({error}). Fetch it again.") from None
        shards |= dict.fromkeys(shard.keys(), shard)
    return shards


def read_json(path: Path, what: str) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path, what))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this {what} is not valid JSON: {error.msg}.") from None
    if not isinstance(value, dict):
        raise InputError(f"{path}: this {what} must be a JSON object.")
    return value
