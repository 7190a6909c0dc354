"""Chat data: its forms, its split, what is left out, and a warm start on it."""

import gzip
import json
from importlib.resources import files

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from transformers import AutoTokenizer

from playground import InputError, load_config, load_model, run
from playground.agent.chat import Chat, byte_chat
from playground.data.conversations import Conversations, holds_conversations, read_entries
from playground.model.huggingface import hub
from playground.runs.folder import RunFolder
from playground.runs.models import load_tokenizer
from playground.train.warm_start import WarmStart

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOL = {"name": "read", "description": "Show a file.", "parameters": {"type": "object"}}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def exchange(*texts):
    return {"messages": [said(("user", "assistant")[at % 2], text) for at, text in enumerate(texts)]}


def calling(arguments):
    call = {"type": "function", "function": {"name": "read", "arguments": arguments}}
    messages = [said("system", "Be brief."), said("user", "Sîze?"), said("assistant", None, tool_calls=[call])]
    messages += [said("tool", "SIZE = 0"), said("assistant", "0.")]
    return {"messages": messages, "tools": [{"type": "function", "function": TOOL}]}


def saved(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def contents(source):
    return [entry.content for entry in read_entries(source)]


def opened(path, *overrides, chat=None):
    config = load_config(None, ["warm_start.val_fraction=0", *overrides])
    return Conversations(path, chat or byte_chat(), config)


def test_every_form_of_a_conversation_reads_the_same(tmp_path):
    turns = [("human", "Sîze?"), ("function_call", '{"name": "read", "arguments": {"path": "a"}}')]
    turns += [("observation", "SIZE = 0"), ("gpt", "0.")]
    sharegpt = {"conversations": [{"from": who, "value": text} for who, text in turns]}
    sharegpt |= {"system": "Be brief.", "tools": json.dumps([TOOL])}
    in_parts = calling({"path": "a"})
    in_parts["messages"][:2] = [said("developer", "Be brief."), said("user", [{"type": "text", "text": "Sîze?"}])]
    assert len(set(contents(saved(tmp_path / "a.jsonl", [calling('{"path": "a"}'), in_parts, sharegpt])))) == 1

    pair = {"Prompt": "Hi", "Completion": "Ho"}
    listed = {"prompt": [said("user", "Hi")], "completion": [said("assistant", "Ho")]}
    assert len(set(contents(saved(tmp_path / "b.jsonl", [exchange("Hi", "Ho"), pair, listed])))) == 1


def test_every_kind_of_file_reads_the_same(tmp_path, monkeypatch):
    rows = [calling({"path": "a"}), calling({"line": 3}), exchange("Hi", "Ho") | {"tools": None}]
    lines = saved(tmp_path / "lines" / "train.jsonl", rows)
    (tmp_path / "list.json").write_text(json.dumps(rows, indent=2), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "packed.jsonl.gz").write_bytes(gzip.compress(lines.read_bytes()))
    (tmp_path / "list.jsonl").write_text(json.dumps(rows))
    (hub := tmp_path / "hub").mkdir()
    (hub / "README.md").write_text("A data set.")
    pq.write_table(pa.Table.from_pylist(rows), hub / "train.parquet")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    sources = [*tmp_path.glob("list.*"), tmp_path / "packed.jsonl.gz", hub / "train.parquet", hub]
    for source in [*sources, type(hub)(f"hf:{hub}::train")]:  # `datasets` opens a folder as it does a hub name
        assert holds_conversations(source) and contents(source) == contents(lines), source


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"instruction": "a", "output": "b"}, "no `messages`.*It has 'instruction', 'output'"),
        ({"messages": "Hello"}, "`messages` must be a JSON list"),
        ({"messages": []}, "no messages"),
        ({"messages": [said("user", "a"), said("critic", "b")]}, "in message 2, the role is 'critic'"),
        ({"messages": [said("user", None)]}, "there is no text"),
        ({"messages": [said("user", [{"type": "image_url"}])]}, "is not text"),
        ({"messages": [said("assistant", "a", weight=0.5)]}, "Make it 0 or 1"),
        ({"messages": [said("assistant", "a", train="no")]}, "`train` is 'no'"),
        ({"messages": [said("assistant", "a", reasoning={"effort": 1})]}, "is not text"),
        (calling('{"path": '), "in message 3, the arguments of read must be a JSON object"),
        (exchange("a", "\ud83d"), "half a character"),
    ],
)
def test_a_malformed_conversation_is_refused_by_its_line(tmp_path, row, cause):
    with pytest.raises(InputError, match=f"a.jsonl, line 2: .*{cause}"):
        opened(saved(tmp_path / "a.jsonl", [exchange("Hi", "Ho"), row]))


