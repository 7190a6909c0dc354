import pytest
import torch

from playground.model.architecture import Architecture
from playground.model.transformer import Transformer


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def make_model():
    """A small model whose weights are large enough that every part shows in the logits."""

    def make(**changes):
        sizes = {"vocab_size": 50, "hidden": 32, "dense_width": 48, "expert_width": 16, "q_rank": 12, "kv_rank": 20}
        model = Transformer(Architecture(**{"init_std": 0.2} | sizes | changes))
        for router in model.routers:
            router.bias.normal_(std=0.1)
        return model

    return make


@pytest.fixture
def model(make_model):
    return make_model()
