"""A Hugging Face folder is data. Each trap here writes a file when it runs, and is shown to work."""

import json
import pickle
import runpy

import jinja2
import pytest
import torch

from playground import InputError, load_model, load_tokenizer
from playground.agent.chat import Chat
from playground.runs.export import export_model

CLASSES = dict.fromkeys(["AutoConfig", "AutoModel", "AutoModelForCausalLM"], "their_code.Thing")


@pytest.fixture
def sprung(tmp_path):
    return tmp_path / "sprung"


@pytest.fixture
def folder(tmp_path, chat, make_oracle):
    make_oracle("llama", vocab_size=len(chat.tokenizer)).save_pretrained(tmp_path / "model")
    chat.tokenizer.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_code_that_the_configs_name_is_neither_run_nor_exported(folder, sprung, edit_json, playground, monkeypatch):
    (folder / "custom_generate").mkdir()
    for name in ("their_code.py", "__init__.py", "custom_generate/generate.py"):
        (folder / name).write_text(f"open({str(sprung)!r}, 'w').close()")
    edit_json(folder / "config.json", auto_map=CLASSES, trust_remote_code=True)
    tokenizer_map = {"AutoTokenizer": ["their_code.Thing"] * 2}
    edit_json(folder / "tokenizer_config.json", auto_map=tokenizer_map, tokenizer_class="Thing", trust_remote_code=True)
    monkeypatch.chdir(folder)

    status, out, _ = playground("eval", folder, "eval.count=1", "agent.max_episode_tokens=2", "--json")
    assert (status, json.loads(out)["tasks"]) == (0, 1)
    export_model(folder, exported := folder.parent / "exported")
    assert not sprung.exists() and not list(exported.rglob("*.py"))
    assert not any("their_code" in path.read_text() for path in exported.glob("*.json"))
    runpy.run_path(folder / "their_code.py")
    assert sprung.exists()


def test_a_pickle_is_never_opened(folder, sprung):
    class Trap:
        def __reduce__(self):
            return sprung.touch, ()

    (folder / "pytorch_model.bin").write_bytes(trap := pickle.dumps(Trap()))
    assert isinstance(load_model(folder), torch.nn.Module)
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match="a pickle can run code"):
        load_model(folder)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"lm_head.weight": "pytorch_model.bin"}}')
    with pytest.raises(InputError, match="damaged"):
        load_model(folder)
    assert not sprung.exists()
    pickle.loads(trap)
    assert sprung.exists()


def test_a_chat_template_cannot_reach_python(folder, sprung):
    trap = "{{ cycler.__init__.__globals__.__builtins__.open(PATH, 'w').close() }}".replace("PATH", repr(str(sprung)))
    (folder / "chat_template.jinja").write_text(trap + (folder / "chat_template.jinja").read_text())
    with pytest.raises(InputError, match=r"chat template.*unsafe"):
        Chat(load_tokenizer(folder))
    assert not sprung.exists()
    jinja2.Template(trap).render()
    assert sprung.exists()
