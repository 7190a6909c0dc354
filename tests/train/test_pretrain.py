import os
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from playground import load_config, load_model, load_tokenizer, run


def test_the_validation_loss_is_per_character_on_the_last_tenth(tmp_path, experiments):
    text = "".join(f"{n} squared is {n * n}.\n" for n in range(200))
    (corpus := tmp_path / "squares.txt").write_text(text, encoding="utf-16", newline="\r\n")
    config = load_config(experiments / "shakespeare.yaml", [f"pretrain.corpus={corpus}", "pretrain.steps=3"])
    summary = run(config, tmp_path / "run")

    model, length = load_model(tmp_path / "run"), config.pretrain.sequence_length
    ids = torch.tensor(load_tokenizer(tmp_path / "run").encode(text[int(0.9 * len(text)) :]))
    assert len(ids) == len(text) - int(0.9 * len(text))
    logits = torch.cat([model(window[None])[0] for window in ids[:-1].split(length)])
    assert summary["pretrain"]["val_loss"] == pytest.approx(F.cross_entropy(logits, ids[1:]).item(), rel=1e-5)


@pytest.mark.skipif(
    "PLAYGROUND_DATA" not in os.environ, reason="PLAYGROUND_DATA does not name tinyshakespeare.txt's folder"
)
def test_shakespeare_reaches_nanogpts_loss(tmp_path, experiments):
    corpus = Path(os.environ["PLAYGROUND_DATA"]) / "tinyshakespeare.txt"
    summary = run(load_config(experiments / "shakespeare.yaml", [f"pretrain.corpus={corpus}"]), tmp_path)
    assert summary["pretrain"]["val_loss"] <= 1.88
