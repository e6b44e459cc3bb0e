"""How weights that a growth adds start out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch as th

# "safe" keeps the growth guarantees. The others reproduce the DAE paper's text and its authors' code.
NEW_WEIGHTS = ("safe", "paper", "authors")
PAPER_OUTPUT_STD = 0.01


@dataclass(frozen=True)
class NewRows:
    """How the output rows of new actions start.

    :param source: Which of the kept actions to copy. None takes the mean of them all.
    :param bias_shift: Added to the bias; a tensor has one value for each output of an action.
    :param copies: As in :class:`Growth`. These are exact, whatever the other fields say.
    :param blank_biases: A bias for each action. New rows then have no weights, and owe nothing to the old ones.
    """

    source: int | None = None
    bias_shift: float | th.Tensor = 0.0
    copies: Mapping[int, int] = field(default_factory=dict)
    blank_biases: th.Tensor | None = None
