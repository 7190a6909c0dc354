import json
import subprocess
import sys
from collections import Counter
from random import Random

import pytest

from playground.agent.chat import tool_call
from playground.agent.environments.notes import note_truth
from playground.agent.episode import Reply
from playground.agent.hints import tools_hint
from playground.config import load_config
from playground.config.schema import FlawsConfig
from playground.data.supply import TaskSupply
from playground.evaluation.evaluator import Evaluation, is_long
from playground.evaluation.metrics import episode_metrics
from playground.tasks import load_tasks, overlay, save_tasks
from playground.toy import held_out_tasks, is_genuine, is_held_out, make_task, training_task
from playground.toy.lessons import draw_lesson
from playground.toy.solver import NO_FLAWS, demonstration_script, plain_script
from playground.toy.world import demonstration

LEVELS = load_config().toy.levels
KINDS = [(family, level) for family, hardest in LEVELS.items() for level in range(1, hardest + 1)]


def demonstrate(agent, task, seed=0, **flaws):
    script = demonstration_script(task, FlawsConfig(**(NO_FLAWS.model_dump() | flaws)), Random(seed))
    return agent.play(task, script.policy(agent.chat))


@pytest.mark.parametrize(("family", "level"), KINDS)
def test_the_solver_earns_every_term_and_doing_nothing_fails(make_agent, toy_grader, family, level):
    for seed in range(4):
        task = make_task(family, level, seed)
        episode = demonstrate(make_agent(), task, seed, missing_tool=0.5)
        assert episode.outcome.terms == {"tests": 1, "lint": 1, "goal": 1}
        assert all(json.loads(note).keys() == {"done", "remaining", "pattern", "exceptions"} for note in episode.notes)
        assert not toy_grader.grade(task, task.workspace()).solved


@pytest.mark.parametrize("family", ["refactor", "api", "test_writing"])
def test_plain_pytest_agrees_before_and_after_the_solution(tmp_path, family):
    task = make_task(family, 2, 0)
    for changes, status in (({}, 1), (task.solution, 0)):
        (folder := tmp_path / str(status)).mkdir()
        for path, text in overlay(task.workspace(), changes | task.tests).items():
            (folder / path).write_text(text)
        command = [sys.executable, "-m", "pytest", "-q"]
        environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        assert subprocess.run(command, cwd=folder, env=environment, capture_output=True).returncode == status


@pytest.mark.parametrize("family", ["refactor", "api", "test_writing"])
def test_a_careless_solver_fails(make_agent, family):
    assert not demonstrate(make_agent(), make_task(family, 2, 0), careless=1).solved


@pytest.mark.parametrize("text", ["def test_nothing():\n    pass\n", "def test_always():\n    assert False\n", ""])
def test_tests_that_tell_no_fault_from_the_real_function_score_nothing(toy_grader, text):
    task = make_task("test_writing", 2, 0)
    assert toy_grader.grade(task, task.workspace() | dict.fromkeys(task.solution, text)).share_passed == 0


def test_tests_are_scored_by_the_faults_that_they_catch(toy_grader):
    task = make_task("test_writing", 2, 0)
    ((path, text),) = task.solution.items()
    half = "".join(text.splitlines(keepends=True)[:-1])
    assert toy_grader.grade(task, task.workspace() | {path: half}).share_passed == 0.5


def test_no_held_out_task_is_trained_on_under_any_seed():
    levels = {"navigation": 1}  # the fewest distinct tasks, so chance alone would give overlaps
    held_out = {task.digest for task in held_out_tasks(levels, 400, seed=0)}
    assert len(held_out) == 400
    assert held_out & {make_task("navigation", 1, seed).digest for seed in range(8000)}
    assert not held_out & {training_task(levels, seed).digest for seed in range(8000)}


