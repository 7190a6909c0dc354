"""`solve` and its diffs. The oracle is git itself."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playground import InputError, solve
from playground.tasks import apply_patch, load_tasks, overlay
from playground.tasks.checkout import Checkout
from playground.tasks.diff import make_diff
from playground.tasks.workspace import from_bytes

FIX = [("shell", {"command": "sed -i 's/return x/return x + 1/' calc.py"})]


def git(folder, *arguments, stdin=b""):
    done = subprocess.run(["git", *arguments], cwd=folder, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(folder).as_posix(): from_bytes(path.read_bytes()) for path in files}


@pytest.fixture
def repo(tmp_path, task):
    return write(tmp_path / "my repo", {"calc.py": task.files["calc.py"], **task.tests})


NAMES = ["a.py", "with space.txt", "é/ñ 中.md", 'say "hi"', "thing", "thing/inside", "ends ", "-dash", "b/b/b"]
PIECES = [
    b"x\n",
    b"y\n",
    b"\r\n",
    b"\r",
    b"no end",
    b"\n",
    b"-- a\n",
    b"\\ No\n",
    b"\x0c",
    b"\0",
    b"\xff",
    "é\u2028".encode(),
]
contents = st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join) | st.binary(min_size=60, max_size=200)
workspaces = st.dictionaries(st.sampled_from(NAMES), contents.map(from_bytes)).filter(
    lambda files: not {"thing", "thing/inside"} <= files.keys()
)


@settings(max_examples=150)
@given(workspaces, workspaces)
def test_git_applies_any_diff_and_reverses_it(tmp_path_factory, before, after):
    folder, diff = write(tmp_path_factory.mktemp("diff"), before), make_diff(before, after)
    assert bool(diff) == (before != after)
    git(folder, "apply", "--allow-empty", stdin=diff.encode())
    assert read(folder) == after
    if "GIT binary patch" not in diff:
        assert apply_patch(before, diff) == after
    if not {"thing", "thing/inside"} <= {*before, *after}:  # git cannot reverse a file's turning into a folder
        git(folder, "apply", "--allow-empty", "-R", stdin=diff.encode())
        assert read(folder) == before


def test_a_scripted_policys_diff_applies_and_passes_the_tests(playground, mock, repo):
    write(repo, {"run.sh": "#!/bin/sh\n", "old.sh": "true", "dos.txt": "a\r\nb\r\n"})
    for name in ("run.sh", "old.sh"):
        (repo / name).chmod(0o755)
    more = r"rm old.sh; echo ls >> run.sh; touch 'new é'; printf '\0\377' > x.bin; printf '#!/bin/sh' > new.sh"
    edit = ("edit", {"path": "dos.txt", "old": "b", "new": "\tc"})
    mock.says([("test", {})], FIX, [("shell", {"command": more}), edit], "Fixed \x1b[2J[bold]it.")
    original, tests = read(repo), [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]

    status, diff, progress = playground("solve", "big", "--repo", repo, "Fix add.", "--url", mock.url)
    assert (status, read(repo)) == (0, original)
    assert "$ sed -i" in progress and r"Fixed \x1b[2J[bold]it." in progress and "Files changed: 7" in progress
    assert "fail" in mock.requests[1]["messages"][-1]["content"].lower()

    git(repo, "init")
    git(repo, "apply", stdin=diff.encode())
    assert read(repo).items() >= {"dos.txt": "a\r\n\tc\r\n", "new é": "", "x.bin": b"\0\xff"}.items()
    assert [path.name for path in sorted(repo.glob("*.*")) if os.access(path, os.X_OK) and path.is_file()] == [
        "new.sh",
        "run.sh",
    ]
    assert (
        subprocess.run(tests, cwd=repo, capture_output=True, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).returncode
        == 0
    )


@pytest.mark.parametrize("is_git", [True, False])
def test_secrets_and_ignored_files_are_not_sent(playground, mock, repo, is_git):
    hidden = [".env", "deploy/id_rsa", "private/notes.txt", "inner/local.cfg"]
    write(repo, dict.fromkeys(hidden, "hunter2") | {".gitignore": "private/\n", ".env.example": "A=\n"})
    write(repo / "inner", {".gitignore": "local.cfg\n", "shown.py": ""})
    (repo / "innocent.txt").symlink_to(".env")
    (repo / "outside.txt").symlink_to(write(repo.parent / "elsewhere", {"file": "hunter2"}) / "file")
    (repo / "alias.py").symlink_to("calc.py")
    for folder in [repo, repo / "inner"] if is_git else []:
        git(folder, "init")
    overwrite = [("write", {"path": path, "text": "new"}) for path in (".env", "alias.py", ".git/hooks/x", "private")]
    mock.follows([("shell", {"command": "grep -r '' ."}), ("list", {})], overwrite + FIX, "Done.")

    _, out, err = playground("solve", "big", "--repo", repo, "Fix.", "--url", mock.url, "--json")
    assert "hunter2" not in json.dumps(mock.requests) and "'.env', 'deploy/id_rsa'" in err
    assert {".env.example", "inner/shown.py", "alias.py"} <= set(mock.requests[1]["messages"][-1]["content"].split())
    assert json.loads(out)["changed"] == ["calc.py"] and "leaves out the changes" in err
    git(repo, "apply", stdin=json.loads(out)["diff"].encode())
    assert Checkout.read(repo, ["private", ".env"]).files.keys() & hidden == {".env", "private/notes.txt"}


def test_a_folder_within_a_repository(repo):
    git(repo.parent, "init")
    checkout = Checkout.read(repo)
    git(repo, "apply", stdin=checkout.diff(checkout.files | {"calc.py": "new\n"})[0].encode())
    assert read(repo)["calc.py"] == "new\n"
    write(repo.parent, {".gitignore": "my repo\n"})
    assert Checkout.read(repo).files.keys() == checkout.files.keys()


def test_the_work_so_far_survives_the_endpoint(playground, mock, repo):
    mock.says(FIX, (500, {"error": {"message": "on fire"}}, {}))
    prices = ["eval.input_price=2", "eval.output_price=10", "remote.retries=0"]
    status, out, err = playground("solve", "big", "--repo", repo, "Fix.", *prices, "--url", mock.url, "--json")
    result = json.loads(out)
    assert (status, result["ending"], result["changed"]) == (1, "endpoint_error", ["calc.py"]) and "on fire" in err
    assert result["cost"] == pytest.approx((2 * mock.count(mock.requests[0]) + 10 * 10) / 1e6)


def test_ctrl_c_during_a_command_prints_the_diff_so_far(mock, repo):
    mock.says(FIX, [("shell", {"command": "sleep 110"})])
    command = [sys.executable, "-m", "playground", "solve", "big", "--repo", repo, "Fix.", "--url", mock.url]
    heeds_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=heeds_ctrl_c) as process:
        try:
            assert any(b"$ sleep" in line for line in process.stderr)
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            diff, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130 and b"Interrupted" in err and b"Traceback" not in err
    git(repo, "apply", stdin=diff)
    assert "x + 1" in read(repo)["calc.py"]


def test_our_own_model_solves_too_and_its_folder_chooses_no_endpoint(mock, untrained, repo, tmp_path, playground):
    folder = shutil.copytree(untrained, tmp_path / "run")
    config = (folder / "config.yaml").read_text()
    (folder / "config.yaml").write_text(config.replace("url: null", f"url: {mock.url}"))
    assert "url: null" in config
    episode = solve(folder, repo, "Fix add.").episode
    assert episode.ending and episode.turns and "shell" in episode.tools
    assert playground("eval", folder, "eval.count=1")[0] == 0
    assert not mock.requests


def test_bad_input(repo, monkeypatch):
    for arguments, options, told in [
        ((repo / "nowhere", "Fix."), {}, "no such folder"),
        ((repo, " "), {}, "instruction is empty"),
        ((repo, "Fix."), {"include": ["*.rs"]}, "matches no file"),
        ((repo, "Fix."), {"include": ["../*"]}, "matches no file"),
    ]:
        with pytest.raises(InputError, match=told):
            solve(repo, *arguments, **options)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="git is needed"):
        solve(repo, repo, "Fix.")


def test_an_endpoint_deletes_a_feature_for_tasks_make(playground, mock, tmp_path):
    kept = "RATE = 1\n"
    tax = "def tax(amount):\n    owed = amount * 20 / 100\n    return round(owed, 2) if owed > 0 else 0\n"
    tests = "import calc\ndef test_tax(): assert calc.tax(10) == 2\ndef test_rate(): assert calc.RATE\n"
    repo = write(tmp_path / "repo", {"calc.py": kept + tax, "test_calc.py": tests, ".env": "hunter2"})
    mock.follows([("shell", {"command": "cat .env; echo 'RATE = 1  # by the agent' > calc.py"})], "Removed.")
    arguments = ["tasks", "make", "--repo", repo, "--count", 1, "--out", tmp_path / "tasks.jsonl", "--url", mock.url]
    assert "--policy" in playground(*arguments)[2]
    assert playground(*arguments, "--policy", "big")[0] == 0
    (task,) = load_tasks(tmp_path / "tasks.jsonl")
    assert "by the agent" in task.files["calc.py"] and task.solution == {"calc.py": kept + tax}
    assert "`tax` in `calc.py`" in mock.requests[0]["messages"][0]["content"]
    assert "hunter2" not in json.dumps(mock.requests) + (tmp_path / "tasks.jsonl").read_text()


@pytest.mark.parametrize(
    ("files", "path", "new"),
    [
        ({".gitattributes": "*.txt text eol=crlf", "a.txt": b"caf\xe9\r\ny\r\n"}, "a.txt", b"caf\xe9\r\nz\r\n"),
        ({".gitattributes": "*.txt working-tree-encoding=UTF-16", "a.txt": "hi".encode("utf-16")}, "a.txt", None),
        ({".gitattributes": "*.c ident", "a.c": "$Id: abc $\n"}, "a.c", "$Id: abc $\nint y;\n"),
        ({}, "git~1", "1"),
        ({"full/x": "1"}, "full", "1"),
        ({".gitignore": "build/"}, "build/out", "1"),
        ({".gitignore": "*.log"}, ":a b.log", "1"),
    ],
)
def test_what_git_refuses_or_ignores_is_named_and_the_rest_applies(repo, caplog, files, path, new):
    git(write(repo, files | {"swap/x": "1"}), "init")
    (repo / "full" / "empty").mkdir(parents=True)
    checkout, rest = Checkout.read(repo), {"calc.py": "new\n", "swap": "now a file"}
    diff, changed = checkout.diff(overlay(checkout.files, rest | {path: new}))
    assert path not in changed and repr(path) in caplog.text
    git(repo, "apply", stdin=diff.encode())
    assert read(repo).items() >= rest.items()


def test_checking_a_diff_starts_no_filter(repo):
    git(write(repo, {".gitattributes": "* filter=mine"}), "init")
    git(repo, "config", "filter.mine.clean", "touch started; cat")
    git(repo, "config", "filter.mine.required", "true")
    checkout = Checkout.read(repo)
    assert checkout.diff(checkout.files | {"calc.py": "new\n"})[1] == ["calc.py"] and not (repo / "started").exists()


def test_programs_run_and_what_is_not_kept_is_told(mock, repo, caplog):
    (repo / "folder").symlink_to(write(repo / "lib", {"m.py": ""}))
    make = "cp /bin/ls ls; ln -s ls link; mkdir -p a/node_modules __pycache__; touch a/node_modules/{x,y} __pycache__/z"
    mock.says([("shell", {"command": make}), ("shell", {"command": "test -x ls"})], "Done.")
    solution = solve("big", repo, "Go.", [f"remote.url={mock.url}"])
    made, ran, _ = (turn.result for turn in solution.episode.turns)
    assert made.endswith(": 'a/node_modules/', 'link']") and "'folder'" in caplog.text
    if sys.platform == "linux":
        assert ran == "ok" and "new file mode 100755" in solution.diff


@pytest.mark.parametrize("pipe", [".gitignore", "lib/.gitignore", ".gitattributes", "../.gitignore", "../.git/index"])
def test_a_pipe_that_git_would_open_is_refused(repo, pipe):
    write(repo / "lib", {"m.py": ""})
    git(repo.parent, "init")
    os.mkfifo(repo / pipe)
    with pytest.raises(InputError, match=rf"{(repo / pipe).name}: this is a pipe"):
        Checkout.read(repo)


def test_git_is_not_awaited_for_ever(repo, monkeypatch):
    git(repo, "init")
    os.mkfifo(repo.parent / "pipe")
    git(repo, "config", "core.excludesFile", str(repo.parent / "pipe"))
    monkeypatch.setattr("playground.tasks.checkout.GIT_SECONDS", 0.3)
    with pytest.raises(InputError, match="git did not answer"):
        Checkout.read(repo)


def test_include_reaches_nothing_through_a_link_to_a_folder(repo, caplog):
    (repo / "way").symlink_to(write(repo.parent / "elsewhere", {"file": "hunter2"}))
    assert "way/file" not in Checkout.read(repo, ["way/file"]).files and "'way/file'" in caplog.text
