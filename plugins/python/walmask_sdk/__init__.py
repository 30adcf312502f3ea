"""Write walmask masks in Python.

    from walmask_sdk import mask

    @mask(version="1")
    def shorten(value: str, *, keep: int = 1) -> str:
        "Keeps the first letters"
        return value[:keep]

Outside the sandbox a mask stays an ordinary function, so any test framework can call it.
"""

from . import key
from ._mask import mask

__all__ = ["key", "mask"]
