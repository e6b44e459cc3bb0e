"""``export_policy``: trace, check, and only then write."""

import os
import warnings
from pathlib import Path

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.export.checking import check_agrees
from sb3_incremental.export.formats import format_of, trace
from sb3_incremental.export.samples import sample_inputs
from sb3_incremental.export.signature import MaskKind, Signature, metadata_of, signature_of
from sb3_incremental.export.standalone import StandalonePolicy
from sb3_incremental.files import replacing

ONLY_OUR_AGENTS = (
    "Export is for this package's agents, and for SB3's DQN and QR-DQN once load_agent(path, env) has read them. "
    "For other algorithms, follow SB3's guide 'Exporting models'."
)


def export_policy(model: IncrementalAgent, path: str | os.PathLike[str], *, masks: MaskKind | None = None) -> Signature:
    """Write the greedy policy as one file, which takes a batch of raw observations and gives the env's actions.

    Normalisation, locked actions and the names are inside it. It is written only if it agrees with ``predict``.

    :param path: It ends in ``.onnx``, or in ``.pt2`` for a ``torch.export`` program.
    :param masks: Whether the file also takes action masks. By default it does if the env had ``action_masks()``.
        ``"joint"`` is for MultiDiscrete masks that have an entry for each combination.
    :return: The file's inputs and output, to print.
    """
    file_format = format_of(Path(path))
    _check_exportable(model)
    signature = signature_of(model, model.expectations.uses_masks if masks is None else masks)
    inputs = sample_inputs(model, signature)
    program = trace(StandalonePolicy(model, signature), signature, [array[:2] for array in inputs])
    content = file_format.encode(program, signature, metadata_of(model, signature))
    check_agrees(model, signature, file_format.runner(content, signature), inputs)
    with replacing(path) as draft:
        draft.write_bytes(content)
    return signature


def _check_exportable(model: IncrementalAgent) -> None:
    if not isinstance(model, IncrementalAgent):
        raise ValueError(f"Cannot export a {type(model).__name__}. {ONLY_OUR_AGENTS}")
    if model.num_timesteps and not model.expectations.knows_normalization:
        raise ValueError(
            "A zip that SB3 saved does not say whether its observations were normalised. "
            "Load it with its env, as in sb3_incremental.agents.load_agent(path, env), and export that."
        )
    if not model.interface.layouts:
        warnings.warn(
            "This model's file is too old to say whether the env had masks, channels-last images or its own clip_obs, "
            "so the export assumes none of them. If it had, load the model with its env first.",
            stacklevel=3,
        )
