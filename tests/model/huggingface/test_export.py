"""Trained models leave through `playground export`, and transformers reads them."""

import json
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from playground import InputError, load_config, load_model, load_tokenizer, open_player, run
from playground.agent.chat import Chat
from playground.agent.chat.tokenizer import train_tokenizer
from playground.cli import main
from playground.config import dump_config
from playground.runs.export import export_model
from playground.runs.inputs import _warn_of_ignored_keys

TEXT = "def add(x):\n    return x + 12\n"
GROUPED = "attention: grouped, kv_heads: 2, router: softmax, shared_experts: 0, routed_scale: 1"
TOYS = {
    "tied": ("deepseek_v3", "tie_embeddings: true"),
    "untied, no shared expert": ("deepseek_v3", "tie_embeddings: false, shared_experts: 0"),
    "grouped": ("qwen3_moe", f"{GROUPED}, qk_norm: true"),
    "grouped, no qk-norm": ("granitemoe", f"{GROUPED}, dense_layers: 0"),
}


@pytest.fixture
def train(experiments, tmp_path):
    def train(*overrides):
        short = ["stages=[pretrain]", "pretrain={steps: 3, lr: 0.03, val_tokens: 64}", "balance.bias_rate=0.05"]
        run(load_config(experiments / "smoke.yaml", [*short, "eval.count=0", *overrides]), tmp_path / "run")
        return tmp_path / "run"

    return train


@pytest.fixture
def source(make_oracle, tmp_path):
    """A chat model in bf16, with two stop tokens."""
    oracle, folder = make_oracle("qwen3", vocab_size=300).bfloat16(), tmp_path / "source"
    oracle.generation_config = GenerationConfig(eos_token_id=[0, 4], do_sample=True, temperature=0.6)
    oracle.save_pretrained(folder)
    train_tokenizer([TEXT], 300).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("toy", TOYS)
def test_a_trained_toy_gives_the_same_logits_in_transformers(toy, train, tmp_path, logit_error):
    model_type, switches = TOYS[toy]
    folder, out = train(f"model={{{switches}}}"), tmp_path / "out"
    assert export_model(folder, out)["model_type"] == model_type
    oracle, info = AutoModelForCausalLM.from_pretrained(out, output_loading_info=True, experts_implementation="eager")
    assert not any(info.values())
    ours, theirs, chat = load_tokenizer(folder), AutoTokenizer.from_pretrained(out), [{"role": "user", "content": TEXT}]
    tokens = theirs.apply_chat_template(chat * 3)["input_ids"]
    assert tokens == ours.apply_chat_template(chat * 3)["input_ids"]
    assert logit_error(load_model(folder), oracle, torch.tensor([tokens])) < 1e-4
    assert oracle.generation_config.eos_token_id == ours.eos_token_id


def test_a_run_keeps_what_its_source_said_even_once_that_is_gone(source, train, tmp_path, logit_error):
    folder, template = train(f"model.source={source}"), load_tokenizer(source).chat_template
    source.rename(tmp_path / "gone")
    export_model(folder, out := tmp_path / "out")
    oracle = AutoModelForCausalLM.from_pretrained(out)
    assert (oracle.config.model_type, oracle.config.max_position_embeddings) == ("qwen3", 1024)
    assert (oracle.generation_config.eos_token_id, oracle.generation_config.temperature) == ([0, 4], 0.6)
    assert AutoTokenizer.from_pretrained(out).chat_template == template
    assert logit_error(load_model(folder), oracle, torch.randint(300, (1, 20))) < 1e-4  # bf16 would lose the training


@pytest.mark.parametrize(("declared", "written"), [(3, [3, 0]), ([4, 0], [4, 0]), (None, 0)])
def test_an_export_stops_where_the_agents_turns_stop(source, edit_json, tmp_path, declared, written):
    edit_json(source / "generation_config.json", eos_token_id=declared)
    export_model(source, out := tmp_path / "out")
    for name in ("config.json", "generation_config.json"):
        assert json.loads((out / name).read_text())["eos_token_id"] == written
    assert Chat(load_tokenizer(out)).stops == Chat(load_tokenizer(source)).stops


