"""Each family goes in and comes out again, with its class in transformers as the oracle."""

import json

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM

from playground import InputError, load_model
from playground.model.huggingface import their_tensors
from playground.model.huggingface.families import FAMILIES
from playground.model.huggingface.saving import save_pretrained
from playground.runs.export import export_model

STRETCH = {"rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 128}
LLAMA3 = STRETCH | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 8.0}
YARN = STRETCH | {"rope_type": "yarn"}
TWO_GAINS = YARN | {"mscale": 0.6, "mscale_all_dim": 1.3}
VARIANTS = {
    "llama": ("llama", {}),
    "llama, tied, a key for each head": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 6}),
    "llama 3.1, one key": ("llama", {"rope_parameters": LLAMA3, "head_dim": 16, "num_key_value_heads": 1}),
    "qwen3": ("qwen3", {"tie_word_embeddings": True}),
    "qwen3 with yarn": ("qwen3", {"rope_parameters": YARN}),
    "qwen3 with two gains": ("qwen3", {"rope_parameters": TWO_GAINS}),
    "qwen3-moe": ("qwen3_moe", {"norm_topk_prob": True, "head_dim": 10}),
    "qwen3-moe, raw weights, a dense layer": ("qwen3_moe", {"mlp_only_layers": [1]}),
    "qwen3-moe in every other layer": ("qwen3_moe", {"decoder_sparse_step": 2, "num_hidden_layers": 4}),
    "llama, linear": ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0}}),
    "qwen3, yarn in full": ("qwen3", {"rope_parameters": YARN | {"attention_factor": 0.8, "truncate": False}}),
    "granite": ("granitemoe", {"tie_word_embeddings": True}),
    "deepseek-v3": ("deepseek_v3", {"rope_parameters": TWO_GAINS, "n_group": 2}),
    "moonlight": ("deepseek_v3", {"q_lora_rank": None, "n_shared_experts": 2}),
}


@pytest.fixture(params=VARIANTS)
def oracle(request, make_oracle):
    model_type, changes = VARIANTS[request.param]
    return make_oracle(model_type, **changes)


def test_logits_and_gradients_match(oracle, tmp_path, logit_error, stored):
    oracle.save_pretrained(tmp_path / "weights", max_shard_size="40KB")
    model, (tokens, targets) = load_model(tmp_path / "weights"), torch.randint(61, (2, 2, 77))
    assert logit_error(model, oracle, tokens) < 1e-4

    for network, logits in ((model, model(tokens)), (oracle, oracle(tokens).logits)):
        F.cross_entropy(logits.flatten(0, 1), targets.flatten()).backward()
        for parameter in network.parameters():
            parameter.data = parameter.grad
    oracle.save_pretrained(tmp_path / "gradients")
    ours = {name: part.view for name, part in their_tensors(model)}
    assert_close(ours, stored(tmp_path / "gradients"), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_import_then_export_changes_nothing(oracle, dtype, tmp_path, stored):
    source, out = tmp_path / "source", tmp_path / "out"
    oracle.to(dtype).save_pretrained(source)
    export_model(source, out)
    assert_close(stored(out), stored(source), atol=0, rtol=0)

    before, after = (AutoModelForCausalLM.from_pretrained(f, experts_implementation="eager") for f in (source, out))
    assert (type(after), after.dtype, after.config.max_position_embeddings) == (type(oracle), dtype, 1024)
    assert after.generation_config.eos_token_id == before.generation_config.eos_token_id
    tokens = torch.randint(61, (1, 40))
    assert_close(after(tokens).logits, before(tokens).logits, atol=0, rtol=0)


def test_a_large_export_is_sharded(make_oracle, tmp_path, logit_error):
    make_oracle("qwen3_moe").save_pretrained(tmp_path / "source")
    save_pretrained(model := load_model(tmp_path / "source"), tmp_path, {}, shard_bytes=40_000)
    assert len(list(tmp_path.glob("model-*-of-*.safetensors"))) > 3
    assert logit_error(model, AutoModelForCausalLM.from_pretrained(tmp_path), torch.randint(61, (1, 20))) < 1e-4


def test_a_config_from_before_grouped_attention(make_oracle, tmp_path, logit_error):
    (oracle := make_oracle("llama", num_key_value_heads=6)).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    for key in ("num_key_value_heads", "head_dim", "rope_parameters", "tie_word_embeddings"):
        del config[key]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert logit_error(load_model(tmp_path), oracle, torch.randint(61, (1, 20))) < 1e-4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mistral"}, "'mistral' is not supported. Use one of .*qwen3"),
        ({"attention_bias": True}, "attention_bias"),
        ({"is_causal": False}, "is_causal"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"use_sliding_window": True, "sliding_window": 8}, "use_sliding_window"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "sliding_attention"),
        ({"rope_scaling": {"type": "longrope", "factor": 2}}, "longrope"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5.0}}}, "rope_parameters for full_attention"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "awq"}}, "awq"),
        ({"decoder_sparse_step": 0}, "decoder_sparse_step"),
        ({"mlp_only_layers": 1}, "mlp_only_layers"),
        ({"num_key_value_heads": 4}, "must divide heads"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"model_type": "llama"}, "missing from this llama model"),
    ],
)
def test_what_we_cannot_follow_is_refused_by_name(make_oracle, edit_json, tmp_path, changes, message):
    make_oracle("qwen3_moe").save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", **changes)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


