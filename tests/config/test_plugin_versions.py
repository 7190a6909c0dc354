"""Which edits to a plug-in a run notices, and that runs from the first release still resume."""

import sys
from pathlib import Path

import pytest

from playground import InputError, load_config
from playground.config.plugin_names import Plugin
from playground.config.plugins import versions
from playground.config.plugins.code import code_hash, files_hash
from playground.runs.fingerprint import refuse_changes

pytestmark = pytest.mark.usefixtures("outside_the_checkout")

IDEAS = """\
import os
import re

import costs
from costs import FINE as PENALTY

COST = 10
base = 11
DOUBLE: int = 2 * base
WORDS = ["a", 12]
TABLE = {}
TABLE["a"] = 13
PATTERN = re.compile("14")
if os.name:
    LIMIT = 15
SEEN, PROCESS = [], os.getpid()
unused = 90
turns = 91
config = 92


def helper(config):
    return DOUBLE + len(WORDS) + LIMIT + config.turns


def cost(episode, environment):
    from costs import LATE

    SEEN.append(PROCESS)
    return COST + helper(episode) + [TABLE[w] for w in PATTERN.findall("")] + costs.toll() + PENALTY + LATE


class Sign:
    weights = [16]

    def __call__(self, rewards):
        return self.weights


sign = Sign()
"""
COSTS = "FINE = 17\nLATE = 18\nTOLL = 19\nSPARE = 93\n\ndef toll():\n    return TOLL\n"
PLUGINS = ["reward.terms+=ideas.py:cost", "rl.advantage=ideas.py:sign"]


def versions_after(old="", new="", folder="."):
    Path(folder).mkdir(exist_ok=True)
    for name, text in {"ideas.py": IDEAS, "costs.py": COSTS}.items():
        Path(folder, name).write_text(text.replace(old, new))
    return versions(load_config(None, [each.replace("=", f"={folder}/") for each in PLUGINS]))


@pytest.mark.parametrize("number", range(10, 20))
def test_an_edit_to_a_constant_that_it_reads_is_noticed(number):
    assert versions_after() != versions_after(str(number), "100")


@pytest.mark.parametrize("number", range(90, 94))
def test_an_edit_to_one_that_it_does_not_read_is_not(number):
    assert versions_after() == versions_after(str(number), "100")


def test_neither_a_move_nor_what_happens_at_run_time_is_an_edit():
    before = versions_after()
    for module in [module for name, module in sys.modules.items() if name.startswith("_plugin_")]:
        vars(module).update(SEEN=[1], PROCESS=0)
    assert before == versions_after() == versions_after(folder="elsewhere")


def test_in_a_notebook_the_values_of_constants_count():
    cell = {"COST": 1, "calls": 0, "log": []}
    exec("def cost():\n    global calls\n    calls += 1\n    log.append(calls)\n    return COST", cell)
    before = code_hash(cell["cost"])
    cell["cost"]()
    assert code_hash(cell["cost"]) == before
    cell["COST"] = 2
    assert code_hash(cell["cost"]) != before


def test_a_study_hashes_a_file_in_any_encoding_and_a_neighbour_that_cannot_be_imported():
    Path("wide.py").write_text("def f(rewards):\n    import broken\n", encoding="utf-16")
    Path("broken.py").write_text("(")
    versions(load_config(None, ["rl.advantage=wide.py:f"]))
    before = files_hash(Plugin("wide.py:f"))
    Path("broken.py").write_text("((")
    assert files_hash(Plugin("wide.py:f")) != before


# Of the plug-ins above, from a fingerprint that commit 0ed9552 made.
RELEASED = {"reward.terms": ["outcome", "length", "cost, code d8f522135b07"], "rl.advantage": "sign, code 044d46224525"}


def test_a_run_from_the_first_release_resumes_unless_its_code_has_changed():
    refuse_changes({"rl": RELEASED}, load_config(), versions_after(), "old")
    with pytest.raises(InputError, match=r"reward\.terms: was"):
        refuse_changes({"rl": RELEASED}, load_config(), versions_after("COST +", "COST -"), "old")


def test_a_new_run_refuses_an_edited_constant():
    stored = {key: value for key, value in versions_after().items() if key in RELEASED}
    with pytest.raises(InputError, match=r"reward\.terms: was"):
        refuse_changes({"rl": stored}, load_config(), versions_after("COST = 10", "COST = 5"), "new")
