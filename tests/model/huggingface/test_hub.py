"""Models by name, and real weights against transformers. What needs a download skips without one."""

import json
import os
import sys

import huggingface_hub
import pytest
import torch
from tokenizers import Tokenizer
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoTokenizer

from playground import InputError, load_model, load_tokenizer, sample
from playground.cli import main
from playground.model.huggingface import hub
from playground.runs.export import export_model

SMOLLM2, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"
LARGE = pytest.mark.skipif(
    "PLAYGROUND_LARGE_MODELS" not in os.environ,
    reason="needs 3 GB of disk and 14 of memory: set PLAYGROUND_LARGE_MODELS=1",
)
QUESTION = """\
This function should return the median of 12 numbers, but one of my tests fails. What is wrong with it?

def median(values):
    ordered = sorted(values)
    return ordered[len(ordered) // 2]
"""


def download(name, files):
    try:
        return hub.fetch(name, files)
    except InputError as error:
        pytest.skip(f"needs a download. {error}")


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    for name in ("fetch", "_ask_for"):  # without their memory of earlier answers
        monkeypatch.setattr(hub, name, getattr(hub, name).__wrapped__)
    return tmp_path / "cache"


@pytest.mark.parametrize("name", [SMOLLM2, pytest.param(GRANITE, marks=LARGE)])
def test_real_weights_match_transformers_and_export_unchanged(name, logit_error, stored, tmp_path):
    folder = download(name, hub.WEIGHT_FILES)
    download(name, hub.TOKENIZER_FILES)
    export_model(name, tmp_path)
    assert_close(stored(tmp_path), stored(folder), atol=0, rtol=0)

    tokenizer, chat = load_tokenizer(name), [{"role": "user", "content": QUESTION}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    prompt = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    for other in (tokenizer, AutoTokenizer.from_pretrained(tmp_path)):
        assert other.apply_chat_template(chat, add_generation_prompt=True)["input_ids"] == prompt

    model, oracle = load_model(name), AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = oracle.generate(torch.tensor([prompt]), max_new_tokens=24, do_sample=False)
    (completion,) = sample(model, [prompt], 24, temperature=0, stop=[tokenizer.eos_token_id])
    assert prompt + completion.tokens == expected[0].tolist()
    assert logit_error(model, oracle, expected) < 1e-3


def test_plan_fetches_only_the_config(empty_cache, experiments, monkeypatch, capsys):
    download(SMOLLM2, hub.CONFIG_FILES)
    arguments = [str(experiments / "cluster/qwen3-gpu.yaml"), f"model.source={SMOLLM2}", "--gpus=1", "--json"]
    monkeypatch.setattr(sys, "argv", ["playground", "plan", *arguments])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert json.loads(capsys.readouterr().out)["parameters"] == 134_515_008
    assert [path.name for path in empty_cache.glob("*/snapshots/*/*")] == ["config.json"]


def test_offline_a_name_is_served_from_the_cache_or_refused(empty_cache, make_oracle, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(
        InputError, match=r"someone/tiny: no such folder, and the .* hub did not supply it .*[Oo]ffline"
    ):
        load_model("someone/tiny")

    repository, commit = empty_cache / "models--someone--tiny", "0" * 40
    make_oracle("llama").save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    assert load_model("someone/tiny").architecture.kv_heads == 2
    (repository / "snapshots" / commit / "model.safetensors").unlink()
    with pytest.raises(InputError, match="convert it to safetensors"):
        load_model("someone/tiny")


@pytest.mark.parametrize("path", ["runs/tyop", "gone", "./gone/away", "gone/far/away", "/gone/away", "~/gone"])
def test_a_mistyped_path_never_reaches_the_hub(path, tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(hub, "fetch")
    with pytest.raises(InputError, match=r"no such folder\. Give"):
        load_model(path)
