"""Applies unified diffs, as `git diff` and `diff -u` write them, to a workspace."""

import codecs
import heapq
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from playground.common import limits
from playground.common.errors import InputError
from playground.common.files import as_text, open_binary
from playground.common.parsing import parsing
from playground.tasks.binary_patch import apply_binary, blob_id
from playground.tasks.workspace import Files, check_new_path, clean_path, from_bytes, to_bytes

HUNK = re.compile(r"@@ -(\d{1,12})(?:,(\d{1,12}))? \+\d+(?:,(\d{1,12}))? @@")
LINK = re.compile(r"(.* mode|index \S+) 1[26]0000$")  # a symbolic one, or a submodule
QUOTED = r'"(?:[^"\\]|\\.)*"'
NO_FILE = re.compile(r"/dev/null(\s|$)|.*\t(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)? ")  # the second is diff -N's
IDLE_HEADER = re.compile(r"(old|new) mode |(dis)?similarity index ")
# Lines that only a patch has. One that the parser has no use for shows damage to it, or to a line before.
STRAY = re.compile(r"GIT binary patch|similarity index \d+%$|(new|deleted) file mode \d|.{0,9}-\d[\d,]* \+\d[\d,]* @")
NO_CONTENT = re.compile(r"0+|e69de29\w*|473a0f4\w*")  # git's ids of no file, and of an empty one in SHA-1 and SHA-256


@dataclass
class Hunk:
    line: int  # in the diff
    start: int  # in the old file, from 0
    lines: list[tuple[str, str]]  # (" ", "-" or "+", text with its line end)


@dataclass
class Change:
    """What a diff does to one file."""

    line: int
    old: str = ""
    new: str = ""
    kind: str = "edit"  # or "new", "deleted", "rename", "copy"
    hunks: list[Hunk] = field(default_factory=list)
    binary: list[str] = field(default_factory=list)  # the lines that a binary file has in place of hunks
    old_id: str = ""  # git's hash of the file that those apply to
    new_id: str = ""


def read_patch(path: str | Path) -> str:
    """Its lines are those of the files that it changes, so they keep their line ends and their encodings."""
    with open_binary(path, "patch", limits.PATCH_MB) as raw, as_text(raw, path, "patch", exact=True) as text:
        return text.read()


def apply_patch(files: Files, diff: str) -> Files:
    """A copy of `files` with `diff` applied. Hunks may have moved, but their context must match."""
    changes = list(islice(parse(diff), limits.PATCH_FILES + 1))
    if len(changes) > limits.PATCH_FILES:
        raise InputError(f"The patch changes more than the limit of {limits.PATCH_FILES:,} files. Leave some out.")
    if diff.strip() and not changes:
        raise InputError("The patch is not a unified diff. Make it with `git diff` or `diff -u`.")
    moved = {change.old for change in changes if change.kind == "rename"}
    result = {path: content for path, content in files.items() if path not in moved}
    room = limits.REPO_MB * limits.MB  # a short patch can copy or unpack a great deal
    for change in sorted(changes, key=lambda change: change.kind != "deleted"):  # a folder may replace a file
        try:
            if (room := room - apply_change(change, files, result)) < 0:
                raise ValueError(f"the files that it writes hold more than the limit of {limits.REPO_MB:,} MB")
        except InputError:
            raise
        except ValueError as error:
            raise failure(change.line, str(error)) from None
    return result


def failure(line: int, problem: str) -> InputError:
    return InputError(f"The patch does not apply at its line {line}: {problem}. Make it again from the task's files.")


