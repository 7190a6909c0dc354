"""transformers' DeepSeek-V3 is the oracle."""

import copy
import json

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import DeepseekV3Config, DeepseekV3ForCausalLM

from playground.common.errors import InputError
from playground.model.huggingface import load_pretrained, their_tensors
from playground.model.sampler import sample

pytestmark = pytest.mark.filterwarnings("ignore:Experts will run one by one")

BASE = {
    "vocab_size": 61,
    "hidden_size": 36,
    "intermediate_size": 44,
    "moe_intermediate_size": 12,
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "q_lora_rank": 14,
    "kv_lora_rank": 11,
    "qk_nope_head_dim": 7,
    "qk_rope_head_dim": 12,
    "v_head_dim": 5,
    "n_routed_experts": 6,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
    "rms_norm_eps": 1e-3,
    "max_position_embeddings": 1024,
}
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 256}
VARIANTS = {
    "plain": {},
    "odd widths": {"hidden_size": 27, "moe_intermediate_size": 9, "n_shared_experts": 2, "v_head_dim": 23},
    "no query latent, tied": {"q_lora_rank": None, "tie_word_embeddings": True},
    "groups": {"n_routed_experts": 12, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 3},
    "raw weights, half-split rope": {"norm_topk_prob": False, "rope_interleave": False, "first_k_dense_replace": 0},
    "dense, one head": {"first_k_dense_replace": 5, "num_attention_heads": 1, "num_key_value_heads": 1},
    "yarn as in kimi": {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}},
    "yarn with two gains": {"rope_parameters": YARN | {"mscale": 0.6, "mscale_all_dim": 1.3, "beta_fast": 8.0}},
    "yarn with no gains": {"rope_parameters": YARN},
}


def on_disk(model):
    return {name: part.view for name, part in their_tensors(model)}


def make_oracle(**changes):
    oracle = DeepseekV3ForCausalLM(DeepseekV3Config(**copy.deepcopy(BASE | changes))).eval()
    oracle.set_experts_implementation("eager")
    for name, tensor in oracle.state_dict().items():
        tensor.normal_(mean=1.0 if "norm" in name else 0.0, std=0.2)
    return oracle


def edit_config(folder, drop=(), **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({key: config[key] for key in config if key not in drop}))


def edit_tensors(folder, changes):
    tensors = load_file(folder / "model.safetensors") | changes
    save_file({name: t.clone() for name, t in tensors.items() if t is not None}, folder / "model.safetensors")


@pytest.fixture
def folder(tmp_path):
    make_oracle().save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_gradients_and_decoding_match(variant, tmp_path):
    oracle = make_oracle(**VARIANTS[variant])
    oracle.save_pretrained(tmp_path / "weights")
    model = load_pretrained(tmp_path / "weights")
    tokens, targets = torch.randint(61, (2, 2, 77))
    ours, theirs = model(tokens), oracle(tokens).logits
    assert_close(ours, theirs, atol=1e-4, rtol=0)

    prompt = tokens[0, :9].tolist()
    (completion,) = sample(model, [prompt], max_new_tokens=5)
    logprobs = oracle(torch.tensor([prompt + completion.tokens])).logits[0, 8:-1].log_softmax(-1)
    assert_close(torch.tensor(completion.logprobs), logprobs[range(5), completion.tokens], atol=1e-4, rtol=0)

    # With the gradients in place of the weights, the files line the two models up by name.
    for network, logits in ((model, ours), (oracle, theirs)):
        F.cross_entropy(logits.flatten(0, 1), targets.flatten()).backward()
        for parameter in network.parameters():
            parameter.data = parameter.grad
    oracle.save_pretrained(tmp_path / "gradients")
    assert_close(on_disk(model), load_file(tmp_path / "gradients/model.safetensors"), atol=2e-6, rtol=1e-4)


def test_shards_and_the_older_spelling_of_yarn(tmp_path):
    oracle = make_oracle(**VARIANTS["yarn as in kimi"])
    oracle.save_pretrained(tmp_path, max_shard_size="20KB")
    scaling = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 256, "mscale": 1, "mscale_all_dim": 1}
    edit_config(tmp_path, drop=["rope_parameters", "rope_interleave"], rope_theta=500, rope_scaling=scaling)
    tokens = torch.randint(61, (1, 40))
    assert_close(load_pretrained(tmp_path)(tokens), oracle(tokens).logits, atol=1e-4, rtol=0)

    shard = sorted(tmp_path.glob("model-*.safetensors"))[1]
    shard.unlink()
    with pytest.raises(InputError, match=shard.name):
        load_pretrained(tmp_path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_bf16_checkpoint_keeps_its_fp32_bias(tmp_path, dtype):
    make_oracle(n_routed_experts=4).bfloat16().save_pretrained(tmp_path)
    name, bias = "model.layers.1.mlp.gate.e_score_correction_bias", torch.tensor([7.001, 7.002, 7.003, 7.004])
    edit_tensors(tmp_path, {name: bias})
    model = load_pretrained(tmp_path, dtype)
    assert model(torch.tensor([[1, 2, 3]])).dtype == dtype
    assert_close(on_disk(model.bfloat16())[name], bias, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "llama"}, "llama"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"attention_bias": True}, "attention_bias"),
        ({"num_key_value_heads": 1}, "num_key_value_heads"),
        ({"quantization_config": {"quant_method": "fp8"}}, "quantization_config"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "llama3"),
        ({"rope_parameters": YARN | {"attention_factor": -2.0}}, "attention_factor"),
        ({"rope_parameters": "yarn"}, "rope_parameters"),
        ({"drop": ["kv_lora_rank"]}, "kv_lora_rank"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"vocab_size": 62}, r"embed_tokens.weight has shape \(61, 36\)"),
        ({"num_hidden_layers": 2}, "no place for the tensor model.layers.2"),
        ({"tie_word_embeddings": True}, "lm_head.weight"),
    ],
)
def test_a_config_that_we_cannot_follow_is_refused_by_name(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(InputError, match=message):
        load_pretrained(folder)


def test_a_multi_token_prediction_layer_is_left_out(folder):
    expected = load_pretrained(folder).state_dict()
    edit_tensors(folder, {"model.layers.3.eh_proj.weight": torch.ones(2), "model.layers.3.mlp.x": torch.ones(2)})
    assert_close(load_pretrained(folder).state_dict(), expected, rtol=0, atol=0)


def test_damaged_folders_are_refused_by_name(folder):
    def refused(message):
        with pytest.raises(InputError, match=message):
            load_pretrained(folder)

    weights = folder / "model.safetensors"
    edit_tensors(folder, {"model.layers.2.mlp.experts.4.up_proj.weight": None})
    refused("experts.4.up_proj.weight is missing")
    weights.write_bytes(weights.read_bytes()[:-100])
    refused("model.safetensors: missing, cut short")
    weights.rename(folder / "pytorch_model.bin")
    refused("pytorch_model.bin: a pickle")
    (folder / "pytorch_model.bin").unlink()
    refused("there is no model.safetensors")
    (folder / "config.json").write_text("{")
    refused("config.json, line 1")
    (folder / "config.json").unlink()
    refused("config.json: no such")
