"""A task's `repo` is read once, and shows the agent no secret and no answer."""

import gzip
import json
import os
import shutil
import subprocess

import pytest

from playground.agent.episode import Episode
from playground.common import limits
from playground.common.errors import InputError
from playground.common.files import RUN_MARK
from playground.factory.deletion.repository import read_repository
from playground.runs.episodes import save_episodes
from playground.tasks import Task, load_tasks, save_tasks
from playground.tasks.copies import COPIES, with_copies
from playground.tasks.workspace import read_folder

TASK = {"id": "a", "prompt": "", "repo": "repo", "tests": {"test_a.py": "def test(): 0"}}


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def git(folder, *arguments):
    command = ["git", "-c", f"core.excludesFile={os.devnull}", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def load(folder, *changes):
    text = "\n".join(json.dumps(TASK | {"id": i} | fields) for i, fields in enumerate(changes or [{}]))
    return load_tasks(write(folder, {"tasks.jsonl": text}) / "tasks.jsonl")


def test_a_repo_is_read_once_for_all_tasks_and_again_by_the_next_load(tmp_path):
    write(tmp_path, {"repo/a.py": "old = 1", "other/b.py": "old = 1"})
    first, second, other = load(tmp_path, {}, {}, {"repo": "other"})
    write(tmp_path, {"repo/a.py": "new = 1"})
    assert first.snapshot is second.model_copy(update={"prompt": "?"}).snapshot
    assert first.workspace() == {"a.py": "old = 1"} and first.workspace()["a.py"] is other.workspace()["b.py"]
    assert load(tmp_path)[0].workspace() == {"a.py": "new = 1"}
    assert first.model_copy(update={"repo": other.repo}).workspace() == {"b.py": "old = 1"}


@pytest.mark.parametrize("inside", [".", "pkg", "pkg/sub"])
def test_what_is_ignored_is_what_git_ignores(tmp_path, inside):
    rules = {
        ".gitignore": "\ufeff*.log\r\n!keep.log\r\n/top\r\nout/\r\nsub/data/*\r\n**/deep/a b\r\n!out/keep.log",
        "pkg/.gitignore": "# a comment\n!a.log\n/top\nsub/data/*\n!sub/data/keep.log\n[xy].txt\n",
        "pkg/sub/.gitignore": "keep.log\n!x.txt",
    }
    names = ["a.log", "keep.log", "top", "out/keep.log", "out/added", "data/z", "deep/a b", "x.txt", "mine", "b.log"]
    git(tmp_path, "init")
    write(tmp_path, rules | {".git/info/exclude": "mine"})
    write(tmp_path, {f"{folder}/{name}": "" for folder in (".", "pkg", "pkg/sub") for name in names})
    git(tmp_path, "add", "--force", "pkg/b.log", "pkg/sub/out/added")
    listed = git(tmp_path / inside, "ls-files", "--cached", "--others", "--exclude-standard")
    assert sorted(read_folder(tmp_path / inside)) == sorted(listed.splitlines())


def test_a_repo_that_its_surroundings_ignore_follows_its_own_rules(tmp_path):
    git(tmp_path, "init")
    write(tmp_path, {".gitignore": "data\n*.py", "data/repo/.gitignore": "b.py", "data/repo/a.py": ""})
    assert read_folder(write(tmp_path / "data/repo", {"b.py": ""})).keys() == {".gitignore", "a.py"}


def test_secrets_and_answers_are_left_out_by_any_name_unless_included(tmp_path, caplog):
    line = json.dumps(TASK) + "\n"
    shown = {
        "a.py": "",
        ".env.example": "",
        "prompts.jsonl": '{"id": 1, "prompt": ""}',
        "bad.json": '{"a',
        "gz": b"\x1f\x8b",
    }
    shown |= {".gitignore": "local\nvendor"}
    hidden = {".env": "", "certs/a.pem": "", "local": "", "vendor/lib/a.js": "", "eval.jsonl": line * 2}
    hidden |= {"old.bak": f"\n{line}".encode("utf-16"), "t.gz": gzip.compress(line.encode()), "t.json": f"[\n{line}]"}
    repo = write(tmp_path / "repo", shown | hidden | {f"run/{RUN_MARK}": "", "run/config.yaml": ""})
    save_episodes([Episode("a", "coding", 0, "", [])], repo / "episodes")
    (repo / "alias").symlink_to("local")
    git(repo / "vendor/lib", "init")
    plain, including = load(tmp_path, {}, {"include": ["*.pem"]})
    assert plain.workspace() == shown and including.workspace().keys() == {*shown, "certs/a.pem"}
    assert "'.env', 'certs/a.pem', 'episodes', 'eval.jsonl', 'local'" in caplog.text
    assert read_repository(repo) == shown and "vendor/lib/a.js" in read_repository(repo, include=["vendor"])


def test_an_ignored_folder_counts_towards_no_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "REPO_FILES", 2)
    assert len(read_folder(write(tmp_path, {".gitignore": "data/"} | {f"data/{n}": "" for n in range(5)}))) == 1


@pytest.mark.parametrize("name", [".gitignore", ".git", ".git/index", ".git/info/exclude", "tasks.jsonl"])
def test_no_pipe_is_opened(tmp_path, name):
    write(tmp_path, {"sub/.gitignore": "x", "sub/x": ""})
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    os.mkfifo(tmp_path / name)
    assert list(read_folder(tmp_path)) == ["sub/.gitignore"]


def test_a_runs_held_out_tasks_outlast_their_repo(tmp_path, caplog):
    write(tmp_path, {"repo/a.py": "", "repo/.env": "", "repo/b.pem": b"\xff", f"run/{RUN_MARK}": ""})
    tasks = [*load(tmp_path, {}, {}, {"include": ["b.pem"]}), Task(**TASK | {"repo": None, "files": {"a.py": ""}})]
    save_tasks(tasks, held_out := tmp_path / "run/held_out.jsonl")
    assert load_tasks(held_out) == tasks and "keeps no copy" in caplog.text

    save_tasks(with_copies(tasks, tmp_path / "run"), held_out)
    shutil.rmtree(tmp_path / "repo")
    run = (tmp_path / "run").rename(tmp_path / "moved")
    assert [task.digest for task in load_tasks(run / "held_out.jsonl")] == [task.digest for task in tasks]
    copies = list((run / COPIES).iterdir())
    assert len(copies) == 2 and not list(run.rglob(".env"))
    write(copies[0], {"a.py": "changed"})
    with pytest.raises(InputError, match="this copy of a repo has changed"):
        load_tasks(run / "held_out.jsonl")
