"""Tasks and patches reach no file outside the workspace, and reading them starts no program."""

import subprocess
import sys

import pytest

from playground import InputError, tool_call
from playground.agent.coding import CodingEnvironment
from playground.agent.tools import call_tool
from playground.sandbox import isolation_problem
from playground.tasks import Grader, Task, apply_patch, load_tasks
from playground.tasks.checkout import Checkout

OUTSIDE = ["../x", "a/../../x", "/tmp/x", "//x", "C:/x", "..\\x"]


@pytest.mark.parametrize("path", OUTSIDE)
def test_no_field_of_a_task_and_no_tool_takes_an_outside_path(write, task, path):
    for name in ("files", "tests", "solution", "fail_to_pass", "pass_to_pass"):
        value = [f"{path}::test"] if name.endswith("pass") else {path: ""}
        with pytest.raises(InputError, match=f"line 1: in '{name}', the path"):
            load_tasks(write("tasks.jsonl", task | {name: value}))
    tools = CodingEnvironment(Task(**task), None).tools
    for call in [tool_call("read", path=path), tool_call("list", path=path), tool_call("write", path=path, text="")]:
        assert call_tool(tools, call)[0].startswith("error: the path")


@pytest.mark.parametrize("path", [*OUTSIDE, '"\\056\\056/x"'])
@pytest.mark.parametrize(
    "patch",
    [
        "--- /dev/null\n+++ {}\n@@ -0,0 +1 @@\n+x\n",
        "diff --git a/a b/x\nrename from a\nrename to {}\n",
        "diff --git a/a b/x\ncopy from a\ncopy to {}\n",
        "diff --git a/x b/b\ncopy from {}\ncopy to b\n",
    ],
    ids=["new", "rename", "copy to", "copy from"],
)
def test_no_patch_takes_an_outside_path(patch, path):
    with pytest.raises(InputError, match=r"the path|there is no file"):
        apply_patch({"a": ""}, patch.format(path))


def test_a_patch_cannot_make_a_link_to_write_through():
    link = "diff --git a/out b/out\nnew file mode 120000\n--- /dev/null\n+++ b/out\n@@ -0,0 +1 @@\n+..\n"
    with pytest.raises(InputError, match="changes a link at its line 2"):
        apply_patch({}, link)


def test_links_in_a_repo_lead_nothing_in_and_nothing_out(write, task, tmp_path, toy_grader, caplog):
    private = write("outside/private.txt", "private")
    write("repo/kept.txt", "")
    links = {"file": private, "folder": private.parent, "up": "..", "by_way_of": "folder/private.txt"}
    for name, target in links.items():
        (tmp_path / "repo" / name).symlink_to(target)
    [loaded] = load_tasks(write("tasks.jsonl", task | {"repo": "repo", "files": {"folder/private.txt": "mine"}}))
    assert loaded.workspace() == {"kept.txt": "", "folder/private.txt": "mine"}
    assert "'by_way_of', 'file', 'folder', 'up'" in caplog.text
    assert toy_grader.grade(loaded, loaded.workspace() | {"file": "mine"}).solved
    assert private.read_text() == "private"


@pytest.mark.parametrize("repo", ["~", "..", "../..", "../.ssh", "~/.config", "link"])
def test_a_repo_cannot_be_the_home_folder_or_its_keys(write, task, tmp_path, monkeypatch, repo):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write("home/.ssh/key", "")
    write("home/.config/tool/token", "")
    path = write("home/downloads/tasks.jsonl", task | {"repo": repo})
    (path.parent / "link").symlink_to("../.ssh")
    with pytest.raises(InputError, match=r"line 1: the repo .* would show ~/\."):
        load_tasks(path)


@pytest.mark.parametrize("repo", ["~", "~/.config/tool"])
def test_a_repo_that_shows_nothing_private_loads(write, task, tmp_path, monkeypatch, repo):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write(f"home{repo[1:]}/kept.py", "")
    (loaded,) = load_tasks(write("tasks.jsonl", task | {"repo": repo}))
    assert "kept.py" in loaded.workspace()


@pytest.fixture
def program(write, tmp_path):
    """It leaves the file `started` behind."""
    (path := write("program", f"#!/bin/sh\necho > '{tmp_path}/started'\n")).chmod(0o755)
    return path


@pytest.fixture
def rigged_repo(write, program):
    """git would start `program` as a hook, a monitor, a filter, and to fetch the .gitignore of a partial clone."""
    repo = write("repo/a.py", f"import os\nos.system('{program}')\n").parent
    write("repo/.gitattributes", "* filter=mine")

    def git(*arguments):
        subprocess.run(["git", *arguments], cwd=repo, check=True, capture_output=True)

    git("init")
    git("update-index", "--add", "--cacheinfo", f"100644,{'1' * 40},.gitignore")
    git("update-index", "--skip-worktree", ".gitignore")
    for hook in ("post-index-change", "post-checkout", "pre-applypatch"):
        (repo / ".git/hooks").mkdir(exist_ok=True)
        (repo / ".git/hooks" / hook).symlink_to(program)
    started = ["core.fsmonitor", "core.pager", "filter.mine.clean", "filter.mine.smudge", "remote.origin.uploadpack"]
    for key, value in (
        dict.fromkeys(started, program) | {"remote.origin.url": ".", "remote.origin.promisor": 1}
    ).items():
        git("config", key, str(value))
    return repo


def test_loading_a_task_file_starts_nothing(write, task, program, rigged_repo, tmp_path):
    fields = {"repo": "repo", "files": {}, "tests": {"test_a.py": (rigged_repo / "a.py").read_text() + "def test(): 0"}}
    for more in [{}, {"python": "./program"}, {"command": str(program)}]:
        [loaded] = load_tasks(write("tasks.jsonl", task | fields | more))
        assert loaded.workspace().keys() == {"a.py", ".gitattributes"}
    assert not (tmp_path / "started").exists()


def test_solve_starts_nothing_that_a_repositorys_settings_name(rigged_repo, tmp_path, monkeypatch):
    monkeypatch.delenv("GIT_NO_LAZY_FETCH", raising=False)
    checkout = Checkout.read(rigged_repo)
    assert checkout.diff(checkout.files | {"a.py": "", "new.py": ""})[1] == ["a.py", "new.py"]
    assert not (tmp_path / "started").exists()


def test_a_tasks_command_runs_only_in_the_sandbox(write, task, program, tmp_path):
    if problem := isolation_problem():
        pytest.skip(problem)
    command = f"echo $(echo > '{tmp_path}/started') ran; {program}"
    [loaded] = load_tasks(write("tasks.jsonl", task | {"command": command, "python": "./program"}))
    with Grader(python=sys.executable) as grader:  # as `sandbox.python` does, in place of the task's own
        grader.check([loaded])
        assert "ran" in grader.grade(loaded, loaded.workspace()).output
    assert not (tmp_path / "started").exists()
