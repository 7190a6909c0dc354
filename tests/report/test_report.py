"""The report, on small run folders that are written by hand."""

import base64
import json
import re
import shutil
import sys
import tracemalloc
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from written_runs import episode, evaluate, finish, hinted, log, start_run, turn, whole_run, with_note

from playground import load_metrics, report
from playground.agent.episode import Feedback, Turn
from playground.common.errors import InputError
from playground.common.files import write_text
from playground.config import dump_config, load_config
from playground.evaluation.scores import Proportion, percent
from playground.report import episode_html, examples, feedback_html, overview, write_report
from playground.report.drawing import smooth
from playground.report.results import Results

MARKUP = '<script>alert("x")</script>'
PLOTS = [getattr(report, name) for name in report.__all__ if name.startswith("plot_")] + [overview]


@pytest.fixture
def run(tmp_path):
    return whole_run(tmp_path)


class Page(HTMLParser):
    """What a reader sees: the words of the page and of its plots."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.words, self.plots = html, [], [], []
        self.feed(html)
        self.text = " ".join("".join(self.words).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if tag == "img":
            svg = base64.b64decode(dict(attrs)["src"].removeprefix("data:image/svg+xml;base64,"), validate=True)
            self.plots += [text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]

    def handle_data(self, data):
        self.words.append(data)


def page_of(run):
    assert write_report(run.path) == run.report
    return Page(run.report.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return page_of(whole_run(tmp_path_factory.mktemp("whole") / "run"))


def test_the_page_tells_the_story(page):
    assert "On 4 held-out tasks, the model solved 25% before RL and 75% after 3 steps" in page.text
    for words in ["5–70%", "30–95%", "2 tasks, temperature 0", "Validation loss: 1.250", "seed: 0"]:
        assert words in page.text
    for words in ["before search: 60% of the time", "Prompt of b", "Prompt of good", "Note of d", "context restarts"]:
        assert words in page.text
    assert {"Warm start loss", "held out", "refactor", "style", "with notes", "untrained", "even"} <= set(page.plots)
    assert not any("stopping" in words for words in page.plots)
    assert "not finished" not in page.text


def test_the_page_needs_nothing_else(page):
    assert not {"script", "link", "iframe"} & set(page.tags)
    assert not re.search(r"https?:|url\(|@import|href=(?!\"episodes.html)", page.html)
    assert 'href="episodes.html"' in page.html


def test_writing_is_repeatable_and_leaves_matplotlib_alone(page, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)  # importing it now fails
    settings = matplotlib.rcParams.copy()
    assert page_of(whole_run(tmp_path / "run")).html == page.html
    assert dict.items(matplotlib.rcParams) == dict.items(settings)


def test_examples_follow_their_rules(run):
    write_text(run.rollouts / "rl-000003.jsonl", "never read")
    results = Results(run.path)
    assert [(h.writer, h.step, h.episode.task_id) for h in examples.hinted_episodes(results)] == [("style", 2, "good")]
    assert examples.episode_with_note(results).task_id == "d"  # the hardest, though it failed
    pair = examples.before_and_after(results)
    assert (pair.before.task_id, pair.after.task_id, pair.gained, pair.lost) == ("b", "b", 2, 0)


def test_deleted_rollouts_leave_no_examples(run):
    shutil.rmtree(run.rollouts)
    results = Results(run.path)
    assert not any(
        f(results) for f in (examples.hinted_episodes, examples.episode_with_note, examples.before_and_after)
    )


def test_the_overview_plots_the_numbers(run):
    success, _, long = overview(run.path).axes
    assert success.lines[-1].get_xydata().tolist() == [[0, 0.25], [2, 0.3], [3, 0.75]]
    assert [bar.get_width() for bar in long.patches] == [0.5, 0.0]


@pytest.mark.parametrize(("is_right", "verdict"), [(True, "that it wrote is true"), (False, "wrong: exceptions.")])
def test_the_note_on_show_is_not_picked_for_being_true_and_the_page_says_whether_it_is(run, is_right, verdict):
    episodes = [with_note(name, True, 3) for name in "abcd"]
    for each, exceptions in zip(episodes, [is_right, True, False, False], strict=True):
        each.outcome.info["note_truth"] = [{"pattern": True, "exceptions": exceptions}]
    finish(run, after_rl=evaluate(run, "after_rl", episodes))
    share, text = (1 + is_right) / 4, page_of(run).text
    assert all(words in text for words in ["Note of a", verdict, f"exceptions: {share:.0%} after RL"])
    assert overview(run.path).axes[2].lines[-1].get_xydata().tolist() == [[3, share]]


def test_expert_load_is_relative_to_an_even_share(run):
    assert report.plot_expert_load(run.path).axes[0].images[0].get_array()[:, 0].tolist() == [1.5, 0.5, 1, 1]


def test_a_run_without_notes_is_not_said_to_have_them(run):
    write_text(run.config, dump_config(load_config(None, ["agent.overflow=truncate"])))
    assert list(Results(run.path).long_tasks()) == ["truncate"]


def test_pretraining_alone_on_a_dense_model(tmp_path):
    run = start_run(tmp_path, "stages=[pretrain]", "model.layers=2", "model.dense_layers=2")
    log(run, "pretrain", [1, 2], expert_load=[])
    finish(run, val_loss=1.875)
    page = page_of(run)
    assert "validation loss of 1.875" in page.text
    assert page.tags.count("img") == 1
    assert not re.search("planted|Expert load|Text feedback|not finished", page.text)


@pytest.mark.filterwarnings("error")
def test_rl_alone_with_no_feedback_and_no_held_out_tasks(tmp_path):
    run = start_run(tmp_path, "stages=[rl]", "feedback.weight=0")
    log(run, "rl", [1, 2, 3], success=0.0, expert_load=[[0, 0]])  # every group was dropped
    empty = evaluate(run, "after_rl", [])
    finish(run, before_rl=empty, after_rl=empty, long_task_baselines={"truncate": None, "stop": None})
    page = page_of(run)
    assert "Text feedback was off" in page.text
    assert "Teacher's gain, nats" in page.plots  # with no values, so with no scale
    assert "no scores on held-out tasks" in page.text
    assert "planted" not in page.text


def test_a_run_of_zero_steps(tmp_path):
    run = start_run(tmp_path, "pretrain.steps=0", "warm_start.steps=0", "rl.steps=0")
    scores = evaluate(run, "after_rl", [episode("a")])
    finish(run, before_rl=scores, after_rl=scores)
    page = page_of(run)
    assert "0% after 0 steps" in page.text
    assert not re.search("planted|not finished", page.text)


def test_a_killed_run(tmp_path):
    run = start_run(tmp_path)
    assert "has not finished" in page_of(run).text
    assert all(isinstance(plot(run.path), Figure) for plot in PLOTS)
    log(run, "pretrain", [1])
    write_text(run.metrics, run.metrics.read_text() + '{"stage": "pre')
    assert re.search("has not finished.*1 of 2 steps", page_of(run).text)


@pytest.mark.filterwarnings("error")
def test_text_stays_text(tmp_path):
    run = start_run(tmp_path, "rl.steps=0")
    families = [r"$\nosuch$", "<b>日本語\x00"]
    turns = [turn(MARKUP, result=MARKUP + "\ud83d"), hinted(MARKUP, MARKUP), Turn(0, 0, 1, MARKUP, is_note=True)]
    episodes = [episode(MARKUP + family, turns=turns, family=family) for family in families]
    finish(run, before_rl=evaluate(run, "before_rl", episodes), after_rl=evaluate(run, "after_rl", episodes))
    page = page_of(run)
    assert "script" not in page.tags
    assert MARKUP in page.text
    assert {r"$\nosuch$", r"<b>日本語\x00"} <= set(page.plots)


def test_a_folder_that_is_not_a_run_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "missing"):
        with pytest.raises(InputError, match="is not a run folder"):
            write_report(path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.yaml", "seed: ["),
        ("summary.json", "{"),
        ("summary.json", "[]"),
        ("summary.json", '{"eval": {"after_rl": {"success": 7}}}'),
        ("metrics.jsonl", "{\n"),
        ("metrics.jsonl", "[]\n"),
        ("metrics.jsonl", '{"step": 1}\n'),
        ("metrics.jsonl", '{"stage": "rl", "step": 1, "loss": "low"}\n'),
        ("metrics.jsonl", '{"stage": "rl", "step": 1, "loss": [1, 2]}\n'),
        ("rollouts/rl-000002.jsonl", "{}\n"),
    ],
)
def test_a_damaged_file_is_named(run, name, text):
    write_text(run.path / name, text)
    with pytest.raises(InputError, match=re.escape(name)):
        write_report(run.path)
    assert not run.report.exists() and not run.browser.exists()


def test_notebook_views_escape_their_text_and_style_only_themselves():
    feedback = Feedback("style", MARKUP, [MARKUP, "b"], [-1e-9, 50.0], -0.5)
    for html in (feedback_html(feedback), episode_html(episode("a", turns=[turn(feedback=feedback)]))):
        assert "script" not in Page(html).tags
        assert re.findall(r"rgba\(.*?, ([\d.]+)\)", html) == ["0.00", "0.85"]
        rules = re.findall(r"^(.*) \{ ", html.partition("</style>")[0], re.MULTILINE)
        assert rules
        assert all(selector.startswith(".pg-") for rule in rules for selector in rule.split(", "))


def test_truncation_is_not_shown_as_a_note():
    assert "oldest turns are dropped" in episode_html(episode("a", turns=[turn(), turn(segment=1)]))


@pytest.mark.parametrize(("value", "tasks"), [(0, 1), (0, 300), (0.3, 10), (0.85, 200), (1, 7)])
def test_wilson_bounds_are_where_the_score_test_just_rejects(value, tasks):
    low, high = Proportion(value, tasks).interval
    assert 0 <= low <= value <= high <= 1
    assert low < high
    for bound in (low, high):
        assert abs(value - bound) == pytest.approx(1.96 * (bound * (1 - bound) / tasks) ** 0.5, abs=1e-4)


def test_rounding_never_claims_all_or_none():
    assert [percent(value) for value in (0, 1 / 300, 0.5, 299 / 300, 1)] == ["0%", "0.3%", "50%", "99.7%", "100%"]


def test_smoothing_neither_lags_nor_droops():
    assert smooth(np.ones(60)) == pytest.approx(np.ones(60))
    assert smooth(np.arange(60.0))[10:50] == pytest.approx(np.arange(10, 50))


def test_a_wide_models_load_is_logged_small_and_an_old_runs_is_read_small(run):
    table = [[(7 * expert + layer) % 384 for expert in range(384)] for layer in range(60)]  # 0 to 383, shuffled
    line = {"stage": "pretrain", "step": 1, "loss": 1.0, "expert_load": table}
    run.metrics.unlink(missing_ok=True)
    run.add_metrics(line)
    assert run.metrics.stat().st_size < 6000
    assert run.read_metrics()[0]["expert_load"] == [[359.5 - 48 * group for group in range(8)]] * 60

    run.metrics.write_text("".join(json.dumps(line | {"step": step}) + "\n" for step in range(1, 41)))
    tracemalloc.start()
    results = Results(run.path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert results.expert_load("pretrain").shape == (40, 60, 8) and peak < run.metrics.stat().st_size
    assert load_metrics(run.path).expert_load[0] == table
    assert report.plot_expert_load(run.path).axes[0].get_yticklabels()[0].get_text().endswith("384, by rank")


def test_validation_losses_are_drawn_and_stated(tmp_path):
    run = start_run(tmp_path)
    log(run, "pretrain", [1])
    log(run, "pretrain", [2], val_loss=0.75)
    write_text(run.summary, json.dumps({"warm_start": {"val_loss": 1.2345}}))
    (curve,) = (line for line in report.plot_losses(tmp_path).axes[0].lines if line.get_label() == "validation")
    assert curve.get_xydata().tolist() == [[2, 0.75]] and curve.get_marker() == "o"
    assert "The warm start reached a validation loss of <b>1.234" in write_report(tmp_path).read_text()


def test_an_episode_shows_its_failing_tests_and_a_hint_that_was_not_measured():
    shown = episode("a", turns=[turn(hint="Read first.")])
    shown.outcome.info["failed_tests"] = {"test_it": MARKUP}
    html = episode_html(shown)
    assert "Read first." in html and "test_it: &lt;script&gt;" in html