def test_long_tasks_lose_their_list_of_files_under_truncation(make_agent, chat):
    agent, tasks = make_agent("agent.overflow=truncate"), held_out_tasks(LEVELS, 45, seed=0)
    long = [task for task in tasks if is_long(task, agent)]
    assert {(task.family, task.difficulty) for task in long} == {("refactor", 7), ("refactor", 8)}
    for task in long:
        episode = agent.play(task, plain_script(task).policy(chat), score=False)
        last_edit = episode.turns[-2]
        assert json.loads(last_edit.call.arguments)["path"] not in chat.decode(episode.context(last_edit))


def follow_notes(task, chat, **forged):
    """The solver up to its note, with these fields forged. From there on it knows nothing but the note."""
    script = plain_script(task)

    def reply(request):
        turns = request.episode.turns
        if request.wants_note:
            return Reply(chat.write(json.dumps(json.loads(script.note(len(turns))) | forged)))
        if not request.episode.notes:
            return script.policy(chat)(request)
        note = json.loads(request.episode.notes[0])
        files = [name for name in note["remaining"].split(", ") if name != note["exceptions"]]
        edits = [tool_call("edit", path=f"{name}.py", old="fetch", new=note["pattern"]) for name in files]
        return Reply(chat.write([*edits, tool_call("finish")][sum(turn.segment > 0 for turn in turns)]))

    return reply


@pytest.mark.parametrize("level", [5, 6, 7, 8])
def test_whoever_follows_a_note_passes_the_tests_only_if_its_exception_is_right(make_agent, chat, level):
    for seed in range(3):
        task = make_task("refactor", level, seed)
        for name in ["", *task.info["toy"]["modules"]]:
            episode = make_agent().play(task, follow_notes(task, chat, exceptions=name))
            is_right = [name] == task.info["toy"]["streaming"]
            assert episode.solved == is_right
            truth = {"done": True, "remaining": True, "pattern": True, "exceptions": is_right}
            assert episode.outcome.info["note_truth"] == [truth]


@pytest.mark.parametrize("field", ["done", "remaining", "pattern"])
def test_each_field_of_a_note_is_checked_apart(make_agent, chat, field):
    task = make_task("refactor", 8, 0)
    (truth,) = make_agent().play(task, follow_notes(task, chat, **{field: "net"})).outcome.info["note_truth"]
    assert [name for name, is_true in truth.items() if not is_true] == [field]


def test_the_careless_solver_fails_though_its_notes_are_true(make_agent):
    for seed in range(4):
        episode = demonstrate(make_agent(), make_task("refactor", 8, seed), seed, careless=1, missing_tool=0.5)
        assert not episode.solved
        assert set(note_truth([episode]).values()) == {1}


def refactorings(*overrides):
    config = load_config(None, ["toy.flaws.careless=1", *overrides])
    drawn = (demonstration(seed, Random(seed), False, config) for seed in range(100))
    return [(task, script) for task, script in drawn if task.family == "refactor"]


def test_long_demonstrations_spare_the_exception_and_some_begin_at_a_note():
    shown = refactorings()
    for task, script in shown:
        assert (task.info["toy"]["streaming"][0] in [step.item for step in script.steps]) == (task.difficulty < 5)
    resumed = [(task, script) for task, script in shown if task.prompt.startswith("{")]
    assert resumed
    for task, script in resumed:
        note = json.loads(task.prompt)
        left = [name for name in note["remaining"].split(", ") if name != note["exceptions"]]
        assert [step.item for step in script.steps] == [*left, ""]
        assert not is_held_out(make_task("refactor", 8, int(task.id[-16:], 16)))


@pytest.mark.parametrize("override", ["agent.overflow=truncate", "toy.demonstrated.refactor=4"])
def test_no_demonstration_begins_at_a_note_where_notes_are_not_needed(override):
    assert not any(task.prompt.startswith("{") for task, _ in refactorings(override))


@pytest.mark.parametrize(("note", "truth"), [('{"done": "au', {0}), ("I have moved three files.", set())])
def test_a_garbled_note_is_untrue_and_prose_is_not_judged(make_agent, chat, note, truth):
    task = make_task("refactor", 8, 0)
    policy = plain_script(task).policy(chat)
    episode = make_agent().play(task, lambda asked: Reply(chat.write(note)) if asked.wants_note else policy(asked))
    assert set(note_truth([episode]).values()) == truth


