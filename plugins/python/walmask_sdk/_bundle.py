"""Keeps the standard library and `packages/` in the component, for libraries that load their parts late."""

import builtins
import contextlib
import importlib.machinery
import importlib.util
import io
import os
import pkgutil
import sys
import zlib
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import IO, Any

UNUSED_FOLDERS = {"__pycache__", "site-packages", "test", "idlelib", "ensurepip", "pydoc_data", "turtledemo"}

FILES: dict[str, bytes] = {}
"""Compressed, by their paths at build time."""
FOLDERS: set[str] = set()
TOP_LEVEL: set[str] = set()
"""Every module that could be imported at build time, whether it is bundled or not."""

open_file = io.open


def collect(packages: Path) -> None:
    """Runs at build time."""
    for root, skipped in ((Path(pkgutil.__file__).parent, UNUSED_FOLDERS), (packages, {"__pycache__"})):
        for folder, folders, names in os.walk(root):
            folders[:] = [name for name in folders if name not in skipped]
            FOLDERS.add(folder)
            for path in (Path(folder, name) for name in names):
                FILES[str(path)] = zlib.compress(path.read_bytes(), 1)
    TOP_LEVEL.update(module.name for module in pkgutil.iter_modules())


def open_bundled(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> IO[Any]:  # noqa: ANN401
    path = os.path.normpath(file) if isinstance(file, str | os.PathLike) else None
    if path not in FILES or mode not in ("r", "rt", "rb"):
        return open_file(file, mode, *arguments, **keywords)
    data = io.BytesIO(zlib.decompress(FILES[path]))
    given = dict(zip(("buffering", "encoding", "errors", "newline"), arguments, strict=False)) | keywords
    text = (given.get("encoding") or "utf-8", given.get("errors"), given.get("newline"))
    return data if mode == "rb" else io.TextIOWrapper(data, *text)


class Loader(importlib.machinery.SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        with open_bundled(path, "rb") as file:
            return bytes(file.read())

    def path_stats(self, path: str) -> dict[str, Any]:
        """Fails, so that no compiled file is looked for."""
        raise OSError


class Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, _: object = None) -> ModuleSpec | None:
        stems = [f"{folder}/{name.rpartition('.')[2]}" for folder in path or sys.path]
        for file in (stem + ending for stem in stems for ending in ("/__init__.py", ".py")):
            if file in FILES:
                return importlib.util.spec_from_file_location(name, file, loader=Loader(name, file))
        if portions := [stem for stem in stems if stem in FOLDERS]:
            namespace = ModuleSpec(name, None, is_package=True)
            namespace.submodule_search_locations = portions
            return namespace
        if FOLDERS.issuperset(path) if path else name not in TOP_LEVEL:
            return None
        # The host sees this, so `plugin test` reports the import even if its error is swallowed.
        with contextlib.suppress(OSError):
            Path("/", name.replace(".", "/") + ".py").stat()
        raise ModuleNotFoundError(
            f"import {name} at the top of the plugin, so that it is built in", name=name
        )


def serve_files() -> None:
    """Call this before a plugin is imported, since `from io import open` keeps what it finds."""
    for module in (builtins, io):
        vars(module).update(open=open_bundled)


def serve_imports() -> None:
    sys.meta_path[:] = [Finder if it is importlib.machinery.PathFinder else it for it in sys.meta_path]
