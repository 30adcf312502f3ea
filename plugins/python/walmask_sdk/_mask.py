"""Turns a decorated function into a mask, by its signature."""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, overload

from . import _options, key
from ._values import Refusal, ValueType, printed

P = ParamSpec("P")
R = TypeVar("R")
Texts = list[str | None]


@dataclass(frozen=True)
class Output:
    text: bool
    longest: int | None
    nullable: bool


@dataclass(frozen=True)
class Declared:
    version: str
    deterministic: bool
    collision_free: bool
    keeps_type: bool
    longest: int | Sequence[int | None] | None


@dataclass(frozen=True)
class Bound:
    """A mask with its options, for columns of known types."""

    function: Callable[..., Any]
    inputs: list[ValueType]
    outputs: list[Output]
    returns_tuple: bool
    deterministic: bool

    def apply(self, rows: int, columns: Sequence[Texts]) -> list[Texts]:
        if self.inputs:
            arguments = [wanted.parse(texts) for wanted, texts in zip(self.inputs, columns, strict=True)]
            results = list(map(self.function, *arguments))
        else:
            results = [self.function() for _ in range(rows)]
        width = len(self.outputs)
        if self.returns_tuple and not all(isinstance(it, tuple) and len(it) == width for it in results):
            raise TypeError(f"the mask must return a tuple of {width} values")
        outputs = zip(*results, strict=True) if self.returns_tuple else [results]
        return [[value if type(value) is str else printed(value) for value in values] for values in outputs]


class Definition:
    def __init__(
        self, function: Callable[..., Any], name: str, outputs: int | None, declared: Declared
    ) -> None:
        self.function, self.name, self.declared = function, name, declared
        self.summary = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
        self.inputs: list[ValueType] = []
        self.fewest_inputs = 0
        self.further_inputs: ValueType | None = None
        self.options: dict[str, object] = {}
        self.required_options: list[str] = []

        hints = typing.get_type_hints(function)
        for parameter in inspect.signature(function).parameters.values():
            self.add_parameter(parameter, hints.get(parameter.name, Any))
        result = hints.get("return", Any)
        self.returns_tuple = typing.get_origin(result) is tuple or (outputs or 1) > 1
        fields = typing.get_args(result) if typing.get_origin(result) is tuple else (result,) * (outputs or 1)
        self.outputs = [ValueType.of(field) for field in fields]
        if not self.outputs or outputs not in (None, len(self.outputs)):
            raise TypeError(f"`{name}` must be annotated with one result for each of its outputs")
        longest = declared.longest
        self.longest = list(longest) if isinstance(longest, Sequence) else [longest] * len(self.outputs)
        if len(self.longest) != len(self.outputs) or not all(0 <= (it or 0) < 2**32 for it in self.longest):
            raise TypeError(f"`longest` of `{name}` must be a length, or one for each of its outputs")

    def add_parameter(self, parameter: inspect.Parameter, annotation: object) -> None:
        required = parameter.default is parameter.empty
        if parameter.kind is parameter.KEYWORD_ONLY:
            _options.check_annotation(annotation)
            self.options[parameter.name] = annotation
            if required:
                self.required_options.append(parameter.name)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            self.further_inputs = ValueType.of(annotation)
        elif parameter.kind is parameter.VAR_KEYWORD:
            raise TypeError(f"`{self.name}` must name each option, as in `def f(value, *, option=1)`")
        else:
            self.inputs.append(ValueType.of(annotation))
            self.fewest_inputs += required

    def bind(self, options: Mapping[str, object], inputs: list[str], outputs: list[str]) -> Bound:
        """Takes the columns' types by Postgres's short names, and raises `Refusal` if they do not suit."""
        _options.check(options, self.options, self.required_options)
        declared = [
            Output(not (self.declared.keeps_type or output.suits(column)), longest, output.optional)
            for output, column, longest in zip(self.outputs, outputs, self.longest, strict=False)
        ]
        function = functools.partial(self.function, **options) if options else self.function
        return Bound(function, self.read(inputs), declared, self.returns_tuple, self.declared.deterministic)

    def read(self, columns: list[str]) -> list[ValueType]:
        """A function with no parameter for a value takes any inputs, and sees none."""
        if not self.inputs and not self.further_inputs:
            return []
        further = [self.further_inputs] * len(columns) if self.further_inputs else []
        inputs = (self.inputs + further)[: len(columns)]
        if not self.fewest_inputs <= len(columns) == len(inputs):
            count = len(self.inputs)
            raise Refusal(f"it reads {count} value{'s' * (count != 1)}, but the rule gives it {len(columns)}")
        for number, (wanted, column) in enumerate(zip(inputs, columns, strict=True), start=1):
            if not wanted.reads(column):
                raise Refusal(f"its input {number} is read as {wanted.base.__name__}, which {column} is not")
        return inputs


DEFINITIONS: list[Definition] = []


@overload
def mask(function: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def mask(
    *,
    name: str | None = None,
    version: str = "1",
    deterministic: bool = True,
    collision_free: bool = False,
    keeps_type: bool = False,
    longest: int | Sequence[int | None] | None = None,
    outputs: int | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def mask(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str | None = None,
    version: str = "1",
    deterministic: bool = True,
    collision_free: bool = False,
    keeps_type: bool = False,
    longest: int | Sequence[int | None] | None = None,
    outputs: int | None = None,
) -> Callable[P, R] | Callable[[Callable[P, R]], Callable[P, R]]:
    """Makes a function one of the plugin's masks.

    Its positional parameters are the inputs, and its keyword-only ones the options. It returns a value, or a
    tuple of them for several columns. `None` is NULL. The first paragraph of its docstring is its summary.

    Args:
        name: What rules call it, if not the function's name.
        version: Change it whenever the results change.
        deterministic: Equal inputs give equal results. Only if false do `random` and `secrets` work.
        collision_free: Different inputs give different results.
        keeps_type: A `str` result is a value of its column's own type, as Postgres prints it.
        longest: The most characters in a result, or in each output.
        outputs: The length of the tuple, for a function with no return annotation.
    """
    declared = Declared(str(version), bool(deterministic), bool(collision_free), bool(keeps_type), longest)

    def register(function: Callable[P, R]) -> Callable[P, R]:
        definition = Definition(function, name or function.__name__, outputs, declared)
        DEFINITIONS.append(definition)

        @functools.wraps(function)
        def under_its_label(*values: P.args, **options: P.kwargs) -> R:
            # A mask that calls another keeps its own label, as it does in the sandbox.
            token = key._test_label.set(key._test_label.get() or definition.name.lower())
            try:
                return function(*values, **options)
            finally:
                key._test_label.reset(token)

        return under_its_label

    return register if function is None else register(function)
