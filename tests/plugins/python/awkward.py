"""Masks that try the edges of the Python SDK. The suite builds them into the plugin of the guide."""

import contextlib
import importlib
import logging
import os
import random
import secrets
import socket
import ssl
import sys
import time
import uuid
import warnings
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from random import randrange

from walmask_sdk import key, mask

MADE_AT_BUILD_TIME = random.Random()
SOURCES: dict[str, Callable[[], object]] = {
    "random": random.random,
    "imported": lambda: randrange(1 << 64),
    "early": lambda: MADE_AT_BUILD_TIME.getrandbits(64),
    "late": lambda: random.Random().random(),
    "secrets": secrets.token_hex,
    "urandom": lambda: os.urandom(8).hex(),
    "large": lambda: os.urandom(3 << 19)[-8:].hex(),
    "uuid": uuid.uuid4,
}
random.seed(1)


@mask(deterministic=False)
def fresh(source: str) -> str:
    return str(SOURCES[source]())


def import_late() -> None:
    """A module of the plugin's own folder, which is not bundled."""
    importlib.import_module("test_plugin")


def swallow() -> None:
    with contextlib.suppress(ImportError):
        import_late()


def spin() -> None:
    while True:
        pass


def hoard() -> None:
    kept = []
    while True:
        kept.append(bytearray(32 << 20))


def recurse() -> None:
    recurse()


MISDEEDS: dict[str, Callable[[], object]] = {
    **SOURCES,
    "file": lambda: Path("plugin.py").read_text(),
    "socket": socket.socket,
    "tls": ssl.create_default_context,
    "swallow": swallow,
    "import": import_late,
    "exit": sys.exit,
    "spin": spin,
    "hoard": hoard,
    "recurse": recurse,
}


@mask
def attempt(value: str) -> str:
    """Prints its input, and does what the first word names."""
    print("saw", value)
    print("and on stderr", value, file=sys.stderr)
    if misdeed := MISDEEDS.get(value.partition(" ")[0]):
        misdeed()
    if value == "now":
        logging.warning("logged canary")
        return f"{datetime.now()} {time.time()}"
    if value.startswith("raise"):
        raise ValueError(f"cannot mask {value}")
    return f"{len(value)} characters, {len(os.environ)} variables"


@mask
def ordinary(value: str) -> str:
    """Calls that libraries make."""
    import wave

    warnings.warn("warned", stacklevel=1)
    return f"{value.encode('cp1252').hex()} {wave.__name__}"


@mask
def typed(number: int, price: Decimal | None, flag: bool) -> tuple[int, Decimal | None, bool]:
    return key.permute(number % 1000, 1000), price and price * 2, not flag


@mask
def parsed(text: str) -> date:
    return datetime.strptime(text, "%d %B %Y").date()
