"""Finds copies of source code, however they are laid out, quoted or commented out.

Real repositories are full of near twins, such as an LRU and an MRU cache. So a close copy counts only under the
missing code's own name. Under another name it must be exact, its variables aside, and too long to be chance.
"""

import ast
import difflib
import functools
import html
import re
from collections.abc import Iterator
from dataclasses import dataclass

from playground.factory.leaks.inert import split_inert
from playground.factory.reference import Edit, Names, code_of, definitions, parse
from playground.factory.syntax import Definition

CLOSE = 0.8  # the share of the missing lines that a close copy holds. This and the sizes below are guesses
BEYOND_CHANCE, NOTABLE, LEAST = 25, 12, 4  # in tokens

# Brackets, commas and quotes are left out, since formatters add and remove them.
TOKEN = re.compile(r"[^\W\d]\w*|0x[\da-fA-F]+|\d+\.?\d*(?:[eE][-+]?\d+)?|[-+*/%<>=!&|^~]")
NOISE = re.compile(r"""\\+[nrt]|\b[rbfuRBFU]{1,2}(?=\\*["'])""")  # escapes, as in a notebook, and string prefixes
MARGIN = re.compile(r"^[-+]|^\s*(#+|//+|>+)", re.MULTILINE)  # of a diff, a comment or a quotation
COMMENT = re.compile(r"(^|\s)(#|//\s).*")
LINE_NUMBER = re.compile(r"^[^\S\n]*(\S+:)?\d+", re.MULTILINE)  # of a listing, or of grep with its file's name
LINE_BREAK, TAG = re.compile(r"<br\s*/?>|</(p|div|tr|li)>"), re.compile(r"</?[a-zA-Z][^<>]*>")
IMPORT = re.compile(r"\s*(import|from|package|use|#include)\b")


@dataclass(frozen=True)
class MissingPiece:
    """A definition, or a run of lines, that the workspace lacks."""

    path: str
    label: str
    lines: list[str]  # the tokens of each line that is new
    body: str  # the tokens of all its lines
    names: Names = ()
    reach: int = 0  # how far after its name a copy may extend, with its docstrings and comments
    shape: str = ""
    is_stubbed: bool = False  # whether the workspace has something by its name

    def is_in(self, text: str) -> bool:
        if not self.names:
            return self.share_in(text) >= (CLOSE if size(*self.lines) >= BEYOND_CHANCE else 1)
        if size(*self.lines) >= BEYOND_CHANCE and self.body in text:
            return True
        headers = re.finditer(rf" (def|class) {self.names[-1]} ", text) if self.names[-1] in text else ()
        return all(f" class {name} " in text for name in self.names[:-1]) and any(
            self.share_in(text[header.start() : header.end() + self.reach]) >= CLOSE for header in headers
        )

    def share_in(self, text: str) -> float:
        return size(*(line for line in self.lines if line in text)) / size(*self.lines)


def missing_pieces(edit: Edit) -> list[MissingPiece]:
    if edit.is_python:  # what never runs is as good as missing
        edit = Edit(edit.path, split_inert(edit.old)[0], split_inert(edit.new)[0])
    return list(missing_definitions(edit)) or list(missing_lines(edit))


def missing_definitions(edit: Edit) -> Iterator[MissingPiece]:
    new_classes = set()
    for names, node, before in edit.changed():
        if isinstance(node, ast.ClassDef) and not before:
            new_classes.add(names)
        if names[:-1] in new_classes or (isinstance(node, ast.ClassDef) and before):
            continue  # a new class is one piece, and the methods of an old one are a piece each
        lines = [tokens(line) for statement in node.body for line in code_of(statement).split("\n")]
        old = [line for each in before for line in code_of(each).split("\n")]
        known = tokens("\n".join(line for line in old if "\\n" not in line))  # a long string may be a copy
        kept = set(map(tokens, old))
        if new := [line for line in lines if size(line) and line not in known and line not in kept]:
            reach = 2 * len("".join(edit.new.split("\n")[node.lineno - 1 : node.end_lineno])) + 500
            yield MissingPiece(edit.path, ".".join(names), new, joined(lines), names, reach, shape(node), bool(before))


def missing_lines(edit: Edit) -> Iterator[MissingPiece]:
    """For any language: each long run of new lines, and the whole file."""
    old, new = (
        [line for text in COMMENT.sub("", source).split("\n") if not IMPORT.match(text) and size(line := tokens(text))]
        for source in (edit.old, edit.new)
    )
    known = joined(old)
    for _, _, _, start, end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if size(*(lines := [line for line in new[start:end] if line not in known])) >= NOTABLE:
            yield MissingPiece(edit.path, "the missing lines", lines, joined(lines))
    if size(whole := joined(new)) >= 2 * LEAST and whole not in known:
        yield MissingPiece(edit.path, "the solution's version", [whole], whole)


