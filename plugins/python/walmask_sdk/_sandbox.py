"""Carries the interpreter from the build, where it has files, into the sandbox, where it has none."""

import importlib.util
import io
import linecache
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from . import _bundle
from ._mask import DEFINITIONS


class Console(io.TextIOBase):
    """Is `sys.stdout` from the start, since a logging handler keeps the stream that it finds."""

    def __init__(self, show: Callable[[str], object]) -> None:
        self.show = show

    def write(self, text: str) -> int:
        self.show(text.encode(errors="backslashreplace").decode())
        return len(text)


class NoTls(ModuleType):
    """Python for WebAssembly has no `ssl`, which libraries import for calls that a mask never makes."""

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*_: object, **__: object) -> None:
            raise PermissionError(
                f"a mask has no network, so it cannot use ssl.{name}: pass data as an option"
            )

        # An exception's class can be named in an annotation, a base list or an `except`.
        return type(name, (OSError,), {"__init__": refuse})


CONSOLE = Console(sys.stderr.write)


def prepare(module: str) -> None:
    """Runs at build time, before the plugin's module is imported."""
    spec = importlib.util.find_spec(module)
    if not spec or not spec.origin:
        raise RuntimeError(f"there is no {module}.py")
    folder = Path(spec.origin).parent
    sys.path.insert(sys.path.index(str(folder)) + 1, str(folder / "packages"))
    _bundle.collect(folder / "packages")
    _bundle.serve_files()
    sys.stdout = sys.stderr = CONSOLE


def lacks_ssl(error: BaseException | None) -> bool:
    """A library may raise an error of its own in place of the import's."""
    while error:
        if isinstance(error, ModuleNotFoundError) and error.name in ("ssl", "_ssl"):
            return True
        error = error.__context__
    return False


def import_plugin(module: str) -> None:
    """Fakes `ssl` only if the plugin fails without it, since a library that finds it expects it to work."""
    before = set(sys.modules)
    try:
        importlib.import_module(module)
        return
    except Exception as error:
        if not lacks_ssl(error):
            raise
    # A package that is imported again would lack the attributes for the modules that it had loaded.
    for name in sorted(sys.modules.keys() - before):
        if "." in name and name.rpartition(".")[0] not in sys.modules:
            del sys.modules[name]
    sys.modules["ssl"] = NoTls("ssl")
    earlier = DEFINITIONS.copy()
    DEFINITIONS.clear()
    importlib.import_module(module)
    # The modules that were imported whole have not run again.
    again = {it.name for it in DEFINITIONS}
    DEFINITIONS[:0] = [it for it in earlier if it.name not in again]


def seal(show: Callable[[str], None]) -> None:
    """Runs when walmask sets up a mask."""
    CONSOLE.show = show
    _bundle.serve_imports()
    # A warning would look for its line of source, and be reported for a denied file.
    vars(linecache).update(updatecache=lambda *_: [], checkcache=lambda *_: None)
