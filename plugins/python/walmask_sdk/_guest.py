"""Serves a plugin's masks through the WIT world. Only a component imports this."""

import json
import sys
from itertools import accumulate, pairwise

from componentize_py_types import Err
from wit_world.exports import masks as wit
from wit_world.imports import console, keys
from wit_world.imports.types import Column, ColumnType

from . import _bundle, _randomness, _sandbox, key
from ._mask import DEFINITIONS, Bound, Texts
from ._values import Refusal

MOST_FRAMES = 20

ENTROPY = _randomness.install(keys.random)
BOUND: list[Bound] = []
"""A handle is an index here."""


def load(module: str) -> None:
    """Runs at build time."""
    _sandbox.prepare(module)
    try:
        _sandbox.import_plugin(module)
    except ModuleNotFoundError as error:
        error.add_note(remedy_for(error))
        raise
    names = [definition.name.lower() for definition in DEFINITIONS]
    if not names:
        raise RuntimeError(f"{module}.py has no masks: decorate a function with @mask")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise RuntimeError(f"two masks are named `{twice}`")
    key._keys = keys


def remedy_for(error: ModuleNotFoundError) -> str:
    if (error.name or "").partition(".")[0] in sys.stdlib_module_names:
        return f"Python for WebAssembly has no `{error.name}`: do without the module that imports it"
    return "install its package with `pip install --target packages NAME`; it must be pure Python"


class Masks:
    def list_masks(self) -> list[wit.MaskInfo]:
        return [wit.MaskInfo(it.name, it.summary, len(it.outputs)) for it in DEFINITIONS]

    def bind(
        self, mask: str, options: str, inputs: list[ColumnType], outputs: list[ColumnType]
    ) -> wit.Binding:
        _sandbox.seal(console.print)
        definition = next(it for it in DEFINITIONS if it.name == mask)
        try:
            bound = definition.bind(
                json.loads(options), [it.name for it in inputs], [it.name for it in outputs]
            )
        except Refusal as refusal:
            raise Err(str(refusal)) from None
        BOUND.append(bound)
        declared = definition.declared
        promised = [wit.Output(output.text, output.longest, output.nullable) for output in bound.outputs]
        declarations = wit.Declarations(
            declared.version, promised, declared.deterministic, declared.collision_free
        )
        return wit.Binding(len(BOUND) - 1, declarations)

    def apply(self, handle: int, rows: int, inputs: list[Column]) -> list[Column]:
        bound = BOUND[handle]
        ENTROPY.begin_batch(allowed=not bound.deterministic)
        try:
            return [pack(texts) for texts in bound.apply(rows, [unpack(column) for column in inputs])]
        except BaseException as error:
            raise Err(describe(error)) from None


def unpack(column: Column) -> Texts:
    data, spans = column.data, pairwise([0, *column.ends])
    if data.isascii():
        text = data.decode()
        texts: Texts = [text[start:end] for start, end in spans]
    else:
        texts = [data[start:end].decode() for start, end in spans]
    if column.nulls.count(0) == len(texts):
        return texts
    return [None if null else text for text, null in zip(texts, column.nulls, strict=True)]


def pack(texts: Texts) -> Column:
    nulls = bytes([text is None for text in texts]) if None in texts else bytes(len(texts))
    encoded = [text.encode() if text else b"" for text in texts]
    return Column(b"".join(encoded), list(accumulate(map(len, encoded))), nulls)


def describe(error: BaseException) -> str:
    """A traceback of the plugin's own frames. The `traceback` module would look for their files."""
    lines, step = [], error.__traceback__
    while step:
        code = step.tb_frame.f_code
        if "/walmask_sdk/" not in code.co_filename:
            # The build mounts each folder under a name of its own.
            lines.append(f"{code.co_filename.split('/', 2)[-1]}:{step.tb_lineno} in {code.co_name}")
        step = step.tb_next
    lines = [*lines[-MOST_FRAMES:], f"{type(error).__name__}: {error}"]
    if isinstance(error, ModuleNotFoundError) and error.name not in _bundle.TOP_LEVEL:
        lines.append(remedy_for(error))
    text = "\n".join(lines)
    return text.encode(errors="backslashreplace").decode()
