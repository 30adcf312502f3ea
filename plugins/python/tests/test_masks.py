"""How a function's signature becomes a mask. The suite runs the rest of the SDK in the sandbox."""

import unittest
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Literal

from walmask_sdk import key, mask
from walmask_sdk._mask import DEFINITIONS, Definition, Output
from walmask_sdk._values import Refusal, printed


def defined(function: Callable[..., object]) -> Definition:
    return next(it for it in DEFINITIONS if it.name == function.__name__)


@mask(longest=9)
def pad(
    value: str, *, width: int, side: Literal["left", "right"] = "left", skip: list[str] | None = None
) -> str:
    """Pads a
    value.

    More that is not the summary.
    """
    return value.rjust(width, "*") if side == "left" else value.ljust(width, "*")


@mask(longest=(None, 1, None))
def swap(day: date | None, number: int) -> tuple[int, bool, date | None]:
    return number + 1, day is None, day


@mask(outputs=2)
def bare(*values):  # type: ignore[no-untyped-def]  # noqa: ANN002, ANN201
    return values


@mask
def token(value: str) -> str:
    return key.digest(value).hex()


@mask
def nested(value: str) -> str:
    return token(value)


class Signatures(unittest.TestCase):
    def refusal(self, function: Callable[..., object], inputs: list[str], **options: object) -> str:
        with self.assertRaises(Refusal) as caught:
            defined(function).bind(options, inputs, inputs)
        return str(caught.exception)

    def test_options_are_keyword_only_and_typed(self) -> None:
        bound = defined(pad).bind({"width": 3, "side": "right", "skip": ["a"]}, ["int4"], ["int4"])
        self.assertEqual(bound.apply(2, [["7", None]]), [["7**", "***"]])
        self.assertEqual(bound.outputs, [Output(text=True, longest=9, nullable=False)])
        self.assertEqual(defined(pad).summary, "Pads a value.")

    def test_a_refusal_names_the_option(self) -> None:
        self.assertEqual(self.refusal(pad, ["text"]), "it needs the option `width`")
        self.assertIn("did you mean `width`?", self.refusal(pad, ["text"], widht=1))
        self.assertEqual(self.refusal(pad, ["text"], width=True), "option `width` must be int")
        self.assertIn("'left', 'right'", self.refusal(pad, ["text"], width=1, side="up"))
        self.assertIn("list[str]", self.refusal(pad, ["text"], width=1, skip=[1]))

    def test_inputs_must_suit_the_parameters(self) -> None:
        self.assertEqual(self.refusal(swap, ["date"]), "it reads 2 values, but the rule gives it 1")
        self.assertEqual(self.refusal(token, ["text"] * 2), "it reads 1 value, but the rule gives it 2")
        self.assertEqual(
            self.refusal(swap, ["date", "text"]), "its input 2 is read as int, which text is not"
        )

    def test_a_tuple_is_several_outputs_and_none_is_null(self) -> None:
        bound = defined(swap).bind({}, ["date", "int8"], ["int8", "text", "date"])
        results = bound.apply(2, [["2024-02-29", None], ["1", "-5"]])
        self.assertEqual(results, [["2", "-4"], ["f", "t"], ["2024-02-29", None]])
        self.assertEqual(
            bound.outputs, [Output(False, None, False), Output(True, 1, False), Output(False, None, True)]
        )
        with self.assertRaisesRegex(TypeError, r"int \| None"):
            bound.apply(1, [[None], [None]])

    def test_without_annotations_values_are_text_or_none(self) -> None:
        two, three = (defined(bare).bind({}, ["text"] * count, ["text"] * 2) for count in (2, 3))
        self.assertEqual(two.apply(1, [[None], [""]]), [[None], [""]])
        with self.assertRaisesRegex(TypeError, "a tuple of 2"):
            three.apply(1, [["a"], ["b"], ["c"]])

    def test_an_unusable_signature_fails_as_it_is_defined(self) -> None:
        def takes_bytes(value: bytes) -> str:
            return value.hex()

        def takes_a_set(*, words: set[str]) -> str:
            return min(words)

        self.assertRaisesRegex(TypeError, "value cannot be", mask, takes_bytes)
        self.assertRaisesRegex(TypeError, "option cannot be", mask, takes_a_set)

    def test_results_are_printed_as_postgres_does(self) -> None:
        results = [1e21, -0.1, float("nan"), float("-inf"), Decimal("1E+3"), Decimal("12.50")]
        self.assertEqual(
            [*map(printed, results)], [f"1{'0' * 21}", "-0.1", "NaN", "-Infinity", "1000", "12.50"]
        )
        self.assertRaises(TypeError, printed, b"bytes")

    def test_the_key_works_under_the_label_of_the_outer_mask_and_nowhere_else(self) -> None:
        self.assertNotEqual(token("a"), nested("a"))
        self.assertRaises(RuntimeError, key.digest, "a")
