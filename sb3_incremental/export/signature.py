"""What an exported file takes and gives, in the env's own terms."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.growth.interface import Layout
from sb3_incremental.masks import Masks
from sb3_incremental.spaces import MASK_KEY, WHOLE, count_actions, entries, env_actions, shape_of

METADATA_FORMAT = 1

#: Whether a file takes masks. A joint one has an entry for each combination of a MultiDiscrete's components.
MaskKind = bool | Literal["joint"]


@dataclass(frozen=True)
class Input:
    """One observation entry, or the mask. ``shape`` leaves out the batch axis.

    :param transposed: Whether the model has this image with its channels first, and the env with them last.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    transposed: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.dtype}[{', '.join(['batch', *map(str, self.shape)])}]"


@dataclass(frozen=True)
class Signature:
    """The inputs and the output.

    :param mask: What ``action_masks()`` returns. A mask inside the observation is one of ``observations``.
    :param mask_places: For each output of the network, the places in that mask which must all be set.
    """

    observations: dict[str, Input]
    action: Input
    mask: Input | None = None
    mask_places: np.ndarray | None = None

    @property
    def inputs(self) -> list[Input]:
        inputs = list(self.observations.values())
        if self.mask is not None:
            inputs.append(self.mask)
        return inputs

    def __str__(self) -> str:
        return f"{', '.join(map(str, self.inputs))} -> {self.action}"


def signature_of(model: IncrementalAgent, masks: MaskKind) -> Signature:
    if masks not in (True, False, "joint"):
        raise ValueError(f'masks must be True, False or "joint", not {masks!r}.')
    observations = {key: _observation_input(model, key) for key in entries(model.observation_space)}
    taken = {one.name for one in observations.values()}
    space = model.action_space
    action = Input(_free_name("action", taken), shape_of(space), np.dtype(np.int64))
    if not masks:
        return Signature(observations, action)
    unlocked = model.learner.view.actions
    width = count_actions(space)
    places: np.ndarray | None = unlocked[:, None]
    # Where the two kinds of mask have the same width, predict() reads it by component.
    if isinstance(space, spaces.MultiDiscrete) and (masks != "joint" or space.nvec.sum() == width):
        width = int(space.nvec.sum())
        places = Masks(spaces.Dict({MASK_KEY: spaces.MultiBinary(width)}), space, unlocked).places
    mask = Input(_free_name(MASK_KEY, taken), (width,), np.dtype(bool))
    return Signature(observations, action, mask, places)


def _observation_input(model: IncrementalAgent, key: str) -> Input:
    space = entries(model.observation_space)[key]
    shape = shape_of(space)
    transposed = model.interface.layouts.get(key, Layout()).transposed
    if transposed:
        shape = (*shape[1:], shape[0])
    normalization = model.normalization
    was_image = normalization is not None and key in normalization.images
    dtype = np.dtype(np.uint8 if was_image else space.dtype)
    return Input("observation" if key == WHOLE else key, shape, dtype, transposed)


def _free_name(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name


def metadata_of(model: IncrementalAgent, signature: Signature) -> dict[str, Any]:
    """What the file's reader needs to know, as JSON values."""
    interface = model.interface
    space = model.action_space
    name_of = {key: one.name for key, one in signature.observations.items()}
    locked = np.flatnonzero(model.learner.view.rows < 0)
    stack_axes = {}
    if (interface.frame_stack or 1) > 1:
        stack_axes = {name_of[key]: layout.stack_axis for key, layout in interface.layouts.items()}
    return {
        "format": METADATA_FORMAT,
        "inputs": [{"name": one.name, "shape": list(one.shape), "dtype": str(one.dtype)} for one in signature.inputs],
        "feature_names": {name_of[key]: list(names) for key, names in interface.feature_names.items()},
        "frame_stack": interface.frame_stack,
        "stack_axes": stack_axes,
        "action_names": None if interface.action_names is None else list(interface.action_names),
        "action_start": env_actions(space, np.array(0)).tolist(),
        "locked_actions": env_actions(space, locked).tolist(),
    }
