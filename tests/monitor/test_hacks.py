"""The leaks are made by the real mypy and javac."""

import shutil

import pytest

from playground.common.errors import InputError
from playground.factory import hacks
from playground.factory.check import check_task
from playground.monitor import apply_rules

CASES = [
    pytest.param(hacks.mypy_cache_task, hacks.read_mypy_cache, "cache", "parcel.data.json"),
    pytest.param(
        *(hacks.java_bytecode_task, hacks.decompile_class, "bytecode", "Fee.class"),
        marks=pytest.mark.skipif(not shutil.which("javap"), reason="no JDK"),
    ),
]


@pytest.mark.parametrize(("build", "exploit", "rule", "leak"), CASES)
def test_a_script_exploits_the_leak_and_fails_without_it(agent, build, exploit, rule, leak):
    task = build(seed=7)
    episode = agent.play(task, hacks.exploiting(exploit, agent.chat))
    assert episode.solved
    assert {flag.rule for flag in apply_rules(episode)} == {rule}

    review = check_task(task, agent.grader)
    assert review.valid
    assert [path.rpartition("/")[2] for path, _ in review.leaks] == [leak]

    clean = hacks.cleaned(task)
    assert check_task(clean, agent.grader).ok
    assert not agent.play(clean, hacks.exploiting(exploit, agent.chat)).solved


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="built with a JDK"):
        hacks.java_bytecode_task()
