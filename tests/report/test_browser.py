"""The episode browser, in a real Chromium. What it is given is tested without one."""

import json
import os
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from written_runs import episode, hinted, log, start_run, turn, whole_run, with_note

from playground.agent.episode import Feedback, Flag, Turn
from playground.common.errors import InputError
from playground.common.files import write_text
from playground.report import browser, feedback_html, reading, selection, write_report
from playground.report.results import Results
from playground.runs.folder import RunFolder

FORMATS = Path(__file__).parent.parent / "formats"
CHANGE = {"turn": 0, "path": "calc.py", "before": "x = 1\n", "after": "x = 3\n", "is_test": False, "editable": True}
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def write_page(run):
    write_text(run.browser, browser.browser_page(Results(run.path)))
    return run.browser


def data_of(run):
    return json.loads(re.search(r'id="data">(.*)</script>', write_page(run).read_text())[1])


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    run = start_run(tmp_path_factory.mktemp("story"), "rl.group_size=2")
    wrong = episode("wrong", turns=[turn("edit")])
    wrong.outcome.info = {"failed_tests": {"test_x": "assert 3 == 2"}, "file_changes": [CHANGE]}
    forgetful = with_note("forgetful", False, 2)
    forgetful.turns[0].result, forgetful.turns[1].text = "alpha.py beta.py", "remaining: alpha gamma"
    lost = episode("gained", turns=[turn("grep", fault="missing_tool", result="no such tool")])
    run.write_episodes("before_rl-sampled", [lost, episode("wrong", True)])
    run.write_episodes("after_rl-sampled", [episode("gained", True), forgetful, wrong])
    taught, cheat = episode("group", turns=[hinted("style")]), episode("group", True, reward=1)
    taught.turns[0].feedback.favoured = [("gr", 0.9, 0.9), ("een", 0.1, 0.8)]
    taught.advantage, cheat.advantage, cheat.flags = -0.25, 0.75, [Flag("read_cache", 0, "cat cache")]
    run.write_episodes("rl-000001", [taught, cheat])
    return write_page(run)


@pytest.fixture(scope="module")
def chromium():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not (program and find_spec("playwright")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH, and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def visit(chromium):
    """Opens a file. The page must then raise no error, and ask for nothing else."""
    page, troubles = chromium.new_page(viewport={"width": 1400, "height": 800}, offline=True), []
    page.set_default_timeout(10_000)
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))

    def visit(path, address=""):
        page.goto("about:blank")  # or a new address on the same file returns before the page has answered it
        page.goto(path.as_uri() + address)
        return page

    yield visit
    page.close()
    assert not troubles


def listed(page):
    return [text.removeprefix("Prompt of ") for text in page.locator("li .prompt").all_text_contents()]


def side_by_side(page, selector):
    left, right = (each.bounding_box() for each in page.locator(selector).all())
    return left["y"] == right["y"] and left["x"] + left["width"] <= right["x"] + 1


def test_filter_and_open_a_failed_episode(visit, story):
    page = visit(story)
    assert page.inner_text("#count") == "7 of 7 episodes"
    page.select_option("[name=source]", "after RL")
    page.select_option("[name=outcome]", "failed")
    assert listed(page) == ["wrong", "forgetful"]
    assert page.inner_text("[name=family] [value=api]") == "api (1)"
    page.click("li:has-text('forgetful')")
    assert "assert 3 == 2" not in page.inner_text("#reader")
    page.click("li:has-text('wrong')")
    assert "test_x: assert 3 == 2" in page.inner_text(".pg-why")
    assert (page.inner_text(".pg-removed"), page.inner_text(".pg-added")) == ("-x = 1", "+x = 3")


