"""What walmask computes with the masking key, which never enters the sandbox.

Results depend on the key and on the mask's label. In a unit test the key is that of `walmask plugin test`.
"""

import hmac
import random
import struct
from contextvars import ContextVar
from typing import Protocol

TEST_KEY = b"the-public-key-of-walmask-plugin-test"

# UTF-8 has neither byte, so no two lists of values give one message.
_SEPARATOR = b"\xff"
_NULL = b"\xfe"


class _Keys(Protocol):
    def digest(self, messages: bytes, ends: list[int]) -> bytes: ...
    def permute(self, members: bytes) -> bytes: ...


class _TestKeys:
    def digest(self, messages: bytes, ends: list[int]) -> bytes:
        if (label := _test_label.get()) is None:
            raise RuntimeError("the key is available only while a mask runs")
        return hmac.digest(hmac.digest(TEST_KEY, label.encode(), "sha256"), messages, "sha256")

    def permute(self, members: bytes) -> bytes:
        raise NotImplementedError("`key.permute` needs walmask itself: test this mask in cases.toml")


_test_label: ContextVar[str | None] = ContextVar("label", default=None)
_keys: _Keys = _TestKeys()


def digest(message: str | bytes) -> bytes:
    """32 bytes that nobody can compute without the key: HMAC-SHA256(HMAC-SHA256(key, label), message)."""
    data = message.encode() if isinstance(message, str) else message
    return _keys.digest(data, [len(data)])


def dice(*values: object) -> random.Random:
    """A generator that is seeded with the keyed digest of the values, for making up stable fakes."""
    message = b"".join(_SEPARATOR + (_NULL if value is None else str(value).encode()) for value in values)
    return random.Random(int.from_bytes(digest(message), "little"))


def permute(value: int, size: int, tweak: int = 0) -> int:
    """Maps a number below `size` to another, one to one. Each size and tweak has its own permutation."""
    if not 0 <= value < size < 2**128:
        raise ValueError("`key.permute` needs 0 <= value < size < 2**128")
    member = value.to_bytes(16, "little") + size.to_bytes(16, "little") + struct.pack("<Q", tweak)
    return int.from_bytes(_keys.permute(member), "little")