def apply_change(change: Change, original: Files, result: Files) -> int:
    """Changes `result`, and returns how many bytes it wrote."""
    has_content = change.new_id and not all(map(NO_CONTENT.fullmatch, (change.old_id, change.new_id)))
    if has_content and change.kind != "deleted" and not (change.hunks or change.binary):
        raise ValueError("this file's change is damaged or cut off")
    moves = change.kind in ("rename", "copy")
    source, path = (change.old, change.new) if moves else [target(change, result)] * 2
    before = (original if moves else result).get(source)
    if before is None and (moves or change.kind == "deleted" or any(old_side(hunk) for hunk in change.hunks)):
        raise ValueError(f"there is no file {source!r}")
    if (moves or change.kind == "new") and result.get(path):
        raise ValueError(f"{path!r} already exists")
    data = to_bytes(before or "")
    if not change.binary:
        data = apply_hunks(data.decode(errors="surrogateescape"), change.hunks, source).encode(errors="surrogateescape")
    elif change.kind == "new" or (before is not None and blob_id(data) == change.old_id):
        data = apply_binary(data, change.binary)
    else:
        raise ValueError(f"{source!r} is not the binary file that it was made from")
    if change.kind != "deleted":
        result[check_new_path(result, path)] = from_bytes(data)
    elif data and change.hunks:
        raise ValueError(f"{path!r} holds more than the patch deletes")
    else:
        del result[path]
    return len(data)


def target(change: Change, files: Files) -> str:
    """The file that the headers mean, less the folders that diff tools put in front."""
    old, new = change.old or change.new, change.new or change.old
    (old_top, _, old_rest), (new_top, _, new_rest) = old.partition("/"), new.partition("/")
    if old_rest == new_rest != "" and (old_top != new_top or (new_top in ("a", "b") and old not in files)):
        return clean_path(new_rest)
    if old == new and change.kind != "deleted":
        return clean_path(new)
    # Such as `diff -u x.py.orig x.py` or `diff -u repo/x.py /tmp/x.py`: the longest ending that names a file.
    endings = [name.split("/", depth)[-1] for name in (new, old) for depth in range(name.count("/") + 1)]
    return clean_path(max((name for name in endings if name in files), key=len, default=new))


def old_side(hunk: Hunk) -> list[str]:
    return [text for sign, text in hunk.lines if sign != "+"]


def split_lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)  # str.splitlines also breaks at form feeds, and diff does not


def apply_hunks(text: str, hunks: list[Hunk], path: str) -> str:
    lines = split_lines(text)
    bare = [line.replace("\r\n", "\n") for line in lines]  # editors change the line ends of diffs
    out: list[str] = []
    done, offset, line_end = 0, 0, "\r\n" if "\r\n" in text else "\n"
    for hunk in hunks:
        old = old_side(hunk)
        wanted = [line.replace("\r\n", "\n") for line in old]
        places = nearest_first(range(done, len(lines) - len(old) + 1), hunk.start + offset)
        at = next((at for at in places if all(bare[at + i] == line for i, line in enumerate(wanted))), None)
        if at is None:
            raise failure(hunk.line, f"{path!r} does not have the lines that this hunk expects")
        exact = lines[at : at + len(old)] == old
        out += lines[done:at]
        done, offset = at, at - hunk.start
        for sign, line in hunk.lines:
            if sign == "+":
                out.append(line if exact else re.sub(r"\r?\n", line_end, line))
            else:
                out += [lines[done]] if sign == " " else []
                done += 1
    return "".join(out + lines[done:])


def nearest_first(places: range, expected: int) -> Iterator[int]:
    split = max(expected - places.start, 0)
    return iter(heapq.merge(reversed(places[:split]), places[split:], key=lambda at: abs(at - expected)))


def as_written(diff: str) -> str:
    """Undoes an editor's change of line ends, which shows in the first header: a file's own never reach that."""
    diff = diff.removeprefix("\ufeff")
    header = re.search(r"(?:^|[\r\n])(?:diff --git|\+\+\+) [^\r\n]*(\r\n?|\n|$)", diff)
    return diff.replace(header[1], "\n") if header and "\r" in header[1] else diff


