"""The types that PostgreSQL gives to numbers which a driver writes into a statement."""

from decimal import Decimal

INT8, INT4, NUMERIC = 20, 23, 1700


def number_type(value: object) -> int | None:
    """`None` for what is no bare number."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    if isinstance(value, float) or (isinstance(value, Decimal) and value.as_tuple().exponent != 0):
        return NUMERIC
    return INT4 if -(2**31) <= value < 2**31 else INT8 if -(2**63) <= value < 2**63 else NUMERIC
