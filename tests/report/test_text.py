"""Text from models and tasks stays text: in notebooks, in plots and in the terminal. test_report.py has the report."""

import html
import io
import json
import logging
import re
import sys
from xml.etree import ElementTree

import matplotlib
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from playground import InputError, Task, cli, plot_cost
from playground.agent.episode import Episode, Feedback, Flag, Outcome, ToolCall, Turn
from playground.cli.common import table
from playground.common.terminal import printable
from playground.evaluation import solve as solving
from playground.report import episode_html, feedback_html
from playground.report.episodes import Episodes, ShownEpisode
from playground.study.probe import Probe
from playground.tasks import save_tasks

pytestmark = pytest.mark.charts

STEERING = "\x1b[2J\x9b\x07\r\u202e\ud83d"
TEXT = f"<img src=x> $\\nosuch$\n\n![a](b) *c* [red]d[/red] {STEERING}"
SHOWN = TEXT.replace(STEERING, r"\x1b[2J\x9b\x07\r\u202e\ud83d")

FEEDBACK = Feedback(TEXT, TEXT, [TEXT], [1.0], 1.0)
TURNS = [
    Turn(0, 0, 1, TEXT, call=ToolCall(TEXT, TEXT), result=TEXT, feedback=FEEDBACK),
    Turn(0, 1, 2, TEXT, is_note=True),
]
EPISODE = Episode(TEXT, TEXT, 1, TEXT, [], [], TURNS, "finished", TEXT, Outcome(True, {}), 1, {TEXT: 1})
EPISODE.flags = [Flag(TEXT, 0, TEXT, TEXT)]
VIEWS = {
    "episode": lambda: episode_html(EPISODE),
    "feedback": lambda: feedback_html(FEEDBACK),
    "episodes": Episodes([ShownEpisode(**vars(EPISODE), source=TEXT)] * 2)._repr_html_,
    "probe": Probe(TEXT, [TEXT], [0.1], [0.2], [1.0], [(TEXT, 0.1, 0.9)], 1.0)._repr_html_,
}


@pytest.mark.parametrize("view", VIEWS)
def test_notebook_views(view):
    page = VIEWS[view]()
    assert SHOWN in html.unescape(page) and "<img" not in page and not set("\x1b\x9b\x07\r\u202e") & set(page)
    assert {token.type for token in MarkdownIt().parse(page)} == {"html_block"}
    for element in ElementTree.fromstring(f"<all>{page}</all>"):  # MathJax 2 and 3 each have a class of their own
        is_spared = {"tex2jax_ignore", "mathjax_ignore"} <= set(element.get("class", "").split())
        assert is_spared or "$" not in "".join(element.itertext()) + (element.tail or "")


def test_a_plots_labels():
    figure = plot_cost({"$\\nosuch$\x1b\n": {"success": 0.5, "tasks": 2}})
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.BytesIO(), format="svg")
        assert r"$\nosuch$\x1b\n" in ElementTree.fromstring(svg.getvalue()).itertext()
        figure.text(0, 0, "$\\nosuch$")
        with pytest.raises(ValueError, match="nosuch"):
            figure.savefig(svg, format="svg")


@given(st.text(st.characters() | st.sampled_from(STEERING + "\n\t")))
def test_printable_leaves_only_what_can_be_read(text):
    assert printable(text, keep="").isprintable() and printable(printable(text)) == printable(text)
    assert printable(text).count("\n") == text.count("\n")
    assert printable(text) == text or not text.isprintable()


def test_warnings_errors_and_results(playground, monkeypatch):
    def app(**_):
        logging.getLogger("playground.anything").warning("Task %s", TEXT)
        with cli.common.output(as_json=False) as show:
            show(None, TEXT)
        raise InputError(TEXT)

    monkeypatch.setattr(cli, "app", app)
    assert playground()[1:] == (f"{SHOWN}\n", f"Task {SHOWN}\nError: {SHOWN}\n")
    assert str(InputError(TEXT)) == SHOWN  # as a script's or a notebook's traceback shows it


@pytest.mark.parametrize(("is_terminal", "shown"), [(False, "+\té\x1b[2J\r\n"), (True, "+\té\\x1b[2J\\r\n")])
def test_a_diff_is_exact_except_on_a_terminal(playground, monkeypatch, is_terminal, shown):
    monkeypatch.setattr(solving, "solve", lambda *_, **__: solving.Solution("+\té\x1b[2J\r\n", ["a"], EPISODE, None))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    _, out, error = playground("solve", "any", "--repo", ".", "Do it.")
    assert out == shown and SHOWN in error


def test_a_name_cannot_pose_as_a_line_or_bend_a_table(playground, tmp_path):
    name, tasks = "[red]\x1b[2J\nValid: 1.", tmp_path / "tasks.jsonl"
    save_tasks([Task(id=name, prompt="", files={"a.py": ""}, tests={"test_a.py": "def test(): pass"})], tasks)
    out = playground("tasks", "check", tasks)[1]
    assert out.startswith(r"[red]\x1b[2J\nValid: 1.: ") and re.findall("^Valid: .", out, re.MULTILINE) == ["Valid: 0"]
    assert json.loads(playground("tasks", "check", tasks, "--json")[1])["invalid"] == [name]
    lines = printable(table({name: {"success": 0.5}})).split("\n")
    assert len(set(map(len, lines))) == 1