def test_what_is_cut_or_left_out_is_named(tmp_path, caplog):
    rows = [exchange("a", "b"), exchange("a", "c", "d", "e" * 40), exchange("a" * 40, "b"), exchange("a")]
    rows.append({"prompt": exchange("a", "b", "c")["messages"], "completion": "d"})
    conversations, chat = opened(path := saved(tmp_path / "a.jsonl", rows), "agent.context=32"), byte_chat()
    trained = [[chat.decode(ids[start:end]) for start, end in spans] for ids, spans in conversations.training]
    assert trained == [["b<|end|>"], ["c<|end|>"], ["d<|end|>"]]
    assert max(len(ids) for ids, _ in conversations.training) <= 32
    cut, too_long, silent = caplog.messages
    assert "Cut after the last whole turn that fits in agent.context=32" in cut and cut.endswith("line 2.")
    assert too_long.endswith("line 3.") and "no turn of the assistant's" in silent and silent.endswith("line 4.")
    with pytest.raises(InputError, match=r"no conversation is left.*agent.context=32.*line 1"):
        opened(saved(path, rows[2:3]), "agent.context=32")


@pytest.mark.parametrize(
    ("key", "off"), [("weight", 0.0), ("train", False), ("training", False), ("loss", 0), ("masked", True)]
)
def test_a_messages_flag_makes_it_context(tmp_path, caplog, key, off):
    messages = [said("user", "a", **{key: off}), said("assistant", "b", **{key: off})]
    messages += [said("user", "c", **{key: None}), said("assistant", "d", **{key: not off})]
    rows = [{"messages": messages}, {"messages": [said("user", "a", **{key: not off}), said("assistant", "d")]}]
    for ids, spans in opened(saved(tmp_path / "a.jsonl", rows)).training:
        assert [byte_chat().decode(ids[start:end]) for start, end in spans] == ["d<|end|>"]
    (warning,) = caplog.messages
    assert "Only the assistant's turns" in warning and warning.endswith(": line 2.")


def test_every_form_of_reasoning_reads_the_same_and_is_not_dropped_unseen(tmp_path, caplog):
    turns = [said("assistant", "b", **{key: "Hm"}) for key in ("reasoning", "reasoning_content", "thinking")]
    for part in ({"type": "thinking", "thinking": "Hm"}, {"type": "reasoning", "text": "Hm"}):
        turns.append(said("assistant", [part, {"type": "text", "text": "b"}]))
    path = saved(tmp_path / "a.jsonl", [{"messages": [said("user", "a"), turn]} for turn in turns])
    assert len(set(contents(path))) == 1
    opened(path)
    assert "drops some of the assistant's reasoning: line 1; line 2" in caplog.text


def test_an_empty_turn_or_file_does_not_pass_unseen(tmp_path, caplog):
    opened(saved(tmp_path / "a.jsonl", [exchange("a", "b"), exchange("a", "")]))
    assert "An empty turn" in caplog.text and caplog.messages[0].endswith("line 2.")
    with pytest.raises(InputError, match="holds no conversations or episodes"):
        holds_conversations(saved(tmp_path / "a.jsonl", []))


