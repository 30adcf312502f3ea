"""Between Postgres's text and the types in a mask's annotations."""

import math
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

INTEGERS = frozenset({"int2", "int4", "int8"})
FRACTIONS = frozenset({"float4", "float8", "numeric"})


class Refusal(Exception):
    """Why a mask cannot be used with these options or columns. The operator sees the text."""


@dataclass(frozen=True)
class Conversion:
    parse: Callable[[str], object]
    reads: frozenset[str]
    """The column types that it can be read from."""
    suits: frozenset[str]
    """The column types whose values it can be written as."""


CONVERSIONS: dict[object, Conversion] = {
    int: Conversion(int, INTEGERS, INTEGERS | FRACTIONS),
    float: Conversion(float, INTEGERS | FRACTIONS, FRACTIONS),
    Decimal: Conversion(Decimal, INTEGERS | FRACTIONS, FRACTIONS),
    bool: Conversion("t".__eq__, frozenset({"bool"}), frozenset({"bool"})),
    date: Conversion(date.fromisoformat, frozenset({"date"}), frozenset({"date"})),
    UUID: Conversion(UUID, frozenset({"uuid"}), frozenset({"uuid"})),
}


def alternatives(annotation: object) -> tuple[object, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


@dataclass(frozen=True)
class ValueType:
    """An input's or an output's annotation. Without one, a value is text or `None`."""

    base: Any
    optional: bool

    @classmethod
    def of(cls, annotation: object) -> "ValueType":
        if annotation is Any:
            return cls(str, optional=True)
        options = alternatives(annotation)
        bases = [option for option in options if option is not types.NoneType] or [str]
        if len(bases) > 1 or not (bases[0] is str or bases[0] in CONVERSIONS):
            raise TypeError(
                f"a mask's value cannot be {annotation}: "
                "use str, int, float, Decimal, bool, date or UUID, with `| None` for NULL"
            )
        return cls(bases[0], optional=types.NoneType in options)

    def suits(self, column_type: str) -> bool:
        return self.base is not str and column_type in CONVERSIONS[self.base].suits

    def reads(self, column_type: str) -> bool:
        return self.base is str or column_type in CONVERSIONS[self.base].reads

    def parse(self, texts: list[str | None]) -> list[Any]:
        if not self.optional and None in texts:
            if self.base is not str:
                raise TypeError(
                    f"an input is NULL; to accept that, annotate it `{self.base.__name__} | None`"
                )
            return [text or "" for text in texts]
        if self.base is str:
            return texts
        parse = CONVERSIONS[self.base].parse
        return [None if text is None else parse(text) for text in texts]


def printed(value: object) -> str | None:
    """A result as Postgres prints it."""
    match value:
        case None | str():
            return value
        case bool():
            return "t" if value else "f"
        case float() if math.isfinite(value):
            return format(Decimal(repr(value)), "f")
        case float() | Decimal():
            return format(Decimal(value), "f")
        case int() | date() | time() | UUID():
            return str(value)
    raise TypeError(f"a mask cannot return {type(value).__name__} as a value")
