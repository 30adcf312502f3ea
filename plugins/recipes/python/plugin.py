"""Masks made of Faker, phonenumbers and python-stdnum. See docs/plugin-libraries.md."""

from datetime import date

import phonenumbers
from faker import Faker
from stdnum import iban
from walmask_sdk import key, mask

FAKE = Faker("de_DE")


@mask
def name(value: str) -> str:
    """A German name, the same for equal inputs"""
    FAKE.random = key.dice(value)
    return FAKE.name()


@mask
def birthday(value: str) -> date:
    """A day between two fixed dates"""
    FAKE.random = key.dice(value)
    return FAKE.date_between(date(1950, 1, 1), date(2005, 12, 31))


@mask
def phone(value: str, *, region: str = "US") -> str | None:
    """The example number of the same country, or NULL for what is no number"""
    try:
        number = phonenumbers.parse(value, region)
    except phonenumbers.NumberParseException:
        return None
    country = phonenumbers.region_code_for_number(number)
    example = phonenumbers.example_number(country) if country else None
    return phonenumbers.format_number(example, phonenumbers.PhoneNumberFormat.E164) if example else None


@mask
def bank_country(value: str) -> str:
    """The country of a valid IBAN"""
    return iban.compact(value)[:2] if iban.is_valid(value) else "invalid"