def test_copies_never_straddle_the_split_and_an_epoch_takes_each_conversation_once(tmp_path):
    path = saved(tmp_path / "a.jsonl", [exchange("Hi", str(number % 20)) for number in range(40)])
    first, second = (opened(path, "warm_start.val_fraction=0.15", f"seed={seed}") for seed in (1, 2))

    def texts(transcripts):
        return [ids.tobytes() for ids, _ in transcripts]

    assert len(first.validation) == 6 and texts(first.validation) == texts(second.validation)
    assert not set(texts(first.validation)) & set(texts(first.training))
    epochs = [texts(map(each.draw, range(at, at + 34))) for each, at in ((first, 0), (first, 34), (second, 0))]
    assert all(sorted(epoch) == sorted(texts(first.training)) for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 3


def test_the_real_smollm2_tokenizer_gives_the_ids_and_trl_the_mask(tmp_path):
    try:
        tokenizer = AutoTokenizer.from_pretrained(hub.fetch(SMOLLM2, hub.TOKENIZER_FILES))
    except InputError as error:
        pytest.skip(f"needs a download. {error}")
    row = exchange("Write `add`. 🙂", "\n```python\ndef add(a, b):\n    return a + b\n```", " Thanks!\n", "Ça va. ")
    ((ids, spans),) = opened(saved(tmp_path / "a.jsonl", [row]), chat=Chat(tokenizer)).training
    assert ids.tolist() == tokenizer.apply_chat_template(row["messages"])["input_ids"]

    marked = (files("trl") / "chat_templates" / "smollm2_training.jinja").read_text()
    oracle = tokenizer.apply_chat_template(row["messages"], chat_template=marked, return_assistant_tokens_mask=True)
    assert oracle["input_ids"] == ids.tolist()
    theirs = [at for at, counts in enumerate(oracle["assistant_masks"]) if counts]
    ours = [at for start, end in spans for at in range(start, end)]
    assert ours == [at for at in theirs if ids[at - 1] != tokenizer.eos_token_id]  # TRL also marks the separator


def test_a_warm_start_trains_on_the_templates_ids_and_validates(tmp_path, tiny, monkeypatch):
    rows = [exchange(f"Say {n}.", f"It is {n}.", "Again.", str(n) * n) for n in range(1, 6)]
    path, out, seen, work = saved(tmp_path / "chats.jsonl", rows), tmp_path / "run", [], WarmStart.work
    monkeypatch.setattr(WarmStart, "work", lambda *step: seen.append(work(*step)) or seen[-1])
    keys = ["stages=[warm_start]", "warm_start.episodes=2", f"warm_start.demonstrations={path}"]
    summary = run(tiny(*keys), out, report=False)

    tokenizer = load_tokenizer(out)
    content = '{{ message.content or "" }}<|end|>'
    turn = f'{{% if message.role == "assistant" %}}{{% generation %}}{content}{{% endgeneration %}}'
    marked = f"{{% for message in messages %}}<|{{{{ message.role }}}}|>{turn}{{% else %}}{content}{{% endif %}}"
    expected = {}
    for row in rows:
        options = {"chat_template": marked + "{% endfor %}", "return_assistant_tokens_mask": True}
        mask = tokenizer.apply_chat_template(row["messages"], **options)["assistant_masks"]
        expected[tuple(tokenizer.apply_chat_template(row["messages"])["input_ids"])] = mask[1:]
    for step, line in zip(seen, RunFolder(out).read_metrics(), strict=True):
        masks = [expected.pop((each.tokens[0].item(), *each.targets.tolist())) for each in step.sequences]
        assert masks == [each.trained.int().tolist() for each in step.sequences]
        assert line["tokens"] == sum(map(sum, masks))

    ((ids, mask),) = expected.items()  # the one that was never trained on
    ids = torch.tensor(ids)
    losses = torch.nn.functional.cross_entropy(load_model(out)(ids[None, :-1])[0], ids[1:], reduction="none")
    assert summary["warm_start"]["val_loss"] == pytest.approx(losses[torch.tensor(mask).bool()].mean().item(), 1e-5)

    path.write_text(json.dumps(rows, indent=1))
    assert run(
        tiny(*keys[:2], f"warm_start.demonstrations={path.rename(path.with_suffix('.json'))}"), out, report=False
    )
    with pytest.raises(InputError, match="demonstrations: was content"):
        run(tiny(*keys[:2], f"warm_start.demonstrations={saved(path, rows[1:])}"), out)


def test_the_manuals_rows_are_read(tmp_path, experiments):
    page = (experiments.parent / "docs/chat-data.md").read_text(encoding="utf-8")
    (path := tmp_path / "a.jsonl").write_text(page.split("```json\n")[1].split("```")[0])
    assert [len(spans) for _, spans in opened(path).training] == [2, 1, 1]
