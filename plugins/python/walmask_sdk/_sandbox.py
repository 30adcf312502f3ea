"""Gives plain errors for what the sandbox lacks. This is a courtesy: without it, the same calls trap."""

import contextlib
import importlib
import importlib.machinery
import io
import os
import sys
import time
from collections.abc import Callable
from typing import NoReturn

# The standard library imports these on first use, which would be too late.
IMPORTED_LATE = (
    "_strptime",
    "copyreg",
    "encodings.idna",
    "encodings.unicode_escape",
    "unicodedata",
    "warnings",
)
CLOCKS = ("time", "monotonic", "perf_counter", "process_time")
FILES = "a mask has no files; read them at the top of its module, which runs when the plugin is built"
WITHHELD = {
    "open": FILES,
    "os.listdir": FILES,
    "os.scandir": FILES,
    "socket.__new__": "a mask has no network",
    "socket.getaddrinfo": "a mask has no network",
}

sealed = False


class Console(io.TextIOBase):
    def __init__(self, show: Callable[[str], None]) -> None:
        self.show = show

    def write(self, text: str) -> int:
        self.show(text.encode(errors="backslashreplace").decode())
        return len(text)


class NoMoreImports:
    @staticmethod
    def find_spec(name: str, *_: object) -> NoReturn:
        raise ModuleNotFoundError(
            f"import {name} at the top of the plugin, so that it is built in", name=name
        )


def until_sealed(function: Callable[..., object], reason: str) -> Callable[..., object]:
    def guarded(*arguments: object, **keywords: object) -> object:
        if sealed:
            raise PermissionError(reason)
        return function(*arguments, **keywords)

    return guarded


def prepare() -> None:
    """Runs at build time, before the plugin is imported."""
    for module in IMPORTED_LATE:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    for name in (*CLOCKS, *(f"{clock}_ns" for clock in CLOCKS), "sleep"):
        if hasattr(time, name):
            setattr(time, name, until_sealed(getattr(time, name), "a mask has no clock"))


def seal(show: Callable[[str], None]) -> None:
    """Runs at the first call from walmask."""
    global sealed
    if sealed:
        return
    sealed = True

    def audit(event: str, _: object) -> None:
        if event in WITHHELD:
            raise PermissionError(WITHHELD[event])

    sys.stdout = sys.stderr = Console(show)
    sys.meta_path[:] = [
        importlib.machinery.BuiltinImporter,
        importlib.machinery.FrozenImporter,
        NoMoreImports,
    ]
    sys.addaudithook(audit)
    for name in ("stat", "lstat"):
        setattr(os, name, until_sealed(getattr(os, name), FILES))
