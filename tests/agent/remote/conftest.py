import pytest

from playground import load_config
from playground.evaluation.caps import default_caps
from playground.evaluation.players import open_player


@pytest.fixture
def player(mock, toy_grader):
    def opened(*overrides):
        config = load_config(None, [*default_caps(None), f"remote.url={mock.url}", "remote.retries=1", *overrides])
        return open_player("big", config, toy_grader)

    return opened
