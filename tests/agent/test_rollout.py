from threading import Event

import pytest
import torch

from playground.agent.rollout import Agent
from playground.model.architecture import Architecture
from playground.model.kernels.cores import SMALL_HIDDEN, sparing_cores
from playground.model.transformer import Transformer
from playground.tasks import Task


@pytest.fixture
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("cores", "hidden", "left"), [(1, SMALL_HIDDEN, 3), (9, SMALL_HIDDEN, 1), (0, 32, 4), (1, 2 * SMALL_HIDDEN, 4)]
)
def test_spared_cores_come_back_even_after_an_error(four_threads, cores, hidden, left):
    model = Transformer(Architecture(vocab_size=8, hidden=hidden, layers=1))
    with sparing_cores(cores, model):
        assert torch.get_num_threads() == left
    assert torch.get_num_threads() == 4
    with pytest.raises(KeyError), sparing_cores(cores, model):
        raise KeyError
    assert torch.get_num_threads() == 4


def test_ctrl_c_waits_for_no_grading(make_agent, monkeypatch):
    agent = make_agent("model.hidden=32", "agent.max_episode_tokens=1", "parallel.rollouts=1", "sandbox.workers=1")
    released, ended = Event(), []
    monkeypatch.setattr(Agent, "score", lambda *_: ended.append(released.wait(60)))

    def watch(episode, environment):
        if episode.task_id == "last":
            raise KeyboardInterrupt

    tasks = [Task(id=name, prompt="") for name in ("being graded", "queued", "last")]
    with pytest.raises(KeyboardInterrupt):
        agent.rollouts(Transformer(agent.config.model.architecture), tasks, range(3), 1.0, watch=watch)
    assert not ended
    released.set()
