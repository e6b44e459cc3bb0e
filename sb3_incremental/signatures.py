"""Reading what a class or a function takes."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable
from typing import Any

from sb3_incremental.names import unknown


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations may name classes that only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def parameters_of(creator: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The named parameters of a function or a class. A constructor's ``**kwargs`` are followed to its parents."""
    if not inspect.isclass(creator):
        return _named_parameters(creator)
    parameters: dict[str, inspect.Parameter] = {}
    for base in creator.__mro__:
        if "__init__" in vars(base):
            parameters = _named_parameters(vars(base)["__init__"]) | parameters
            if not _takes_any_keyword(vars(base)["__init__"]):
                break
    parameters.pop("self", None)
    return parameters


def check_keywords(kind: str, given: Iterable[str], creator: Callable[..., Any]) -> None:
    """Refuse a keyword that ``creator`` does not take."""
    # A foreign class may use up its **kwargs itself. Ours only hand them to their parents.
    is_ours = inspect.isclass(creator) and creator.__module__.startswith("sb3_incremental")
    if is_ours or not _takes_any_keyword(creator):
        check_names(kind, given, parameters_of(creator))


def takes(creator: Callable[..., Any], name: str) -> bool:
    return name in parameters_of(creator) or _takes_any_keyword(creator)


def check_names(kind: str, given: Iterable[str], known: Iterable[str]) -> None:
    known = set(known)
    for name in given:
        if name not in known:
            raise unknown(kind, name, known)


def _named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = signature_of(function).parameters
    return {name: one for name, one in parameters.items() if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)}


def _takes_any_keyword(function: Callable[..., Any]) -> bool:
    return any(one.kind is one.VAR_KEYWORD for one in signature_of(function).parameters.values())
