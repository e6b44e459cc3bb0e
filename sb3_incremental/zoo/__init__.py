"""Training, playing and tuning on top of the RL Zoo. Nothing heavy is imported until it is used."""

from typing import Any


def register_in_zoo() -> None:
    """Make an unmodified RL Zoo take our ``--algo`` names.

    Call it before importing the zoo's ``train`` or ``enjoy`` function.
    """
    from sb3_incremental.zoo.registration import register

    register()


def __getattr__(name: str) -> Any:
    if name == "tune":
        from sb3_incremental.tuning.study import tune

        return tune
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
