"""Finds what compilers and type checkers keep of source code. Nothing is loaded: crafted bytecode can crash Python."""

import functools
import io
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from types import CodeType

from playground.common.parsing import parsing
from playground.factory.reference import Edit
from playground.factory.syntax import NOT_PYTHON, Definition, Function
from playground.tasks.workspace import to_bytes

JAVA_MAGIC = b"\xca\xfe\xba\xbe"
# The size of each kind of constant in a class file, other than text.
JAVA_SIZES = (
    dict.fromkeys([7, 8, 16, 19, 20], 2) | dict.fromkeys([3, 4, 9, 10, 11, 12, 17, 18], 4) | {5: 8, 6: 8, 15: 3}
)


def compiled_trace(edits: list[Edit], data: bytes) -> str | None:
    """Says what `data` keeps of the solution, if anything."""
    is_binary = b"\0" in data
    for edit in edits:
        if data.startswith(JAVA_MAGIC):
            if name := java_class(edit, data):
                return f"Java bytecode of {name} of {edit.path}"
        elif edit.is_python and (is_binary or b'".class"' in data):  # the second is mypy's JSON
            if is_binary and (name := python_bytecode(edit, data)):
                return f"Python bytecode of {name} of {edit.path}"
            if name := cached_signature(edit, data):
                return f"a type checker's record of {name} of {edit.path}"
    return None


def holds(data: bytes, word: str) -> bool:
    """Whether `data` has `word` as a whole string: in JSON, or after its length as marshal or mypy writes that."""
    text = to_bytes(word)
    starts = [b'"', bytes([len(text)]), bytes([2 * len(text) + 20])] if len(text) < 50 and word.isascii() else [b""]
    return any(start + text in data for start in starts)


def python_bytecode(edit: Edit, data: bytes) -> str | None:
    old = {(code.co_qualname, code.co_code) for code in code_objects(edit.old)}
    is_of_this_file = PurePosixPath(edit.path).name.encode() in data
    written = {".".join(names) for names, _, _ in edit.changed()}
    for code in code_objects(edit.new):
        words = {code.co_name, *code.co_names, *code.co_varnames}
        if code.co_qualname in written and all(holds(data, word) for word in words if not word.startswith("__")):
            same_instructions = (code.co_qualname, code.co_code) not in old and code.co_code in data
            # Other versions of Python have other instructions, but the same names and strings.
            strings = [value for value in code.co_consts[1:] if isinstance(value, str) and "<" not in value]
            new_words = [word for word in [*words, *strings] if not re.search(rf"\b{re.escape(word)}\b", edit.old)]
            if (same_instructions and holds(data, code.co_qualname)) or (
                is_of_this_file and any(holds(data, word) for word in new_words if word.isidentifier())
            ):
                return code.co_qualname
    return None


@functools.lru_cache(maxsize=64)
def code_objects(source: str) -> list[CodeType]:
    try:
        with parsing():
            found = [compile(to_bytes(source), "", "exec", dont_inherit=True)]
    except NOT_PYTHON:
        return []
    for code in found:
        found += [value for value in code.co_consts if isinstance(value, CodeType)]
    return found


def cached_signature(edit: Edit, data: bytes) -> str | None:
    """A signature that the workspace still shows is no secret."""
    parts = PurePosixPath(edit.path.removesuffix(".py").removesuffix("/__init__")).parts
    modules = [".".join(parts[depth:]) for depth in range(len(parts))]  # any folder may be the root of the imports
    for names, node, before in edit.changed():
        is_secret = parameters(node) not in map(parameters, before)
        is_named = is_secret and any(holds(data, ".".join([module, *names])) for module in modules)
        if is_named and all(holds(data, name) for name in parameters(node)):
            return ".".join(names)
    return None


def parameters(node: Definition) -> list[str]:
    """Those that a cache names: it may leave out the ones that cannot be given by keyword."""
    return [each.arg for each in (*node.args.args, *node.args.kwonlyargs)] if isinstance(node, Function) else []


def java_class(edit: Edit, data: bytes) -> str | None:
    """The class's name, if the solution writes it and it was not compiled from the workspace's own version."""
    try:
        name, constants = read_class(data)
    except LookupError:
        return None
    old, new = (re.sub(r"//.*|/\*(?s:.*?)\*/", "", source) for source in (edit.old, edit.new))
    if not re.search(rf"\b(class|interface|enum|record|object)\s+{re.escape(name)}\b", new):
        return None
    compiled, old_words, new_words = (set(re.findall(r"[^\W\d]\w*", text)) for text in (constants, old, new))
    added_methods = set(re.findall(r"\b(?!if|for|while|switch|catch|return)(\w+)\(", new)) - old_words
    # Arithmetic leaves no names behind, so a class that shows no sign of being the old one counts too.
    is_old = compiled & (old_words - new_words) or (added_methods and not compiled & added_methods)
    return None if is_old and not compiled & (added_methods or new_words - old_words) else name


def read_class(data: bytes) -> tuple[str, str]:
    """The outermost class's simple name, and the text among its constants."""
    file = io.BytesIO(data[8:])
    pool = dict(constants_of(file))
    file.read(2)  # the access flags
    name = pool[int.from_bytes(pool[int.from_bytes(file.read(2))])].decode(errors="replace")
    return name.rpartition("/")[2].partition("$")[0], b" ".join(pool.values()).decode(errors="replace")


def constants_of(file: io.BytesIO) -> Iterator[tuple[int, bytes]]:
    indices = iter(range(1, int.from_bytes(file.read(2))))
    for index in indices:
        kind = file.read(1)[0]
        content = file.read(int.from_bytes(file.read(2)) if kind == 1 else JAVA_SIZES[kind])
        if kind in (1, 7):  # text, and classes
            yield index, content
        elif kind in (5, 6):  # a long or a double takes two places
            next(indices, None)
