import pytest

from playground.agent.chat import tool_call
from playground.data.script import Script, Step
from playground.tasks import Task

TEST = "from calc import add\n\n\ndef test_add():\n    assert add(20, 3) == 23\n"


@pytest.fixture(scope="session")
def task():
    return Task(
        id="add",
        prompt="Write add() in calc.py.",
        files={"calc.py": "def add(a, b):\n    raise NotImplementedError\n", "test_calc.py": TEST},
        tests={"test_calc.py": TEST},
        solution={"calc.py": "def add(a, b):\n    return a + b\n"},
    )


@pytest.fixture(scope="session")
def agent(make_agent):
    return make_agent("agent.tools=[shell]").without_limits()


@pytest.fixture(scope="session")
def play(agent, task):
    """Plays calls through the agent loop, and then finishes."""

    def play(*calls, task=task, agent=agent, score=True):
        script = Script([Step(call) for call in [*calls, tool_call("finish")]])
        return agent.play(task, script.policy(agent.chat), score=score)

    return play
