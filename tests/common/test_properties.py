"""Each parser reads back what was written, and answers anything else with a clear error."""

import io
import json
import os
import random
import re
import subprocess
from contextlib import suppress

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from playground import InputError, load_config, tool_call
from playground.agent.chat.calls import GRANITE, HERMES, OBJECT, TERSE, CallFormat
from playground.agent.chat.template import ARGUMENTS, CALL_ID, NAME
from playground.agent.episode import ToolCall
from playground.agent.remote.calls import calls_in
from playground.agent.tools import call_tool
from playground.common.files import as_text, open_text, read_text
from playground.config import Config, dump_config
from playground.config.faults import keys_of
from playground.config.yaml_text import read_value, write_yaml
from playground.tasks import Task, apply_patch, clean_path, load_tasks, read_patch, save_tasks
from playground.tasks.diff import make_diff
from playground.tasks.workspace import from_bytes, to_bytes

many = settings(max_examples=200)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6)
objects = st.dictionaries(st.text(), values, max_size=3)


def jumbles(pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


def damage(data, text, pieces):
    """`text` with a stretch of it replaced."""
    start = data.draw(st.integers(0, len(text)))
    return text[:start] + data.draw(jumbles(pieces)) + text[start + data.draw(st.integers(0, 12)) :]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "file"


MESSY = ["+/v8", "QUJD", "\x01\x1b[0m", "\0", "\ufeff", "é", "😀", "}{;", "\r\n", "# coding: latin-1\n", "x" * 8190]
texts = (st.text() | jumbles(MESSY)).filter(lambda text: "\0" not in text[:2] and not text.startswith("\ufeff"))


@settings(max_examples=500)
@given(texts, st.sampled_from(["", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]), st.integers(1, 9000))
def test_any_text_reads_back_from_utf_8_and_after_any_mark(file, text, marked, size):
    file.write_bytes(data := f"\ufeff{text}".encode(marked) if marked else text.encode())
    assert read_text(file, "file") == text.replace("\r\n", "\n").replace("\r", "\n")
    with as_text(io.BytesIO(data), file, "file", exact=True) as stream:
        assert "".join(iter(lambda: stream.read(size), "")) == text


@many
@given(texts, st.sampled_from([b"", b"\xef\xbb\xbf"]), st.sampled_from([b"\xe9", b"\xe9 \n\n"]), st.booleans())
def test_latin_1_is_refused_at_its_line_wherever_it_starts(file, text, mark, rest, whole):
    file.write_bytes(mark + f"é{text}".encode() + rest)
    line = text.count("\n") + 1
    with (
        pytest.raises(InputError, match=f"file, line {line}: this file is not UTF-8"),
        open_text(file, "file") as stream,
    ):
        stream.read() if whole else list(stream)


KIMI = f"<|call_begin|>{CALL_ID}<|argument_begin|>{ARGUMENTS}<|call_end|>"
FORMS = st.sampled_from([TERSE, HERMES, GRANITE, OBJECT, KIMI]).map(CallFormat)
JSON_PIECES = [*'{}[]",:\\ \n', "null", "1e999", "\\ud800", '"name"', "</think>", "<tool_call>", "</tool_call>"]


def spell(form, call):
    text, slots = form.fill(call)
    return text.replace(NAME, slots[NAME]).replace(ARGUMENTS, slots.get(ARGUMENTS, ""))


@given(FORMS, objects, jumbles(JSON_PIECES))
def test_a_tool_gets_the_arguments_that_were_written(form, arguments, text):
    arguments = {"data": arguments, "text": text}
    call = form.read(spell(form, tool_call("echo", **arguments)))
    result, fault = call_tool({"echo": lambda data, text: json.dumps({"data": data, "text": text})}, call)
    assert (json.loads(result), fault) == (arguments, None)


@given(st.lists(objects, max_size=4))
def test_several_calls_are_read_in_order(each):
    calls = [tool_call(f"tool{number}", data=arguments) for number, arguments in enumerate(each)]
    assert calls_in("Let me see.\n" + "\n".join(spell(CallFormat(HERMES), call) for call in calls)) == calls


@many
@given(FORMS, st.data())
def test_a_damaged_call_is_a_message_a_fault_or_a_call_with_the_right_types(form, data):
    def read(path: str, line: int = 0):
        assert (type(path), type(line)) == (str, int)
        return "ok"

    text = damage(data, spell(form, ToolCall("read", '{"path": "a.py", "line": 3}')), JSON_PIECES)
    for call in filter(None, [form.read(text), *calls_in(text)]):
        result, fault = call_tool({"read": read}, call)
        assert result.startswith("error: ") if fault else result == "ok"


lines = st.sampled_from(
    [b"a\n", b"b\n", b"\n", b"-- a\n", b"++ b\r\n", b"@@ -1 +1 @@\n", b"\\\n", b"\r", b"\xe9", b"\0"]
)
NOISE = random.Random(0).randbytes(70_000)  # git sends a small change to this as a delta
contents = st.lists(lines | st.just(NOISE), max_size=10).map(b"".join).map(from_bytes)
workspaces = st.dictionaries(st.sampled_from(["a.py", "b/b/b", "é ñ", 'say "hi"', "-dash"]), contents, max_size=3)


@settings(max_examples=40)
@given(workspaces, workspaces, st.integers(0, 3))
def test_whatever_git_writes_applies(file, tmp_path_factory, before, after, context):
    folder, trees = tmp_path_factory.mktemp("git"), []

    def git(*arguments):
        settings = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1", "PATH": os.environ["PATH"]}
        return subprocess.run(["git", *arguments], cwd=folder, env=settings, capture_output=True, check=True).stdout

    git("init")
    for side, files in {"old": before, "new": after}.items():
        (folder / side).mkdir()
        for path, content in files.items():
            (folder / side / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / side / path).write_bytes(to_bytes(content))
        git(f"--work-tree={side}", "add", "--all")
        trees.append(git("write-tree").strip())
    file.write_bytes(git("diff", "--binary", "-C", f"-U{context}", *trees))
    assert apply_patch(before, read_patch(file)) == after


BEFORE = {"a.py": "a\nb\nc\n", "é": b"\xff", "gone": "x"}
PATCH = make_diff(BEFORE, {"a.py": "a\nB\nc\n", "é": b"\xfe", "dir/new": "y\n"})
PATCH_PIECES = [*'\n\r\0/"\\ +-9', "../", "\\x", "\\777", "@@ -9 +9 @@\n", "--- ", "+++ ", "rename to ", "delta 1\n"]


@many
@given(st.data())
def test_a_damaged_patch_is_refused_or_stays_in_the_workspace(data):
    with suppress(InputError):
        assert all(clean_path(path) == path for path in apply_patch(BEFORE, damage(data, PATCH, PATCH_PIECES)))


paths = st.sampled_from(["a.py", "é/b c", "d/e/f"])
tasks = st.builds(
    Task,
    id=st.text(min_size=1),
    prompt=st.text(),
    files=st.dictionaries(paths, st.none() | st.text() | st.binary()),
    solution=st.dictionaries(paths, st.none() | st.text()),
    editable=st.none() | st.lists(st.text(), max_size=2),
    timeout=st.none() | st.floats(0.1, 1e6),
    difficulty=st.integers(),
    info=objects,
)


@given(st.lists(tasks, min_size=1, max_size=3, unique_by=lambda task: task.id))
def test_saved_tasks_load_as_they_were(file, tasks):
    save_tasks(tasks, file)
    assert load_tasks(file, coding=False) == tasks
    assert all(json.loads(line)["format"] == 1 for line in file.read_text().splitlines())


@many
@given(st.sampled_from(list(Task.model_fields)), values | jumbles(["\0", "\ud800", "~", "/", "a", ".."]), st.data())
def test_a_damaged_task_is_refused_by_line_or_can_be_saved(file, name, value, data):
    line = json.dumps({"id": "a", "prompt": "", "files": {}, "tests": {"test_a.py": "def test(): 0"}, name: value})
    file.write_text("\n" + (damage(data, line, JSON_PIECES) if data.draw(st.booleans()) else line))
    try:
        loaded = load_tasks(file)
    except InputError as error:
        assert str(error).startswith(f"{file}, line ")
    else:
        save_tasks(loaded, file)
        assert load_tasks(file) == loaded


YAML_PIECES = [
    *"0189.:_-+ex[]{},#&*!|>'\"\\~= \n\t\0",
    "no",
    "true",
    "null",
    ".inf",
    "!!int ",
    "<<: ",
    "? ",
    "\\U9",
    "é",
]


@given(
    st.recursive(scalars, st.lists, max_leaves=6).filter(
        lambda value: json.dumps(value, ensure_ascii=False).isprintable()
    )
)
def test_json_is_a_way_to_write_an_override(value):
    assert repr(read_value(json.dumps(value, ensure_ascii=False), "")) == repr(value)


@given(st.integers(0, 10**9), st.integers(1, 12), st.floats(0, 1e9))
def test_numbers_mean_what_they_do_in_python(number, width, rate):
    config = load_config(None, [f"seed={number:0{width}}", f"rl.steps={number:_}", f"rl.lr={rate}"])
    assert (config.seed, config.rl.steps, config.rl.lr) == (number, number, rate)


@many
@given(jumbles(YAML_PIECES) | st.text())
@example("\x85")
def test_dumped_text_stays_text_in_both_versions_of_yaml(text):
    dumped = write_yaml({"system": text})
    assert read_value(dumped, "") == yaml.safe_load(dumped) == {"system": text}


@given(scalars)
@example(1e-5)
def test_a_dumped_number_stays_a_number_in_both_versions_of_yaml(value):
    dumped = write_yaml({"lr": value})
    assert read_value(dumped, "") == yaml.safe_load(dumped) == {"lr": value}


@many
@given(jumbles(YAML_PIECES) | st.text())
@example("0o17")
@example("-_")
@example("._")
def test_text_that_the_first_release_stored_stays_text(text):
    """It wrote with PyYAML, and also quoted its own numbers, which all start like this."""
    style = '"' if "\x85" in text or re.match(r"[-+]?\.?[0-9](?!o)", text) else None
    stored = yaml.dump({"system": text}, allow_unicode=True, default_style=style)
    assert read_value(stored, "") == {"system": text}


@many
@given(st.sampled_from(list(keys_of(Config))), st.sampled_from(["=", "+=", ".x="]), jumbles(YAML_PIECES))
def test_any_override_is_refused_or_survives_a_dump(file, key, sign, value):
    try:
        config = load_config(None, [key + sign + value])
    except InputError:
        return
    file.write_text(dump_config(config))
    assert load_config(file) == config


@many
@given(st.data())
def test_a_damaged_config_is_refused_by_name_or_loads(file, data):
    text = "pretrain: &a {steps: 5, corpus: [{path: a}]}\nrl:\n  <<: {lr: 1e-3}\n  steps: 010\nstages: [rl]\n"
    file.write_text(damage(data, text, YAML_PIECES))
    try:
        load_config(file)
    except InputError as error:
        assert str(error).startswith((str(file), "config:"))
