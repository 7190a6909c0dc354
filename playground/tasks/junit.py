"""Reads the JUnit XML that a test command writes."""

import re
from collections.abc import Container, Iterator, Sequence
from xml.etree import ElementTree

from playground.sandbox import Result
from playground.tasks.verdict import ReportedTest, without_places
from playground.tasks.workspace import to_bytes

XML_FILES = r".*\.xml"
OPENING = re.compile(rb"(?:<\?xml[^<>]*>\s*)?(<testsuite(s?)\b)")
NOT_RUN = ("skipped", "disabled", "ignored", "pending", "todo", "incomplete")  # as tags, and as switches
OUTCOMES = {"error": "error", "failure": "failed"} | dict.fromkeys(NOT_RUN, "skipped")
RAN = re.compile(r"|run|ok|pass(ed)?|success(ful)?|succeeded|completed?", re.IGNORECASE)  # as a `status` or a `result`
# A suite's counts, and the totals that Node puts in comments. Only they show a test that fails after its subtests.
COUNTED = re.compile(
    rb'<testsuites?\b[^<>]*\s(failures|errors|skipped|disabled)="[1-9]|<!-- (fail|cancelled|skipped|todo) [1-9]'
)


def is_report(path: str, content: str | bytes) -> bool:
    return path.endswith(".xml") and b"<testsuite" in to_bytes(content)


def read_records(result: Result, files: Container[str]) -> Iterator[ReportedTest]:
    """From every XML file that the command wrote, and from its standard output."""
    documents = [*filter(None, result.changes.values()), *split_printed(result.report)[0]]
    for document in documents:
        records = [_record(case, result.folder, files) for case in cases(document)]
        yield from records
        if COUNTED.search(document) and all(outcome == "passed" for _, outcome, _ in records):
            yield "totals", "failed", "the report counts a test that did not pass, and does not name it"


def _record(case: ElementTree.Element, folder: str, files: Container[str]) -> ReportedTest:
    group, name = (without_places(case.get(key, ""), folder) for key in ("classname", "name"))
    outcome, reason = _outcome(case)
    # Node reports a file that ran no test, as after an early exit, as a test that passed. pytest leaves a test that
    # was interrupted with a time and no name.
    if outcome == "passed" and (name in files or case.keys() == ["time"]):
        outcome = "missing"
    return f"{group}::{name}" if group else name, outcome, reason


def _outcome(case: ElementTree.Element) -> tuple[str, str]:
    """With its reason. Most runners mark a test that did not pass with a tag, but some only with an attribute."""
    if (mark := next((mark for tag in OUTCOMES for mark in case.findall(tag)), None)) is not None:
        return OUTCOMES[mark.tag], " ".join((mark.get("message") or mark.text or "").split())
    for word in (case.get("status", ""), case.get("result", "")):
        if not RAN.fullmatch(word):
            return "failed" if word.lower().startswith(("fail", "error")) else "skipped", word
    is_off = any(case.get(switch, "").lower() not in ("", "false", "0") for switch in NOT_RUN)
    return "skipped" if is_off else "passed", ""


def split_printed(printed: bytes) -> tuple[list[bytes], bytes]:
    """The outermost documents in a command's output, and the text around them.

    A single pattern would take quadratic time on tags that are never closed, and no limit holds out here.
    """
    documents, around, done = [], [], 0
    last = {plural: printed.rfind(b"</testsuite%b>" % plural) for plural in (b"s", b"")}
    for opening in OPENING.finditer(printed):
        if opening.start() >= done and opening.end() <= last[plural := opening[2]]:
            closing = b"</testsuite%b>" % plural
            end = printed.find(closing, opening.end()) if plural else last[plural]  # single suites may be nested
            around.append(printed[done : opening.start()])
            done = end + len(closing)
            documents.append(printed[opening.start(1) : done])
    return documents, b"".join([*around, printed[done:]])


def cases(document: bytes) -> list[ElementTree.Element]:
    if b"<!ENTITY" in document:  # these can expand without bound
        return []
    # Runners copy colour codes into messages, though XML forbids them. Several suites may follow one another.
    body = re.sub(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|<\?xml[^>]*>?|<!DOCTYPE[^>]*>?", b"", document)
    try:
        return list(ElementTree.fromstring(f"<all>{body.decode(errors='replace')}</all>").iter("testcase"))
    except ElementTree.ParseError:
        return []


def as_listed(records: list[ReportedTest], listed: Sequence[str]) -> tuple[list[ReportedTest], list[str]]:
    """Match ids such as `name`, `Class.name`, `Class#name` or `file.py::name` to the tests that they stand for."""
    spellings = {test: dotted(test) for test, _, _ in records}
    wanted: list[str] = []
    renamed: dict[str, str] = {}
    for node, spelling in zip(listed, map(dotted, listed), strict=True):
        tests = [node] if node in spellings else [test for test in spellings if spelling in spellings[test]]
        if len(tests) == 1 and tests[0] not in listed and spellings[tests[0]].endswith(spelling):
            renamed.setdefault(tests[0], node)
        wanted += tests or [node]
    records = [(renamed.get(test, test), outcome, reason) for test, outcome, reason in records]
    return records, [renamed.get(test, test) for test in wanted]


def dotted(test: str) -> str:
    return "." + re.sub(r"(\.py)?(::|$)|[#/\[\]()]", ".", test).strip(".") + "."


def without_report(result: Result) -> str:
    """What the command printed besides XML."""
    return split_printed(result.report)[1].decode(errors="replace") + result.output
