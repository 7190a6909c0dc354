"""The `staleness` study's reward, and its count of changed routes."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from playground import Task, load_config
from playground.model.transformer import Transformer

BASES = Path(__file__).parents[2] / "experiments" / "ablations" / "bases"
SORTING, ROUTES = (runpy.run_path(str(BASES / f"staleness_{name}.py")) for name in ("sorting", "routes"))


@pytest.mark.parametrize(("reply", "placed"), [("1479", 1), ("1749", 0.5), ("14", 0.5), ("14799", 0.8), (None, 0)])
def test_the_reward_is_the_share_of_digits_in_place(reply, placed):
    outcome = SORTING["Sorting"](Task(id="0", prompt="9174")).judge(SimpleNamespace(final_message=reply))
    assert (outcome.solved, outcome.terms) == (placed == 1, {"placed": placed})


def test_only_replayed_routes_that_name_other_experts_count_as_rerouted():
    model = Transformer(load_config(BASES / "staleness.yaml").model.architecture)
    callback, router = ROUTES["Rerouted"](), model.routers[0]
    callback.on_train_start(None, SimpleNamespace(model=model))

    def logged():
        callback.on_train_batch_end(None, None, outputs := {"metrics": {}})
        return outputs["metrics"]

    x = torch.randn(5, model.architecture.hidden)
    replay = router(x, None).experts.flip(-1)
    replay[0], replay[1] = (replay[0] + 1) % model.architecture.experts, -1
    router(x, replay)
    assert logged() == {"rerouted": 0.25}
    router(x, None)
    assert logged() == {}
