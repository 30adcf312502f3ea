"""A plugin for `componentize-py` with its default flags. A value names what its mask tries."""

import os
import random
import socket
import sys
import time
from collections.abc import Callable
from itertools import accumulate, pairwise
from pathlib import Path

from wit_world.exports import masks as wit
from wit_world.imports.types import Column

ATTEMPTS: dict[str, Callable[[], object]] = {
    "read": lambda: Path("config.toml").read_text(),
    "write": lambda: Path("made-by-plugin").write_text(""),
    "socket": socket.socket,
    "variables": lambda: len(os.environ),
    "clock": lambda: (time.sleep(3600), time.time())[1],  # type: ignore[func-returns-value]
    "seeded": lambda: random.getrandbits(64),
    "urandom": lambda: os.urandom(8).hex(),
    "exit": lambda: os._exit(0),
}
NAMES = ["stable", "fresh"]


def attempt(value: str) -> bytes:
    print("out", value, flush=True)
    print("err", value, file=sys.stderr, flush=True)
    try:
        return str(ATTEMPTS.get(value, str)()).encode()
    except OSError as error:
        return type(error).__name__.encode()


class Masks:
    def list_masks(self) -> list[wit.MaskInfo]:
        return [wit.MaskInfo(name, "", 1) for name in NAMES]

    def bind(self, mask: str, *_: object) -> wit.Binding:
        return wit.Binding(0, wit.Declarations("1", [wit.Output(True, None, False)], mask == "stable", False))

    def apply(self, handle: int, rows: int, inputs: list[Column]) -> list[Column]:
        data, ends = inputs[0].data, inputs[0].ends
        results = [attempt(data[start:end].decode()) for start, end in pairwise([0, *ends])]
        return [Column(b"".join(results), list(accumulate(map(len, results))), bytes(rows))]