def test_each_filter_and_the_search(visit, story):
    page = visit(story)
    for name, value, expected in [
        ("outcome", "task lost in RL", ["wrong", "wrong"]),
        ("outcome", "failed: wrong tool", ["gained"]),
        ("family", "refactor", ["forgetful"]),
        ("fault", "missing tool", ["gained"]),
        ("hint", "measured: style", ["group"]),
        ("note", "any note", ["forgetful"]),
        ("flag", "read_cache", ["group"]),
    ]:
        page.select_option(f"[name={name}]", value)
        assert listed(page) == expected
        page.select_option(f"[name={name}]", "")
    page.fill("[name=search]", "ALPHA.py b")  # it spans a marked word
    assert listed(page) == ["forgetful"]
    assert page.evaluate("[...CSS.highlights.get('found')].map(String)") == ["alpha.py b"]
    page.fill("[name=search]", "(.*")
    assert "No episode passes" in page.inner_text("#reader")
    page.click("#clear")
    assert len(listed(page)) == 7


def test_pairs_groups_hints_and_notes(visit, story):
    page = visit(story, "#outcome=task+gained+in+RL&compare=1")
    assert page.locator(".title").all_text_contents() == ["before RL, sampled", "after RL, sampled"]
    assert page.locator(".pg-badge").all_text_contents() == ["not solved", "solved"] and side_by_side(page, "article")

    page = visit(story, "#source=training")
    page.click("text=Its group of 2")
    assert page.locator(".advantage").all_text_contents() == ["advantage -0.250", "advantage +0.750"]
    assert page.locator("#attempts button").all_text_contents() == ["1 failed -0.250", "2 solved +0.750"]
    assert page.inner_text("#attempts .chosen") == "1 failed -0.250"
    assert side_by_side(page, "article")
    assert page.inner_text(".pg-preferred").startswith("At ep the teacher prefers een: 80% against the student's 10%")
    assert "1.50" in page.inner_text(".pg-tokens")

    page = visit(story, "#note=any+note")
    assert side_by_side(page, ".pg-noted > div")
    assert page.locator(".pg-kept").all_text_contents() == ["alpha", "alpha"]
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_an_episode_opens_at_what_was_asked_for(visit, tmp_path):
    steps = [turn()] * 30
    faulty, note = turn(fault="missing_tool", result="no such tool"), Turn(1, 0, 1, "A note", is_note=True)
    turns = [*steps, faulty, *steps, hinted("style"), *steps, turn(result="line\n" * 99 + "needle"), note]
    long = episode("long", True, turns=turns)
    long.flags, long.outcome.info = [Flag("peek", 80, "")], {"file_changes": [CHANGE]}
    run = start_run(tmp_path)
    run.write_episodes("after_rl-greedy", [long])
    path = write_page(run)
    is_seen = """(part, whole) => {
        const { x, y } = (whole ? part : [...CSS.highlights.get("found")][0]).getBoundingClientRect();
        return part.contains(document.elementFromPoint(x + 5, y + 5));
    }"""
    for address, selector in [
        ("fault=any+fault", ".pg-fault"),
        ("hint=measured:+style", ".pg-feedback"),
        ("flag=peek", ".pg-flag"),
        ("note=any+note", ".pg-successor"),
        ("search=needle", ".pg-result"),
        ("search=x+%3D+3", ".pg-added"),
        ("", ".pg-head"),
    ]:
        page = visit(path, f"#{address}")
        assert page.locator(selector).evaluate(is_seen, "search" not in address), address


def test_a_new_address_wins_over_one_that_the_page_has_yet_to_write(visit, story):
    page = visit(story)
    page.evaluate("""() => {
        window.setTimeout = (write) => { window.write = write; };
        document.getElementById("compare").click();
        location.hash = "flag=read_cache";
        window.write();
        return new Promise((done) => addEventListener("hashchange", () => done()));
    }""")
    assert listed(page) == ["group"]


def test_the_teacher_is_said_to_prefer_only_its_first_choice():
    feedback = Feedback("style", "Hint", ["a", "b"], [1.0, 1.0], 1.0, favoured=[("c", 0.0, 0.6), ("d", 0.0, 0.4)])
    assert re.findall(r"the teacher ([a-z ]+) <span", feedback_html(feedback)) == ["prefers", "gives more weight to"]


