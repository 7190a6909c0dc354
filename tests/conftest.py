import gc
import json
import logging
import os
import sys
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import settings

from playground.agent.chat import Chat
from playground.agent.chat.tokenizer import train_tokenizer
from playground.agent.rollout import Agent
from playground.cli import main
from playground.config import load_config
from playground.report import page as report_page
from playground.tasks import Grader
from playground.toy.text import source_files, transcripts

pytest_plugins = ["endpoint", "tiny_runs"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
torch.set_num_threads(1)
if "PLAYGROUND_GPU_CHECK" not in os.environ:  # many tests expect a CPU's exact arithmetic
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return os.cpu_count() + 1  # many tests wait for a time-out or a slow tool


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that has been imported


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A report's charts are half the cost of a tiny run, so only tests that are marked `charts` draw them."""
    with nullcontext() if item.get_closest_marker("charts") else mock.patch.object(report_page, "_data_uri", no_chart):
        return (yield)


def no_chart(plot, results):
    return "data:,"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log half a surrogate pair, and pytest-xdist crashes on a report that is not UTF-8."""
    report = yield
    report.sections = [(name, text.encode(errors="backslashreplace").decode()) for name, text in report.sections]
    return report


@pytest.fixture(autouse=True)
def default_log_level():
    """A command lowers the level for its whole process, and `caplog` would then see more in the tests after it."""
    logging.getLogger("playground").setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def experiments():
    return Path(__file__).parent.parent / "experiments"


@pytest.fixture(scope="session")
def toy_grader():
    with Grader(trusted=True) as grader:
        yield grader


@pytest.fixture(scope="session")
def chat(toy_grader):
    """The toy recipe's own tokenizer."""
    texts = chain(source_files(0), transcripts(0, toy_grader))
    return Chat(train_tokenizer(texts, load_config().model.vocab_size))


@pytest.fixture(scope="session")
def make_agent(chat, toy_grader):
    return lambda *overrides: Agent(load_config(None, overrides), chat, toy_grader)


@pytest.fixture(scope="session")
def task_file(tmp_path_factory):
    """Tasks as a user would write them."""
    path = tmp_path_factory.mktemp("tasks") / "my tasks.jsonl"
    tasks = [
        {
            "id": f"add-{n}",
            "prompt": f"Make add return x + {n}.",
            "files": {"calc.py": "def add(x):\n    return x\n"},
            "tests": {"test_calc.py": f"from calc import add\n\n\ndef test_add():\n    assert add(1) == {n + 1}\n"},
        }
        for n in range(1, 13)
    ]
    path.write_text("".join(json.dumps(task) + "\n" for task in tasks))
    return path


@pytest.fixture
def playground(monkeypatch, capsys):
    """Runs a command, and gives its exit status, standard output and standard error."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["playground", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return call
