"""Episodes and probes that keep their look in a stored notebook.

Jupyter drops the style sheets of a notebook that the reader has not run yet, but keeps each element's own style.
"""

import re
from dataclasses import dataclass
from html import escape

from playground.agent.episode import Episode
from playground.report import episode_html
from playground.study.probe import Probe

Element = set[str]  # its tag, and its classes with their dots

SHEET = re.compile(r"<style>(.*?)</style>", re.DOTALL)
TAG = re.compile(r"<(/?)(\w+)([^>]*)>")  # our templates close every tag, and escape all text
FONT = re.compile(r"font: (?:(\d+) )?([\d.]+px)/([\d.]+) [^;]*?([\w-]+);")


@dataclass(frozen=True, repr=False)
class View:
    text: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def show(subject: Episode | Probe) -> View:
    """An episode or a probe, to end a cell with."""
    if isinstance(subject, Probe):
        return View(f"<Probe {subject.hint!r}: gain {subject.gain:+.2f}>", inlined(subject._repr_html_()))
    return View(f"<Episode {subject.task_id!r}: solved={subject.solved}>", inlined(episode_html(subject)))


def inlined(html: str) -> str:
    """`html` with the rules of its style sheet moved onto its elements."""
    css = re.sub(r"/\*.*?\*/", "", "".join(SHEET.findall(html)))
    css = FONT.sub(
        lambda m: f"font-weight:{m[1] or 400}; font-size:{m[2]}; line-height:{m[3]}; font-family:{m[4]};", css
    )
    css = css.replace("minmax(0, 1fr)", "1fr")  # Jupyter accepts neither this nor the short form of `font`
    blocks = re.findall(r"([^{}]+){([^}]*)}", css)
    rules = [(selector.split(), style.strip()) for selectors, style in blocks for selector in selectors.split(",")]
    rules.sort(key=lambda rule: "".join(rule[0]).count("."))  # the more specific come later, and win
    path: list[Element] = []

    def styled(tag: re.Match[str]) -> str:
        closes, name, attributes = tag.groups()
        if closes:
            path.pop()
            return tag[0]
        path.append({name, *(f".{each}" for each in "".join(re.findall(r' class="(.*?)"', attributes)).split())})
        styles = [escape(style) for selector, style in rules if _matches(selector, path)]
        styles += re.findall(r' style="(.*?)"', attributes)
        others = re.sub(r' style=".*?"', "", attributes)
        return f'<{name}{others} style="{" ".join(styles)}">' if styles else tag[0]

    return TAG.sub(styled, SHEET.sub("", html))


def _matches(selector: list[str], path: list[Element]) -> bool:
    """Whether a selector of tags, classes and `>` picks the last element of `path`."""
    *outer, own = selector
    if not (path and path[-1].issuperset(re.findall(r"[.:]?[\w-]+", own))):
        return False
    if outer[-1:] == [">"]:
        return _matches(outer[:-1], path[:-1])
    return not outer or any(_matches(outer, path[:depth]) for depth in range(len(path)))
