"""Speculative decoding, one pass at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from playground.agent.chat import Chat
from playground.model.draft.sampler import Drawn, Notes, SpeculativeSampler
from playground.model.kernels.sampler import Feed
from playground.model.transformer import Transformer
from playground.report.drawing import LITERAL, plain

RIGHT, DRAWN, WRONG = "#c9ebdd", "#cfdef7", "#fbdcc8"


class Pass(NamedTuple):
    """One call of the model."""

    guesses: list[int]
    kept: list[int]
    """The guesses up to the first wrong one, and then one more token."""


class _Recorder(SpeculativeSampler):
    """For one row."""

    log: list[Pass]

    def _guesses(self, feed: Feed, notes: Notes) -> list[int]:
        self.log.append(Pass(super()._guesses(feed, notes), []))
        return self.log[-1].guesses

    def _draw(self, feeds: list[Feed]) -> list[Drawn]:
        (drawn,) = super()._draw(feeds)
        self.log[-1].kept.extend(token for token, _ in drawn)
        return [drawn]


def draft_passes(model: Transformer, prompt: Sequence[int], draft_tokens: int, **options: Any) -> list[Pass]:
    """The passes that complete one prompt. `options` go to `Sampler.submit`."""
    sampler = _Recorder(model, draft_tokens)
    sampler.log = []
    sampler.submit(0, prompt, **options)
    while sampler.busy:
        sampler.tick()
    return sampler.log


def plot_passes(passes: Sequence[Pass], chat: Chat) -> Figure:
    """A row for each pass: its right guesses, the token that the model drew after them, and the guesses it dropped."""
    width = max(4, *(len(each.guesses) for each in passes)) + 1
    figure = Figure(figsize=(min(1.35 * width, 10), 0.24 * len(passes) + 0.5), layout="constrained")
    axes, bars = figure.subplots(), {}
    for row, (guesses, kept) in enumerate(passes, 1):
        right = len(kept) - 1
        colours = [RIGHT] * right + [DRAWN] + [WRONG] * (len(guesses) - right)
        for column, (token, colour) in enumerate(zip(kept + guesses[right:], colours, strict=True)):
            bars[colour] = axes.barh(row, 0.97, 0.86, left=column, color=colour)[0]
            text = plain(chat.decode([token]).replace("\n", "↵"), 18)
            axes.text(column + 0.485, row, text, ha="center", va="center", family="monospace", size=8, **LITERAL)
    axes.set(xlim=(0, width), ylim=(len(passes) + 0.5, 0.5), xticks=[], yticks=range(1, len(passes) + 1), ylabel="pass")
    axes.spines[:].set_visible(False)
    labels = {RIGHT: "guessed right", DRAWN: "drawn by the model", WRONG: "guessed, and dropped"}
    shown = [colour for colour in labels if colour in bars]
    figure.legend([bars[each] for each in shown], [labels[each] for each in shown], loc="outside upper left", ncols=3)
    return figure
