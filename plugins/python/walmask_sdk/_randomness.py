"""Makes `random`, `secrets` and `uuid` draw on the host.

A component is a snapshot of the interpreter, taken when it was built. Any seed or secret made before then
would be the same at every start, so none is made: each draw comes from the host, while a mask runs.
"""

import os
import random
from collections.abc import Callable
from typing import Any

MOST_PER_CALL = 1 << 20
# A call to the host costs far more than the bytes that it brings.
RESERVE = 1 << 14


class Entropy:
    def __init__(self, draw: Callable[[int], bytes]) -> None:
        self.draw = draw
        self.allowed = False
        self.reserve = b""
        self.used = 0

    def take(self, size: int) -> bytes:
        if not self.allowed:
            raise RuntimeError(
                "randomness is available only inside a mask that is declared `deterministic=False`; "
                "for stable fakes, use `key.dice(value)`"
            )
        if size < 0:
            raise ValueError("negative argument not allowed")
        if size > RESERVE:
            return b"".join(
                self.draw(min(size - done, MOST_PER_CALL)) for done in range(0, size, MOST_PER_CALL)
            )
        if self.used + size > len(self.reserve):
            self.reserve, self.used = self.draw(RESERVE), 0
        self.used += size
        return self.reserve[self.used - size : self.used]

    def begin_batch(self, *, allowed: bool) -> None:
        self.allowed = allowed
        # A seed that one mask gave to the shared generator must not decide what another draws.
        random.seed()


def install(draw: Callable[[int], bytes]) -> Entropy:
    """Call this before a plugin is imported, since `from random import …` keeps what it finds."""
    entropy = Entropy(draw)
    system = random.SystemRandom()
    seed_twister = random.Random.seed

    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:  # noqa: ANN401
        """A generator that is given no seed has no state: its two primitives are the system's."""
        if a is None:
            vars(self).update(random=system.random, getrandbits=system.getrandbits, gauss_next=None)
        else:
            vars(self).pop("random", None)
            vars(self).pop("getrandbits", None)
            seed_twister(self, a, version)

    random.Random.seed = seed  # type: ignore[method-assign]
    shared: random.Random = vars(random)["_inst"]
    vars(os).update(urandom=entropy.take)
    vars(random).update(
        _urandom=entropy.take,
        seed=shared.seed,
        random=lambda: shared.random(),
        getrandbits=lambda bits: shared.getrandbits(bits),
    )
    random.seed()
    return entropy
