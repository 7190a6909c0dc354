"""Batches as the collators of transformers and TRL make them."""

import pytest
import torch
from transformers import DataCollatorWithFlattening
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from playground import ComposerModule, InputError, load_config
from playground.model.transformer import Transformer
from playground.train.batches import to_sequences

EXAMPLES = [[5, 6, 7, 8], [9, 10], [11], [12, 13, 14]]
FEATURES = [{"input_ids": ids} for ids in EXAMPLES]
PACKED = [
    {"input_ids": [5, 6, 7, 8, 9, 10], "seq_lengths": [4, 2]},
    {"input_ids": [11, 12, 13, 14], "seq_lengths": [1, 3]},
]
RIGHT, LEFT = [[5, 6, 7, 8, 9, 10], [11, 12, 13, 14, 0, 0]], [[5, 6, 7, 8, 9, 10], [0, 0, 11, 12, 13, 14]]


def tensors(**columns):
    return {key: torch.tensor(values) for key, values in columns.items()}


BATCHES = {
    "position_ids": DataCollatorWithFlattening()(FEATURES),
    "position_ids from 2": DataCollatorWithFlattening(position_ids_start=2)(FEATURES),
    "cu_seq_lens": DataCollatorWithFlattening(return_position_ids=False, return_flash_attn_kwargs=True)(FEATURES),
    "seq_idx": DataCollatorWithFlattening(return_position_ids=False, return_seq_idx=True)(FEATURES),
    "TRL, padded": DataCollatorForLanguageModeling(0)(FEATURES),
    "TRL, packed": DataCollatorForLanguageModeling(0)(PACKED),
    "TRL, padding-free": DataCollatorForLanguageModeling(0, padding_free=True, pad_to_multiple_of=8)(PACKED),
    "a mask that numbers": tensors(input_ids=RIGHT, attention_mask=[[1, 1, 1, 1, 2, 2], [1, 2, 2, 2, 0, 0]]),
    "left padding": tensors(
        input_ids=LEFT,
        attention_mask=[[1] * 6, [0, 0, 1, 1, 1, 1]],
        position_ids=[[0, 1, 2, 3, 0, 1], [1, 1, 0, 0, 1, 2]],
        token_type_ids=[[0] * 6] * 2,
        id=[3, 4],
    ),
    "shift_labels": tensors(
        input_ids=RIGHT,
        labels=[[1] * 6] * 2,
        shift_labels=[[6, 7, 8, -100, 10, -100], [-100, 13, 14, -100, -100, -100]],
        cu_seqlens=[0, 4, 6, 7, 10, 12],
    ),
}


@pytest.mark.parametrize("name", BATCHES)
def test_each_example_is_scored_as_if_alone(name):
    config = load_config(None, ["model.hidden=32", "model.layers=2"])
    module = ComposerModule(model := Transformer(config.model), config)
    rows = [torch.tensor(ids) for ids in EXAMPLES]
    alone = [model(ids[None])[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0] for ids in rows]
    scored = module.stage.scorer.logprobs(model, to_sequences(BATCHES[name], 20))
    torch.testing.assert_close(torch.cat(scored), torch.cat(alone))


def test_shift_labels_train_the_last_token_and_one_row_of_positions_serves_all():
    batch = tensors(input_ids=[[1, 2, 3], [5, 6, 7]], shift_labels=[[2, 3, 4], [6, 7, 8]], position_ids=[[0, 1, 0]])
    assert [each.targets.tolist() for each in to_sequences(batch, 20)] == [[2, 3], [4], [6, 7], [8]]


def test_a_batch_of_padding_holds_no_sequence():
    assert to_sequences(tensors(input_ids=[[0, 0]], attention_mask=[[0, 0]]), 20) == []


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("attention_mask", [[[[1, 0, 0], [1, 1, 0], [0, 0, 1]]]]),
        ("position_ids", [[0, 1, 7]]),
        ("position_ids", [[[0, 1, 2]]] * 3),
        ("labels", [[1, 2]]),
        ("cu_seq_lens_q", [0, 2]),
        ("cu_seq_lens_k", [0, 2, 1, 3]),
        ("seq_lengths", [2, 1]),
        ("completion_mask", [[0, 1, 1]]),
        ("token_type_ids", [[0, 1, 1]]),
        ("sample_weight", [0.5]),
        ("pixel_values", [[[0.5]]]),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(key, values):
    with pytest.raises(InputError, match=f"A batch's {key} "):
        to_sequences(tensors(input_ids=[[1, 2, 3]], **{key: values}), 20)
