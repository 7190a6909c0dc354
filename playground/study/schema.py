"""What a study file holds. All of it but `reading` is fixed before the runs."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, StrictInt, StringConstraints, field_validator, model_validator

from playground.config.section import Section

T = TypeVar("T")
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_]{1,64}$")]  # it names a folder, and is a term of a sum
Overrides = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
OneOrMore = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
Axis = Literal["step", "tokens", "seconds"]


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
    reading: str | None = None
    base: str | None = None
    budget: Overrides = Field(default={})
    seeds: Annotated[OneOrMore[StrictInt], Field(min_length=1)]
    measure: str
    beside: OneOrMore[str] = Field(default=[])
    measures: dict[Name, str] = Field(default={})
    arms: Annotated[dict[Name, Overrides], Field(min_length=1)]
    effects: list[Effect] = Field(default=[])
    plot: Plot = Plot()
    share: bool = True
    """false trains every stage of every arm, for plug-ins that read a later stage's keys from the config."""

    @field_validator("seeds")
    @classmethod
    def _are_distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed that comes twice would narrow the intervals for nothing. Name each once")
        return seeds

    @model_validator(mode="after")
    def _names_its_arms(self) -> Self:
        if twins := [name for name, count in Counter(map(str.lower, self.arms)).items() if count > 1]:
            raise ValueError(f"arms: two are called {twins[0]}, but for case, and could share a folder. Rename one")
        for key, points in (("effects", self._effect_points), ("plot", self.plot.points(self.measure))):
            if unknown := [arm for arm, _ in points if arm not in self.arms]:
                raise ValueError(f"{key}: {unknown[0]} is not an arm. Choose from {', '.join(self.arms)}")
        return self

    @property
    def differences(self) -> list[Effect]:
        """Each arm minus the first."""
        baseline, *others = self.arms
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
