"""Holds a rule's options against a mask's keyword-only parameters."""

import difflib
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal

from ._values import Refusal, alternatives

PLAIN = (str, int, float, bool, list, dict, types.NoneType)


def check_annotation(annotation: object) -> None:
    """Raises `TypeError` unless a config can give a value of this type."""
    for option in alternatives(annotation):
        origin = typing.get_origin(option) or option
        if origin in (list, dict):
            for argument in typing.get_args(option):
                check_annotation(argument)
        elif origin not in (*PLAIN, Literal, Any):
            raise TypeError(f"an option cannot be {option}: use str, int, float, bool, Literal, list or dict")


def fits(value: object, annotation: object) -> bool:
    return any(fits_one(value, option) for option in alternatives(annotation))


def fits_one(value: object, annotation: object) -> bool:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is Literal:
        return any(type(value) is type(choice) and value == choice for choice in arguments)
    if origin is list and isinstance(value, list) and arguments:
        return all(fits(item, arguments[0]) for item in value)
    if origin is dict and isinstance(value, dict) and arguments:
        return all(fits(item, arguments[-1]) for item in value.values())
    return origin is Any or type(value) is origin or (origin is float and type(value) is int)


def check(given: Mapping[str, object], annotations: Mapping[str, object], required: list[str]) -> None:
    for name, value in given.items():
        if name not in annotations:
            raise Refusal(unknown(name, list(annotations)))
        if not fits(value, wanted := annotations[name]):
            shown = wanted.__name__ if isinstance(wanted, type) else str(wanted).replace("typing.", "")
            raise Refusal(f"option `{name}` must be {shown}")
    for name in required:
        if name not in given:
            raise Refusal(f"it needs the option `{name}`")


def unknown(name: str, known: list[str]) -> str:
    if not known:
        return f"it takes no options, but was given `{name}`"
    if nearest := difflib.get_close_matches(name.lower(), known, n=1):
        return f"it has no option `{name}`; did you mean `{nearest[0]}`?"
    return f"it has no option `{name}`; its options are `{'`, `'.join(known)}`"