def test_a_stop_token_that_is_no_id_is_refused(source, edit_json):
    edit_json(source / "generation_config.json", eos_token_id=["<|end|>"])
    with pytest.raises(InputError, match=r"generation_config\.json: eos_token_id"):
        load_tokenizer(source)


def test_an_architecture_that_transformers_lacks_is_refused_with_the_nearest(train, tmp_path):
    folder = train("model={attention: grouped, qk_norm: true, router: softmax, routed_scale: 1, dense_layers: 0}")
    with pytest.raises(InputError, match=r"nearest is qwen3\w*: use model\.\w+=\d"):
        export_model(folder, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_tokenizer_larger_than_the_embedding_is_refused(source, make_oracle, train, tmp_path):
    make_oracle("qwen3", vocab_size=100).save_pretrained(source)
    for attempt in (lambda: export_model(source, tmp_path / "out"), lambda: train(f"model.source={source}")):
        with pytest.raises(InputError, match=r"the tokenizer has \d+ tokens, but the embedding only 100 rows"):
            attempt()


def test_the_command_replaces_only_its_own_files(source, tmp_path, monkeypatch, capsys, stored):
    def export(out, *options):
        monkeypatch.setattr(sys, "argv", ["playground", "export", str(source), "--out", str(out), *options])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    out = tmp_path / "new" / "out"
    assert "qwen3 model" in export(out)[1]
    result = json.loads(export(out, "--dtype", "fp32", "--json")[1])
    assert {tensor.dtype for tensor in stored(out).values()} == {torch.float32}
    assert result["files"] == sorted(path.name for path in out.glob("[!.]*"))
    assert len({(out / name).stat().st_mode for name in result["files"]}) == 1  # whoever may read one may read all

    (out / "notes.txt").write_text("mine")
    for occupied, message in ((out, "notes.txt"), (source, "no export wrote"), (out / "notes.txt", "is a file")):
        status, _, error = export(occupied)
        assert status == 2
        assert message in error
    assert stored(out)


def test_the_tokenizer_is_spelled_for_transformers_4_and_keeps_named_templates(source, tmp_path):
    tokenizer, out = load_tokenizer(source), tmp_path / "out"
    tokenizer.chat_template = {"default": tokenizer.chat_template, "tool_use": "tools"}
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|user|>"]})
    tokenizer.save_pretrained(source)
    assert export_model(source, out) == export_model(source, out)
    settings = json.loads((out / "tokenizer_config.json").read_text())
    assert settings["tokenizer_class"] == "PreTrainedTokenizerFast" and "extra_special_tokens" not in settings
    theirs = AutoTokenizer.from_pretrained(out)
    assert theirs.chat_template == tokenizer.chat_template and "<|user|>" in theirs.all_special_tokens
    (out / "additional_chat_templates" / "mine.jinja").touch()
    with pytest.raises(InputError, match=r"mine\.jinja"):
        export_model(source, out)


def test_keys_that_a_source_overrules_are_named_if_the_user_set_them(source, experiments, tmp_path, caplog, toy_grader):
    def warning(*arguments):
        caplog.clear()
        _warn_of_ignored_keys(load_config(*arguments).model, load_model(source).architecture)
        return caplog.text

    start, toy, file = f"model.source={source}", experiments / "toy.yaml", tmp_path / "my.yaml"
    assert warning(toy, ["model.tie_embeddings=true", start]).endswith("effect: model.tie_embeddings\n")
    file.write_text(f"extends: {toy}\nmodel: {{source: {source}}}")
    assert not warning(toy, [start]) and not warning(file)
    file.write_text(f"model: {{source: {source}, tie_embeddings: true}}")
    assert "tie_embeddings" in warning(file)
    file.write_text(dump_config(load_config(toy, [start])))
    assert not warning(file)
    open_player(source, load_config(None, ["agent.context=2000"]), toy_grader)
    assert "above the 1024 positions" in caplog.text
