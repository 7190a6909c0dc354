"""What a study file holds. All of it but `finding`, `reading` and `labels` is fixed before the runs."""

import math
import re
from collections import Counter
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, StrictInt, StringConstraints, field_validator, model_validator

from playground.config.section import Section
from playground.config.yaml_text import flatten
from playground.study.grid import Cell, cells

T = TypeVar("T")
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_]{1,64}$")]  # it names a folder, and is a term of a sum
Overrides = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
OneOrMore = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
Axis = Literal["step", "tokens", "seconds"]
Dotted = BeforeValidator(lambda value: flatten(value) if isinstance(value, dict) else value)
MOST_ARMS = 10_000


class Effect(Section):
    of: str
    """Arms, added and subtracted, as in `feedback - penalty`. A term may be `arm.measure`."""
    measure: str | None = None
    expect: Annotated[Literal["lower", "higher"] | None, BeforeValidator(lambda x: None if x == "absent" else x)] = None
    label: str | None = None

    @field_validator("of")
    @classmethod
    def _is_sum(cls, of: str) -> str:
        if not re.fullmatch(r"\w[\w./]*(\s*[-+]\s*\w[\w./]*)+", of := of.strip()):
            raise ValueError("write arms with + and - between them, as in `feedback - penalty`")
        return of

    def terms(self, measure: str) -> list[tuple[int, str, str]]:
        """(sign, arm, measure)."""
        found = re.findall(r"([-+]?)\s*([\w./]+)", self.of)
        return [(-1 if sign == "-" else 1, *point_of(term, self.measure or measure)) for sign, term in found]


class Series(Section):
    x_label: str = ""
    y_label: str | None = None
    lines: Annotated[dict[str, Annotated[dict[float, str], Field(min_length=1)]], Field(min_length=1)]
    """Line -> x -> `arm` or `arm.measure`."""

    def measures(self, measure: str) -> set[str]:
        return {point_of(term, measure)[1] for line in self.lines.values() for term in line.values()}


class Plot(Section):
    curve: OneOrMore[str] = Field(default=[])
    """Columns of metrics.jsonl, over the last stage."""
    x: OneOrMore[Axis] = Field(default=["step"], min_length=1)
    against: OneOrMore[str | tuple[str, str]] = Field(default=[])
    """Measures to scatter the study's measure against, or pairs [y, x]."""
    series: OneOrMore[Series] = Field(default=[])

    def pairs(self, measure: str) -> list[tuple[str, str]]:
        return [(measure, each) if isinstance(each, str) else each for each in self.against]

    def points(self, measure: str) -> list[tuple[str, str]]:
        return [point_of(at, measure) for each in self.series for line in each.lines.values() for at in line.values()]


class Design(Section):
    question: str | None = None
    claim: str | None = None
    planted: str | None = None
    limits: str | None = None
    finding: str | None = None
    """The outcome in plain words. `{0}` stands for the first effect and its interval, `{1}` for the second."""
    reading: str | None = None
    base: str | None = None
    budget: Overrides = Field(default={})
    seeds: Annotated[OneOrMore[StrictInt], Field(min_length=1)]
    measure: str
    beside: OneOrMore[str] = Field(default=[])
    measures: dict[Name, str] = Field(default={})
    arms: dict[Name, Overrides] = Field(default={})
    effects: list[Effect] = Field(default=[])
    plot: Plot = Plot()
    labels: dict[str, str] = Field(default={})
    """An arm, a measure or a column -> what the plots call it."""
    share: bool = True
    """false trains every stage of every arm, for plug-ins that read a later stage's keys from the config."""
    grid: Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], Dotted] = Field(default={})
    """Config key -> values. Each combination is an arm, once for each of `arms`."""
    ranks: Annotated[StrictInt, Field(ge=1)] = 1
    """Processes in each run. An arm or the grid may set its own."""

    @field_validator("seeds")
    @classmethod
    def _are_distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed that comes twice would narrow the intervals for nothing. Name each once")
        return seeds

    @field_validator("grid")
    @classmethod
    def _is_a_grid(cls, grid: dict[str, list[Any]]) -> dict[str, list[Any]]:
        for key, values in grid.items():
            if twice := [value for number, value in enumerate(values) if value in values[:number]]:
                raise ValueError(f"{key} has {twice[0]} twice. Name each value once")
        if (count := math.prod(map(len, grid.values()))) > MOST_ARMS:
            raise ValueError(f"it has {count:,} combinations, and the limit is {MOST_ARMS:,}. Leave some values out")
        return grid

    @model_validator(mode="after")
    def _names_its_arms(self) -> Self:
        if not (self.arms or self.grid):
            raise ValueError("arms is missing. Add it, or a grid")
        for arm, overrides in self.arms.items():
            if both := [key for key in flatten(overrides) if key in self.grid]:
                raise ValueError(f"arms: {arm} sets {both[0]}, which the grid varies. Leave one of the two out")
        if twins := [name for name, count in Counter(map(str.lower, self.cells)).items() if count > 1]:
            raise ValueError(f"arms: two are called {twins[0]}, but for case, and could share a folder. Rename one")
        for key, points in (("effects", self._effect_points), ("plot", self.plot.points(self.measure))):
            if unknown := [arm for arm, _ in points if arm not in self.cells]:
                raise ValueError(f"{key}: {unknown[0]} is not an arm. Choose from {', '.join(self.cells)}")
        return self

    @property
    def cells(self) -> dict[str, Cell]:
        """Every arm that is run, by name."""
        return cells(list(self.arms), self.grid)

    @property
    def differences(self) -> list[Effect]:
        """Each arm minus the first."""
        baseline, *others = self.cells
        return [Effect(of=f"{arm} - {baseline}") for arm in others]

    @property
    def measured(self) -> list[str]:
        """Every measure that the study uses or defines, with its own first."""
        paired = [name for pair in self.plot.pairs(self.measure) for name in pair]
        others = [name for _, name in self._effect_points + self.plot.points(self.measure)]
        return list(dict.fromkeys([self.measure, *self.beside, *others, *paired, *self.measures]))

    @property
    def _effect_points(self) -> list[tuple[str, str]]:
        return [(arm, name) for effect in self.effects for _, arm, name in effect.terms(self.measure)]


def point_of(term: str, measure: str) -> tuple[str, str]:
    """The arm and the measure that `arm` or `arm.measure` names."""
    arm, _, own = term.partition(".")
    return arm, own or measure