def copied_piece(pieces: list[MissingPiece], data: bytes) -> str | None:
    """Names a piece that `data` holds."""
    text = data.replace(b"\0", b"").decode(errors="replace").lstrip("\ufeff\ufffd")  # UTF-16 too
    for piece in pieces:
        if any(map(piece.is_in, readings(text))) or has_twin(piece, shapes(text)):
            return f"a copy of {piece.label} of {piece.path}"
    return None


def surviving_piece(pieces: list[MissingPiece], path: str, old: str, new: str) -> str | None:
    """`copied_piece` for a file that the solution edits. Code that it moves or renames is no leak."""
    comments = tokens(MARGIN.sub("", "\n".join(re.findall(r"^\s*(?:#|//).*", old, re.MULTILINE))))
    inert = split_inert(old)[1] if path.endswith(".py") else []
    for piece in pieces:
        if piece.path == path:
            found = size(*piece.lines) >= LEAST and piece.share_in(comments) >= CLOSE
            found = found or has_twin(piece, unused_shapes(old, piece) - shapes(new))
        else:
            found = all(any(map(piece.is_in, readings(text))) for text in (old, new))
        found = found or any(is_quoted(piece, text) for text in inert if len(text) > 2 * LEAST)
        # Sibling classes often share a method word for word, and that is the repository's own design.
        if found or (len(piece.names) == 1 and has_twin(piece, shapes(old) & shapes(new))):
            return f"a copy of {piece.label} of {piece.path}"
    return None


def is_quoted(piece: MissingPiece, text: str) -> bool:
    """Prose may well spell out a short expression, so that counts only under the definition's own header."""
    is_notable = size(*piece.lines) >= NOTABLE
    return has_twin(piece, shapes(text)) or any(
        piece.is_in(reading) or (is_notable and piece.share_in(reading) >= CLOSE) for reading in readings(text)
    )


def unused_shapes(source: str, piece: MissingPiece) -> frozenset[tuple[Names, str]]:
    """Twins that nothing mentions. A public one with no stub beside it is waiting to be renamed, and is left out."""
    return frozenset(
        (names, other)
        for names, other in shapes(source)
        if other == piece.shape
        and (piece.is_stubbed or names[-1].startswith("_"))
        and len(re.findall(rf"\b{names[-1]}\b", source)) == 1
    )


def has_twin(piece: MissingPiece, others: frozenset[tuple[Names, str]]) -> bool:
    return size(*piece.lines) >= BEYOND_CHANCE and any(piece.shape == other for _, other in others)


@functools.lru_cache(maxsize=1024)  # the tasks of one repository share most of their files
def readings(text: str) -> set[str]:
    """The tokens of `text` without its comments and with them read as code: as it is, and as a page or a listing."""
    shown = html.unescape(TAG.sub("", LINE_BREAK.sub("\n", text))) if "</" in text or "<br" in text else text
    forms = {text, shown, LINE_NUMBER.sub("", shown)}
    codes = {code for form in forms for code in (form, COMMENT.sub("", form), COMMENT.sub("", MARGIN.sub("", form)))}
    return set(map(tokens, codes))


@functools.lru_cache(maxsize=1024)
def shapes(text: str) -> frozenset[tuple[Names, str]]:
    return frozenset((names, shape(node)) for names, node in definitions(parse(text) if "def " in text else None))


def shape(node: Definition) -> str:
    """The body, with its own name and its variables numbered in order of appearance."""
    own = {node.name} | {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
    own |= {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    numbers: dict[str, str] = {}
    return re.sub(
        r"(?<![.\w])\w+",
        lambda word: numbers.setdefault(word[0], f"${len(numbers)}") if word[0] in own else word[0],
        "\n".join(map(code_of, node.body)),
    )


def tokens(text: str) -> str:
    """With a space on each side of every token, so that `in` matches only whole ones."""
    return joined([spelled(token) if token[0].isdecimal() else token for token in TOKEN.findall(NOISE.sub(" ", text))])


def spelled(number: str) -> str:
    return repr(float.fromhex(number[:200]) if number.startswith("0x") else float(number))


def joined(parts: list[str]) -> str:
    return f" {' '.join(filter(None, map(str.strip, parts)))} "


def size(*lines: str) -> int:
    return sum(len(line.split()) for line in lines)