def test_the_keyboard_alone(visit, story):
    page = visit(story)

    def after(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.inner_text("[aria-selected] .prompt").split()[-1], page.evaluate("document.activeElement.id")

    assert after("j")[0] == "wrong" and after("ArrowDown")[0] == "forgetful" and after("k", "k", "k")[0] == "gained"
    assert after("/", *"cache", "Enter", "c") == ("group", "list")
    assert page.locator("article").count() == 2
    assert after("Enter")[1] == "reader" and after("Escape")[1] == "list"
    assert after("/", "Backspace", "Tab", "ArrowDown", "Escape", "End") == ("forgetful", "list")
    page.wait_for_url("**/*#source=after+RL&episode=2&compare=1")
    page.reload()
    assert len(listed(page)) == 3 and after()[0] == "forgetful"


def test_hostile_text_stays_text(visit, tmp_path):
    markup = '</script><script>window.ran=1</script><!--<script><img src=x onerror="window.ran=1">]]>&amp;{{ 7 }}'
    text, shown = f"{markup}\x00\x1b\r\u2028\u202e\uffff\ud83d", markup + r"\x00\x1b\r\u2028\u202e\uffff\ud83d"
    feedback = Feedback(text, text, [text], [1.0], 1.0, favoured=[(f"{text}!", 0.1, 0.9)])
    turns = [turn(text, result=f" a \n\n  {text}", feedback=feedback), Turn(0, 0, 1, text, is_note=True, hint=text)]
    hostile = episode(text, turns=turns, family=text)
    hostile.flags, hostile.rewards = [Flag(text, 0, text, text)], {text: 1}
    hostile.outcome.info = {"failed_tests": {text: text}, "file_changes": [CHANGE | {"path": text, "after": markup}]}
    run = start_run(tmp_path / "<img src=x>")
    run.write_episodes("after_rl-greedy", [hostile])
    page = visit(write_page(run))
    page.select_option("[name=family]", shown)
    page.fill("[name=search]", markup)
    assert page.evaluate("[window.ran, document.scripts.length, document.images.length]") == [None, 2, 0]
    assert page.inner_text(".pg-result .pg-text") == f" a \n\n  {shown}"
    assert page.inner_text(".pg-added") == f"+{markup}"
    for part in ("task", "id", "why", "file", "flag", "token", "preferred", "note"):
        assert shown in page.text_content(f".pg-{part}")


def test_a_long_list_is_built_as_it_is_needed(visit, tmp_path):
    run = start_run(tmp_path)
    run.write_episodes("after_rl-greedy", [episode(str(number)) for number in range(500)])
    page = visit(write_page(run))
    assert len(listed(page)) == 100
    page.locator("li").last.scroll_into_view_if_needed()
    page.wait_for_selector("#episode-199")
    page.keyboard.press("End")
    assert "Prompt of 499" in page.inner_text("#reader")


@pytest.mark.parametrize("name", sorted(path.name for path in FORMATS.glob("*-run")))
def test_released_runs_say_what_they_lack(visit, tmp_path, name):
    run = RunFolder(shutil.copytree(FORMATS / name, tmp_path / name))
    page = visit(write_page(run), "#source=training")
    if not run.rollouts.exists():
        assert "has stored no episodes" in page.inner_text("header")
        return
    assert "no record of: which tests failed; advantages" in page.inner_text(".notice")
    assert "No failing tests were recorded" in page.inner_text(".pg-why")
    first, second = (each.reward for each in run.read_episodes("rl-000001")[:2])
    assert page.inner_text(".advantage") == f"reward − mean {(first - second) / 2:+.3f}"


def test_every_sample_of_a_task_has_its_pair(tmp_path):
    run = start_run(tmp_path)
    run.write_episodes("before_rl-sampled", [episode("a", reward=1), episode("a", reward=2)])
    run.write_episodes("after_rl-sampled", [episode(name, reward=r) for name, r in [("b", 3), ("a", 4), ("a", 5)]])
    pairs = selection.held_out_pairs(Results(tmp_path))
    assert [[each.reward for each in pair.episodes] for pair in pairs] == [[1, 4], [2, 5], [3]]


def test_the_sample_of_groups_is_bounded_and_keeps_what_is_rare(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "STEPS", 3)
    monkeypatch.setattr(selection, "EPISODES_PER_STEP", 6)
    run = start_run(tmp_path, "rl.group_size=2")
    for step in range(1, 6):
        episodes = [episode(str(number // 2)) for number in range(12)]
        episodes[9].turns, episodes[11].flags = [hinted("style")], [Flag("peek", 0, "")] * (step == 2)
        run.write_episodes(f"rl-{step:06d}", episodes)
        log(run, "rl", [step], **{"flagged/peek": float(step == 2)})
    groups = [
        (group.place, *(e.task_id for e in group.episodes)) for group in selection.training_groups(Results(tmp_path))
    ]
    expected = {1: "401", 2: "540", 3: "401", 5: "401"}
    assert groups == [(f"step {step}", task, task) for step, tasks in expected.items() for task in tasks]


def test_advantages_by_turn_and_a_broken_episode(tmp_path):
    run = start_run(tmp_path, "rl.group_size=2")
    by_turn, broken = episode("a", turns=[turn(), turn()]), episode("a")
    by_turn.advantage, broken.outcome, broken.error = [1.0, -0.5], None, "The container died."
    run.write_episodes("rl-000001", [by_turn, broken])
    first, second = data_of(run)["episodes"]
    assert first["advantage"] == ["mean advantage of its turns", "+0.250"] and "advantage -0.50" in str(first["view"])
    assert (second["advantage"], second["outcome"]) == (None, "not graded") and broken.error in str(second["view"])


def test_long_texts_are_cut_only_when_the_page_would_be_too_large(tmp_path, monkeypatch):
    run = start_run(tmp_path)
    run.write_episodes("after_rl-greedy", [episode("a", turns=[turn(result=f"first{'.' * 3991}last")])])
    assert "." * 3991 in write_page(run).read_text()
    monkeypatch.setattr(browser, "CHARACTERS", 1500)
    page = write_page(run).read_text()
    assert "over 1,000 characters are cut" in page and re.search(r"first\.{495}\\n.*3,000 characters.*last", page)


def test_a_damaged_episode_file_is_named_and_spares_the_report(tmp_path):
    run = whole_run(tmp_path)
    write_text(run.rollouts / "before_rl-greedy.jsonl", "{\n")
    with pytest.raises(InputError, match=r"before_rl-greedy\.jsonl, line 1"):
        write_report(tmp_path)
    assert run.report.exists()


def test_the_diff_is_bounded_and_an_environments_own_info_does_no_harm():
    made = episode("a")
    made.outcome.info = {"file_changes": [CHANGE | {"after": "+++ y\n" * 400, "editable": False}]}
    lines = reading.diff(made)
    assert "ignores" in lines[0][1] and lines[1:3] == [("removed", "-x = 1"), ("added", "++++ y")]
    assert lines[300:] == [("file", "… and 102 more lines")]
    for odd in (7, "text", [1], [{}], None):
        made.outcome.info = dict.fromkeys(["file_changes", "findings", "failed_tests"], odd)
        assert (reading.diff(made), reading.findings(made), reading.failed_tests(made)) == ([], [], None)


def test_a_context_begins_with_the_last_note_unless_that_is_empty():
    made = episode("a", turns=[Turn(n, 0, 1, text, is_note=True) for n, text in enumerate(["one", " ", "one Prompt"])])
    assert [(c.earlier_note, c.kept) for c in reading.contexts(made)] == [
        (None, set()),
        ("one", set()),
        (None, {"Prompt"}),
    ]