WINDOW = {"use_sliding_window": True, "sliding_window": 8, "layer_types": None}


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("granitemoe", {"attention_dropout": 0.1, "router_aux_loss_coef": 0.1, "output_router_logits": True}),
        ("llama", {"hidden_act": "swish", "pretraining_tp": 2, "rope_scaling": {"type": "dynamic", "factor": 2.0}}),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 4.0}, "use_sliding_window": True}),
        ("qwen3", WINDOW | {"max_window_layers": 3}),
        ("qwen3", WINDOW | {"max_window_layers": 0, "sliding_window": 1024}),
        ("qwen3_moe", WINDOW | {"sliding_window": None, "scoring_func": "softmax"}),
        ("qwen3", {"rope_parameters": YARN | {"factor": None}}),
        ("deepseek_v3", {"rope_parameters": TWO_GAINS | {"attention_factor": 1.5}}),
    ],
)
def test_ordinary_settings_load(make_oracle, edit_json, tmp_path, logit_error, model_type, changes):
    make_oracle(model_type).save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", **changes)
    oracle = AutoModelForCausalLM.from_pretrained(tmp_path, experts_implementation="eager")
    assert logit_error(load_model(tmp_path), oracle, torch.randint(61, (1, 40))) < 1e-4


@pytest.mark.parametrize("model_type", sorted({family.model_type for family in FAMILIES.values()}))
def test_a_key_that_is_left_out_has_the_value_that_transformers_gives_it(model_type):
    theirs = AutoConfig.for_model(model_type)
    given = {key: value for key, value in FAMILIES[model_type].defaults.items() if value is not None}
    assert given == {key: getattr(theirs, key) for key in given}


def test_a_tied_matrix_may_be_stored_as_the_head(make_oracle, tmp_path, stored, logit_error):
    (oracle := make_oracle("llama", tie_word_embeddings=True)).save_pretrained(tmp_path)
    tensors = {name.replace("model.embed_tokens", "lm_head"): t.clone() for name, t in stored(tmp_path).items()}
    save_file(tensors, tmp_path / "model.safetensors")
    assert logit_error(load_model(tmp_path), oracle, torch.randint(61, (1, 20))) < 1e-4


def test_a_tied_deepseek_is_written_for_servers_that_never_tie(make_oracle, tmp_path, stored):
    source, out = tmp_path / "source", tmp_path / "out"
    make_oracle("deepseek_v3", tie_word_embeddings=True).bfloat16().save_pretrained(source)
    export_model(source, out)
    head = {"lm_head.weight": stored(source)["model.embed_tokens.weight"]}
    assert_close(stored(out), stored(source) | head, atol=0, rtol=0)
    assert json.loads((out / "config.json").read_text())["tie_word_embeddings"] is False
    tokens = torch.randint(61, (1, 20))
    assert torch.equal(load_model(out)(tokens), load_model(source)(tokens))


def test_the_outer_original_context_wins(make_oracle, edit_json, tmp_path, logit_error):
    make_oracle("llama", rope_parameters=YARN).save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", original_max_position_embeddings=16)
    oracle = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert logit_error(load_model(tmp_path), oracle, torch.randint(61, (1, 20))) < 1e-4


def test_deepseek_is_sharpened_only_under_yarn(make_oracle, tmp_path):
    make_oracle("deepseek_v3", rope_parameters=LLAMA3 | {"mscale_all_dim": 1.0}).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="mscale_all_dim"):
        load_model(tmp_path)


@pytest.mark.parametrize("model_type", ["qwen3_moe", "granitemoe", "deepseek_v3"])
def test_fused_experts_are_refused_with_the_cause(make_oracle, tmp_path, model_type):
    make_oracle(model_type).save_pretrained(tmp_path, save_original_format=False)
    with pytest.raises(InputError, match="save_original_format"):
        load_model(tmp_path)
