"""Patches written by git, diff and difflib must turn the old files into the new."""

import difflib
import os
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playground.common.errors import InputError
from playground.tasks import apply_patch
from playground.tasks.binary_patch import apply_delta
from playground.tasks.diff import make_diff
from playground.tasks.workspace import to_bytes

LONG = "".join(f"line {i}\n" for i in range(30))
CHANGES = {  # path: (before, after), with None for no file
    "pkg/edited.py": (LONG, LONG.replace("line 2\n", "two\n\n").replace("line 25\n", "")),
    "a/b/same name.py": ("x\n", "y\n"),
    'café "quoted".py': ("x\n", "y\n"),
    "loses_newline": ("a\nb\n", "a\nb"),
    "gains_newline": ("a\nb", "a\nb\nc\n"),
    "windows.txt": ("a\r\nb\r\n", "a\r\nc\r\n"),
    "converted.txt": ("a\r\nb\r\n", "a\nb\n"),
    "latin.txt": (b"\xe9\na\n", b"\xe9\nb\n"),
    "looks_like_a_diff": ("-- a\n\f\n@@ x\n", "++ b\n\f\n@@ x\n"),
    "emptied": ("e\n", ""),
    "filled": ("", "f\n"),
    "new/file.py": (None, "new\n"),
    "deleted.py": ("deleted\n", None),
}
GIT_CHANGES = {
    "new and empty": (None, ""),
    "old name.py": (LONG * 2, None),
    "sub/new name.py": (None, LONG * 2 + "more\n"),
    "moved": ("just moved\n", None),
    "movéd": (None, "just moved\n"),
    "swap": ("a file\n", None),
    "swap/x": (None, "now a folder\n"),
}
SIMPLE = "--- a/x.py\n+++ b/x.py\n@@ -1,3 +1,3 @@\n a\n \n-b\n+c\n"


def sides(changes, root):
    old, new = ({path: pair[i] for path, pair in changes.items() if pair[i] is not None} for i in (0, 1))
    for name, files in {"old": old, "new": new}.items():
        for path, content in files.items():
            (root / name / path).parent.mkdir(parents=True, exist_ok=True)
            (root / name / path).write_bytes(to_bytes(content))
    return old, new


def output(root, *command):
    if not shutil.which(command[0]):
        pytest.skip(f"no {command[0]}")
    environment = {"PATH": os.environ["PATH"], "HOME": str(root)}
    return subprocess.run(command, cwd=root, env=environment, capture_output=True).stdout.decode(
        errors="surrogateescape"
    )


@pytest.mark.parametrize("option", ["-M", "-C", "--no-renames", "-U0", "--no-prefix", "--patch-with-stat"])
def test_git_diff(tmp_path, option):
    old, new = sides(CHANGES | GIT_CHANGES, tmp_path)
    output(tmp_path, "git", "init")
    trees = []
    for side in ("old", "new"):
        output(tmp_path, "git", f"--work-tree={side}", "add", "--all")
        trees.append(output(tmp_path, "git", "write-tree").strip())
    assert apply_patch(old, output(tmp_path, "git", "diff", option, *trees)) == new


def test_diff_of_folders_and_of_files(tmp_path):
    old, new = sides(CHANGES, tmp_path)
    assert apply_patch(old, output(tmp_path, "diff", "-ruN", "old", "new")) == new
    path = "pkg/edited.py"
    for other in [str(tmp_path / "new" / path), shutil.copy(tmp_path / "new" / path, tmp_path / "mine.py")]:
        assert apply_patch(old, output(tmp_path, "diff", "-u", f"old/{path}", other)) == old | {path: new[path]}


texts = st.lists(st.sampled_from(["a\n", "b\n", "\n", "-- a\n", "++ b\n", "@@\n", "\\\n", "c\r\n", " \n"]), max_size=12)


@given(texts, texts, st.integers(0, 3))
def test_difflib(old, new, context):
    diff = "".join(difflib.unified_diff(old, new, "a/x", "b/x", n=context))
    assert apply_patch({"x": "".join(old)}, diff) == {"x": "".join(new)}


