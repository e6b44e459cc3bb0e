"""Steering library code that reads attributes instead of taking arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def overriding(owner: object, **attributes: Any) -> Iterator[None]:
    """Give ``owner`` these attribute values for the length of the block."""
    before = {name: getattr(owner, name) for name in attributes}
    try:
        for name, value in attributes.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)