def parse(diff: str) -> Iterator[Change]:
    start = "diff --git " if "diff --git " in diff else r"--- .*\n\+\+\+ "
    diff = "".join(map(as_written, re.split(rf"(?<=\n)(?={start})", diff)))  # joined patches keep their own line ends
    lines = [*diff.removesuffix("\n").split("\n"), "\0"]  # the last ends any hunk
    change, in_git_header, i = None, False, 0
    while i < len(lines) - 1:
        line, i = lines[i], i + 1
        has_names = line.startswith("--- ") and lines[i].startswith("+++ ")
        if line.startswith("diff --git ") or (has_names and not in_git_header):
            yield from [change] if change else []
            change, in_git_header = Change(i), not has_names
        if re.match(r"Binary files .* differ", line):
            raise InputError(f"The patch leaves out a binary file at its line {i}. Make it with `git diff --binary`.")
        if not in_git_header and STRAY.match(line) and not (change and line.startswith("@@")):
            raise failure(i, "this line, or a header before it, is damaged")
        if change is None:
            continue  # a commit message or a mail header
        if line.startswith("diff --git "):  # names the file if nothing else does, as for an empty one
            names = line.removeprefix("diff --git ")
            change.old, change.new = unquote(names[: len(names) // 2]), unquote(names[len(names) // 2 + 1 :])
        elif in_git_header and LINK.match(line):
            raise InputError(f"The patch changes a link at its line {i}, and a workspace holds none. Use a copy.")
        elif in_git_header and (header := re.match(r"index (\w+)(?:\.\.(\w+))?", line)):
            change.old_id, change.new_id = header.groups("")
        elif in_git_header and line == "GIT binary patch":
            end = next(end for end in range(i, len(lines)) if lines[end] in ("", "\0"))
            change.binary, in_git_header, i = lines[i:end] or [""], False, end  # the section that reverses it follows
        elif in_git_header and (header := re.match(r"(new|deleted) file mode", line)):
            change.kind = header[1]
        elif in_git_header and (header := re.match(r"(rename|copy) (from|to) (.*)", line)):
            change.kind = header[1]
            setattr(change, "old" if header[2] == "from" else "new", unquote(header[3]))
        elif has_names:
            if change.kind not in ("rename", "copy"):
                old, new = line[4:], lines[i][4:]
                change.kind = "new" if NO_FILE.match(old) else "deleted" if NO_FILE.match(new) else "edit"
                if not in_git_header:
                    change.old, change.new = (unquote(name).replace("/dev/null", "") for name in (old, new))
            in_git_header, i = False, i + 1
            if not lines[i].startswith("@@"):
                raise failure(i, "no hunk follows these file names")
        elif line.startswith("@@"):
            hunk, i = parse_hunk(lines, i)
            change.hunks.append(hunk)
        elif line.startswith("+") and change.hunks:
            raise failure(i, "this added line is outside any hunk")
        elif in_git_header and not IDLE_HEADER.match(line):
            in_git_header = False
    yield from [change] if change else []


def parse_hunk(lines: list[str], i: int) -> tuple[Hunk, int]:
    """The hunk whose header is on line `i`, counting from 1, and the index of the line after it."""
    if not (header := HUNK.match(lines[i - 1])):
        raise failure(i, "a hunk must start like `@@ -1,3 +1,4 @@`")
    old, new = int(header[2] or 1), int(header[3] or 1)
    hunk = Hunk(i, int(header[1]) - (old > 0), [])
    while (old > 0 or new > 0) and (sign := lines[i][:1] or " ") in " -+":  # editors strip a blank line's space
        ends_file = lines[i + 1].startswith("\\")  # "\ No newline at end of file"
        hunk.lines.append((sign, lines[i][1:] + ("" if ends_file else "\n")))
        old, new, i = old - (sign != "+"), new - (sign != "-"), i + 1 + ends_file
    if old or new or re.match(r"\+|-(?!- $|-- )| +\S", lines[i]):
        raise failure(hunk.line, "this hunk does not have the number of lines that its header gives")
    return hunk, i


def unquote(name: str) -> str:
    """A file name without its timestamp, and without the C quoting that unusual names get."""
    name = name[: 8 * limits.PATH_BYTES]  # too long in any case, and the searches below are quadratic
    if quoted := re.match(QUOTED, name):
        with parsing():  # an unknown escape keeps its backslash, which is then refused
            return codecs.escape_decode(to_bytes(quoted[0][1:-1]), "replace")[0].decode(errors="replace")
    return re.split(r"\t| +\d{4}-\d\d-\d\d \d\d:| +$", name)[0]
