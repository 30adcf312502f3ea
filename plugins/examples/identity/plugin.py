"""One made-up person across several columns, so that the name, the address and the birthday agree.

{ columns = ["name", "email", "born"], with = "identity.person", args = ["id", "born"] }
"""

import random
import secrets
from datetime import date, timedelta

from walmask_sdk import key, mask

GIVEN = ["Alex", "Bao", "Carmen", "Dara", "Emeka", "Farah", "Goran", "Hana", "Ines", "Jonas", "Kiran", "Lena"]
FAMILY = ["Abara", "Berg", "Costa", "Dubois", "Eriksen", "Fujita", "Haddad", "Ivanova", "Moreno", "Novak"]


def name_and_email(dice: random.Random, domain: str) -> tuple[str, str]:
    given, family = dice.choice(GIVEN), dice.choice(FAMILY)
    return f"{given} {family}", f"{given}.{family}.{dice.getrandbits(32):08x}@{domain}".lower()


@mask(version="1")
def person(subject: str, born: str | None, *, domain: str = "example.com") -> tuple[str, str, date | None]:
    """A name, its email address and another birthday in the same year, stable for each subject"""
    dice = key.dice(subject)
    name, email = name_and_email(dice, domain)
    try:
        birthday = date.fromisoformat(born or "")
    except ValueError:
        # NULL, or a date that Python does not have, such as `infinity`.
        return name, email, None
    new_year = date(birthday.year, 1, 1)
    other_day = ((birthday - new_year).days + dice.randrange(1, 365)) % 365
    return name, email, new_year + timedelta(days=other_day)


@mask(version="1", deterministic=False)
def stranger(*, domain: str = "example.com") -> tuple[str, str]:
    """A name and its email address, drawn afresh, which not even the key can link to the original"""
    return name_and_email(secrets.SystemRandom(), domain)
