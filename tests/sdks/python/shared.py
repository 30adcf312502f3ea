"""The masks of ../cases.toml."""

import secrets

from walmask_sdk import key, mask


@mask
def digest(value: str, *, bytes: int = 32) -> str:
    return key.digest(value)[:bytes].hex()


@mask
def permute(value: int) -> int:
    return key.permute(abs(value), 2**64 - 1, 7) // 2


@mask(deterministic=False)
def random() -> str:
    return secrets.token_hex(16)


@mask
def echo(a: str | None, b: str | None, c: str | None) -> tuple[str | None, str | None, str | None]:
    return a, b, c


@mask
def cap(salary: int, bonus: int | None, *, limit: int) -> tuple[int, int | None]:
    return min(salary, limit), None if bonus is None else min(bonus, limit)


@mask
def halve(number: float, flag: bool) -> tuple[float, bool]:
    return number / 2, not flag


@mask
def join(*values: str | None) -> str:
    return "|".join("NULL" if value is None else value for value in values)


@mask
def lookup(value: str, *, table: dict[str, str]) -> str:
    print("looking up", value)
    return table[value]
