"""Kimi K2.5's and K2's layouts. compressed-tensors packs and unpacks the INT4, and the FP8 is cut up block by block."""

import json
from contextlib import ExitStack
from itertools import product

import pytest
import torch
from compressed_tensors.compressors import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import save_file
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from playground import InputError, load_model
from playground.model.huggingface.shards import StoredTensors
from playground.runs.export import export_model

INT4 = QuantizationScheme(
    targets=["Linear"],
    weights=QuantizationArgs(num_bits=4, type="int", symmetric=True, strategy="group", group_size=32),
)
BLOCK = (10, 24)  # these divide neither the heights nor the widths
BIAS = "model.layers.1.mlp.gate.e_score_correction_bias"
EXPERT = "model.layers.1.mlp.experts.2.up_proj.weight"


def to_int4(name, weight):
    """The tensors that stand for `weight` on disk, and the values that they mean."""
    if ".experts." not in name:
        return {name: weight}, weight
    groups = weight.unflatten(1, (-1, 32))
    scale, _ = calculate_qparams(groups.amin(-1), groups.amax(-1), INT4.weights)
    packed = PackedQuantizationCompressor.compress({"weight": weight, "weight_scale": scale}, INT4)
    packed["weight_shape"] = packed["weight_shape"].int()
    assert (packed["weight_packed"].dtype, packed["weight_scale"].dtype) == (torch.int32, torch.bfloat16)
    meant = PackedQuantizationCompressor.decompress(packed | {"weight_scale": scale.float()}, INT4)["weight"]
    return {name.removesuffix("weight") + key: tensor for key, tensor in packed.items()}, meant


def to_fp8(name, weight):
    if "_proj" not in name:
        return {name: weight}, weight
    codes, meant = torch.empty_like(weight, dtype=torch.float8_e4m3fn), weight.float()
    scales = torch.empty([-(-size // block) for size, block in zip(weight.shape, BLOCK, strict=True)])
    for index in product(*map(range, scales.shape)):
        block = tuple(slice(i * size, (i + 1) * size) for i, size in zip(index, BLOCK, strict=True))
        scales[index] = meant[block].abs().max() / 448
        codes[block] = (meant[block] / scales[index]).to(codes.dtype)
        meant[block] = codes[block].float() * scales[index]
    return {name: codes, f"{name}_scale_inv": scales}, meant


def as_k25(config, tensors):
    quantization = QuantizationConfig(
        config_groups={"group_0": INT4}, format="pack-quantized", quantization_status="compressed", ignore=["lm_head"]
    )
    text = config | {"quantization_config": quantization.model_dump(mode="json")}
    vision = {"vision_tower.patch_embed.proj.weight": torch.ones(2, 2), "mm_projector.proj.0.weight": torch.ones(2, 2)}
    outer = {"model_type": "kimi_k25", "architectures": ["KimiK25ForConditionalGeneration"], "vision_config": {}}
    return outer | {"text_config": text}, {f"language_model.{name}": t for name, t in tensors.items()} | vision


def as_k2(config, tensors):
    quantization = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": BLOCK}
    return config | {"quantization_config": quantization}, tensors


LAYOUTS = {"k2.5": (to_int4, as_k25), "k2": (to_fp8, as_k2)}


@pytest.fixture
def make_kimi(make_oracle, stored, tmp_path):
    """Writes tmp_path/kimi, and tmp_path/plain with the values that it stands for."""

    def make(layout, without=None):
        (quantize, lay_out), folder, plain = LAYOUTS[layout], tmp_path / "kimi", tmp_path / "plain"
        yarn = {"factor": 4.0, "original_max_position_embeddings": 256, "mscale": 1.0, "mscale_all_dim": 1.0}
        rope = yarn | {"rope_type": "yarn", "rope_theta": 50000.0}
        oracle = make_oracle("deepseek_v3", hidden_size=64, moe_intermediate_size=32, rope_parameters=rope)
        oracle.bfloat16().save_pretrained(plain)
        tensors, meant = {}, stored(plain) | {BIAS: torch.tensor([7.001, 7.002, 7.003, 7.004])}
        for name, weight in meant.items():
            parts, meant[name] = quantize(name, weight.clone())
            tensors |= {key: part for key, part in parts.items() if key != without}
        save_file(meant, plain / "model.safetensors", {"format": "pt"})

        config = json.loads((plain / "config.json").read_text())
        del config["rope_parameters"], config["rope_interleave"]
        config |= {"model_type": "kimi_k2", "rope_theta": 50000.0, "rope_scaling": yarn | {"type": "yarn"}}
        config, tensors = lay_out(config | {"auto_map": {"AutoConfig": "their_code.Config"}}, tensors)
        folder.mkdir()
        (folder / "their_code.py").write_text("raise SystemExit('code from a checkpoint has run')")
        (folder / "config.json").write_text(json.dumps(config))
        files = {name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(tensors)}
        for file in set(files.values()):  # a matrix and its scales fall in different shards
            save_file({name: tensors[name] for name in files if files[name] == file}, folder / file)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
        return folder, plain

    return make


@pytest.mark.parametrize("layout", LAYOUTS)
def test_kimi_loads_and_exports_as_the_values_that_it_stands_for(layout, make_kimi, tmp_path, logit_error, stored):
    folder, plain = make_kimi(layout)
    model, tokens = load_model(folder), torch.randint(61, (2, 40))
    export_model(folder, tmp_path / "out")
    assert_close(stored(tmp_path / "out"), stored(plain), atol=0, rtol=0)
    for path in (plain, tmp_path / "out"):
        assert logit_error(model, AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32), tokens) < 1e-4

    export_model(folder, tmp_path / "narrow", torch.bfloat16)
    narrow = stored(tmp_path / "narrow")
    assert_close(
        (narrow[EXPERT], narrow[BIAS]), (stored(plain)[EXPERT].bfloat16(), stored(plain)[BIAS]), atol=0, rtol=0
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [slice(7, 23), slice(31, 32), slice(0, 0)])
def test_a_rank_can_read_any_rows(layout, rows, make_kimi, stored):
    folder, plain = make_kimi(layout)
    with ExitStack() as stack:
        part = StoredTensors(folder, stack).take(EXPERT, (32, 64), rows)
    assert_close(part, stored(plain)[EXPERT][rows], atol=0, rtol=0)


@pytest.mark.parametrize(("layout", "suffix"), [("k2.5", "_scale"), ("k2.5", "_packed"), ("k2", "_scale_inv")])
def test_a_missing_part_is_named(layout, suffix, make_kimi):
    with pytest.raises(InputError, match=f"{EXPERT}{suffix} is missing"):
        load_model(make_kimi(layout, without=EXPERT + suffix)[0])


@pytest.mark.parametrize(
    ("layout", "old", "new", "message"),
    [
        ("k2.5", '"num_bits": 4', '"num_bits": 8', "num_bits = 8"),
        ("k2.5", '"symmetric": true', '"symmetric": false', "symmetric = False"),
        ("k2.5", '"num_bits": 4', '"num_bits": 4, "actorder": "group"', "actorder"),
        ("k2.5", '"group_size": 32', '"group_size": 16', "weight_scale has shape"),
        ("k2.5", "pack-quantized", "nvfp4-pack-quantized", "nvfp4"),
        ("k2", '"dynamic"', '"static"', "activation_scheme"),
        ("k2", "quantization_config", "forgotten", "float8_e4m3fn, but config.json has no quantization_config"),
    ],
)
def test_other_formats_are_refused_by_name(layout, old, new, message, make_kimi):
    config = make_kimi(layout)[0] / "config.json"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_model(config.parent)