@given(st.lists(st.sampled_from([*SIMPLE.splitlines(), "diff --git a/y b/y", "rename to z", "\\", '--- "\\x"', ""])))
def test_nonsense_is_an_input_error(lines):
    try:
        apply_patch({"x.py": "a\n\nb\n"}, "\n".join(lines))
    except InputError as error:
        assert "patch" in str(error)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "diff",
    [
        SIMPLE.replace("\n", "\r\n"),
        "\ufeff" + SIMPLE.rstrip(),
        SIMPLE.replace("\n \n", "\n\n") + "\n\n",
        f"Subject: fix\n---\n x.py | 2\n\n{SIMPLE}-- \n2.39\n",
        SIMPLE.replace("x.py", "x.py  "),
        SIMPLE.replace("a/", "").replace("b/", ""),
    ],
)
def test_offsets_line_ends_and_editors(diff, end):
    files = {"x.py": "moved\ndown\na\n\nb\n".replace("\n", end)}
    assert apply_patch(files, diff) == {"x.py": files["x.py"].replace("b", "c")}
    assert apply_patch(files, " \n") == files and "b" in files["x.py"]


@pytest.mark.parametrize(
    ("diff", "message"),
    [
        ("def add(): pass", "not a unified diff"),
        (SIMPLE.replace("-b", "-z"), "line 3: 'x.py' does not have the lines"),
        (SIMPLE.replace("x.py", "y.py"), "no file 'y.py'"),
        (SIMPLE.replace("+c\n", ""), "number of lines"),
        (SIMPLE + "+d\n", "number of lines"),
        (SIMPLE + "\n+d\n", "line 9.*outside any hunk"),
        (SIMPLE.partition("@@")[0], "no hunk"),
        (SIMPLE.replace("x.py", "../x.py"), "outside the workspace"),
        ("--- /dev/null\n+++ /tmp/x\n@@ -0,0 +1 @@\n+x\n", "outside the workspace"),
        ("--- /dev/null\n+++ b/x.py/y\n@@ -0,0 +1 @@\n+x\n", "is a file"),
        ("--- /dev/null\n+++ b/x.py\n@@ -0,0 +1 @@\n+x\n", "already exists"),
        ("--- a/x.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n", "holds more"),
        ("diff --git a/x b/x\nBinary files a/x and b/x differ\n", "git diff --binary"),
        (make_diff({"x.py": b"\xff"}, {"x.py": b"\xfe"}), "not the binary file that it was made from"),
        (make_diff({}, {"y": b"\xff"}).replace("literal 1", "literal 2"), "damaged"),
    ],
)
def test_patches_that_do_not_apply(diff, message):
    with pytest.raises(InputError, match=message):
        apply_patch({"x.py": "a\n\nb\n"}, diff)


@pytest.mark.parametrize("damage", [lambda line: line[1:], lambda line: "", lambda line: f"> {line}"])
def test_no_damaged_line_loses_a_change_in_silence(damage):
    before = {"a.bin": b"\xff", "b.txt": LONG, "c.bin": b"\xfe"}
    after = {"a.bin": b"\xfd", "b.txt": LONG.replace("line 2\n", "").replace("line 25\n", ""), "c.bin": b"\xfc"}
    lines = make_diff(before, after).splitlines(keepends=True)
    for i, line in enumerate(lines):
        try:
            patched = apply_patch(before, "".join([*lines[:i], damage(line), *lines[i + 1 :]]))
        except InputError:
            continue
        assert patched == after, line


def test_a_patch_that_is_cut_off_after_a_header():
    with pytest.raises(InputError, match="line 1: this file's change is damaged or cut off"):
        apply_patch({"x": b"\xff"}, make_diff({"x": b"\xff"}, {"x": b"\xfe"}).partition("GIT")[0])


@pytest.mark.parametrize("header", ["", "diff --git a/{0} b/{0}\n"])
@pytest.mark.parametrize("ends", [("\n", "\r\n"), ("\r\n", "\n")])
def test_joined_patches_may_differ_in_their_line_ends(header, ends):
    one = header + "--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-old\n+new\n"
    diff = "".join(one.format(name).replace("\n", end) for name, end in zip("ab", ends, strict=True))
    assert apply_patch({"a": "old\n", "b": "old\n"}, diff) == {"a": "new\n", "b": "new\n"}


def test_a_delta_is_held_to_the_size_that_it_states():
    base, sizes, copy_all = bytes(1 << 16), b"\x80\x80\x04" + b"\x80\x80\x08", b"\x80"  # 64 kB becomes 128 kB
    assert apply_delta(base, sizes + copy_all * 2) == base * 2
    with pytest.raises(ValueError, match="larger than the limit"):
        apply_delta(base, sizes + copy_all * 2, most=1 << 16)
    for damaged in (sizes + copy_all, sizes + copy_all * 1000, sizes + b"\x91", b"\xff" * 1_000_000):
        with pytest.raises(ValueError, match="damaged"):
            apply_delta(base, damaged)
