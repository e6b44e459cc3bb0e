"""Refusing a number that is out of range, by its name."""

import math
from numbers import Integral, Real


def check_counts(**counts: object) -> None:
    check_whole(1, **counts)


def check_whole(least: int, /, **counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < least:
            raise ValueError(f"{name} must be a whole number of at least {least}, not {count!r}.")


def check_positive(**values: object) -> None:
    for name, value in values.items():
        if not (isinstance(value, Real) and float(value) > 0):
            raise ValueError(f"{name} must be above 0, not {value!r}.")


def check_between(low: float, high: float, /, **values: object) -> None:
    """Both ends are allowed."""
    for name, value in values.items():
        if not (isinstance(value, Real) and low <= float(value) <= high):
            wanted = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
            raise ValueError(f"{name} must be a number {wanted}, not {value!r}.")


def check_flags(**flags: object) -> None:
    for name, flag in flags.items():
        if flag not in (True, False):
            raise ValueError(f"{name} must be True or False, not {flag!r}.")