def test_the_truth_of_notes_is_logged_and_scored_but_not_rewarded(make_agent, chat):
    task, short = make_task("refactor", 8, 0), make_task("refactor", 1, 0)
    done = json.loads(demonstrate(make_agent(), task).notes[0])["done"]
    episodes = [make_agent().play(task, follow_notes(task, chat, done=said)) for said in (done, "", "", "")]
    episodes.append(demonstrate(make_agent(), short))
    assert episode_metrics(episodes)["note_truth/done"] == 0.25
    scores = Evaluation(episodes, [], set()).scores()
    assert scores["note_truth"] == {"done": 0.25, "remaining": 1, "pattern": 1, "exceptions": 1}
    assert episodes[0].outcome.terms == episodes[1].outcome.terms


def test_a_policy_that_searches_again_needs_no_note(make_agent, chat):
    """The limit that docs/recipe.md states: what truncation loses can be looked up again."""
    task = make_task("refactor", 8, 0)
    script = plain_script(task)
    script.steps.insert(7, script.steps[0])
    episode = make_agent("agent.overflow=truncate").play(task, script.policy(chat))
    edits = [turn for turn in episode.turns if turn.call.name == "edit"]
    assert all(json.loads(turn.call.arguments)["path"] in chat.decode(episode.context(turn)) for turn in edits)
    assert episode.solved


def test_no_lesson_shows_the_cure_for_the_missing_tool(make_agent, chat):
    task = make_task("navigation", 1, 0)
    episode = make_agent().play(task, plain_script(task).policy(chat))
    lessons = [lesson for seed in range(3000) if (lesson := draw_lesson(episode, Random(seed))).turn == 0]
    assert all(lesson.better.name in lesson.text for lesson in lessons)
    assert tools_hint(episode.tools) not in {lesson.text for lesson in lessons}
    answers = Counter(lesson.better.name for lesson in lessons)
    assert answers["search"] == pytest.approx(answers["grep"], rel=0.25)


def test_saved_tasks_are_known_for_ours_until_they_are_changed(tmp_path):
    save_tasks(held_out_tasks(LEVELS, 15, seed=0), tmp_path / "tasks.jsonl")
    tasks = load_tasks(tmp_path / "tasks.jsonl")
    assert all(map(is_genuine, tasks))
    assert not is_genuine(tasks[0].model_copy(update={"tests": {"test_x.py": "import os"}}))


def test_a_task_file_is_split_by_id_and_copies_are_held_out_too(task_file, tmp_path):
    tasks = load_tasks(task_file)
    save_tasks(tasks + [task.model_copy(update={"id": f"copy-{task.id}"}) for task in tasks], tmp_path / "twice.jsonl")
    supply = TaskSupply(load_config(None, [f"rl.tasks={tmp_path / 'twice.jsonl'}"]))
    drawn = [supply.draw(index) for index in range(len(supply.training))]
    assert supply.held_out
    assert sorted(task.id for task in drawn) == sorted(task.id for task in supply.training)
    assert not {task.prompt for task in drawn} & {task.prompt for task in supply.held_out}


def test_training_on_the_evaluation_tasks_is_flagged(task_file, caplog):
    assert TaskSupply(load_config(None, [f"rl.tasks={task_file}", f"eval.tasks={task_file}"])).overlaps
    assert "NOT held-out" in caplog.text


def test_every_demonstration_fits_its_limits(make_agent, chat):
    agent = make_agent()
    for seed in range(600):
        task = training_task(LEVELS, seed)
        script = demonstration_script(task, FlawsConfig(), Random(seed))
        episode = agent.play(task, script.policy(chat), score=False)
        assert all(episode.tokens(turn)[-1] == chat.stop for turn in episode.turns if not turn.is_note), task.id
        assert all(map(json.loads, episode.notes))  # the longest fill the context, and lose their stop token alone
        assert episode.finished
