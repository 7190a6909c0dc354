"""Whatever parses Python gives the same answer from many threads, and leaves the warning filters as they were."""

import gc
import time
import warnings
from concurrent.futures import ThreadPoolExecutor, wait

import libcst as cst
import pytest

from playground.agent.chat.pairs import _literal
from playground.config.plugin_names import Plugin
from playground.factory.deletion.edit import _name
from playground.factory.syntax import parse_quietly
from playground.tasks import Task
from playground.tasks.taskfile import check_tests

NESTED = str([[(1, None)]] * 100)
SOURCE = f"def test_it():\n    assert {NESTED}\n"
TASK = Task(id="nested", prompt="Pass.", files={"a.py": ""}, tests={"test_it.py": SOURCE})
READERS = {
    "the factory": lambda: len(parse_quietly(SOURCE).body),
    "a task file": lambda: check_tests(TASK),
    "a tool call": lambda: _literal(NESTED),
    "a plug-in's name": lambda: Plugin(f"rewards.py:term(table={NESTED})").arguments,
}


@pytest.fixture
def interruptions():
    """Another thread gets its turn at each collection of garbage, as it may when a finalizer runs."""

    def pause(phase, info):
        time.sleep(1e-4)

    thresholds = gc.get_threshold()
    gc.set_threshold(20, 10**6)
    gc.callbacks.append(pause)
    yield
    gc.callbacks.remove(pause)
    gc.set_threshold(*thresholds)


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_threads_do_not_disturb_each_other(read, interruptions):
    alone, filters = read(), list(warnings.filters)
    for _ in range(5):
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda _: read(), range(8))) == [alone] * 8
        assert warnings.filters == filters


def test_libcst_waits_its_turn(interruptions):
    export = cst.Element(cst.SimpleString("'mean'"))
    with ThreadPoolExecutor(1) as pool:
        parses = pool.submit(lambda: [parse_quietly(SOURCE) for _ in range(10)])
        while wait([parses], timeout=1e-3).not_done:
            assert _name(export) == "mean"
    assert len(parses.result()) == 10
