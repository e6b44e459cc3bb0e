"""Errors for misspelt names."""

from collections.abc import Iterable
from difflib import get_close_matches

MOST_LISTED = 20


def unknown(kind: str, name: object, known: Iterable[str]) -> ValueError:
    """A one-line error that names the mistake and suggests the nearest known name."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    if nearest:
        return ValueError(f"Unknown {kind} {name!r}. Did you mean {by_lower_case[nearest[0]]!r}?")
    listed = sorted(by_lower_case.values())
    if len(listed) > MOST_LISTED:
        listed = [*listed[:MOST_LISTED], "..."]
    return ValueError(f"Unknown {kind} {name!r}. Choose from: {', '.join(listed)}.")
