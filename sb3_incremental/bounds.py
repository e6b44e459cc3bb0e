"""Refusing a number that is out of range, by its name."""

from numbers import Integral


def check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {count!r}.")


def check_positive(**values: float) -> None:
    for name, value in values.items():
        if not value > 0:
            raise ValueError(f"{name} must be above 0, not {value!r}.")
