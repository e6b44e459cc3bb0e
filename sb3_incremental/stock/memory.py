"""What a stock model knows of the env that it was trained on. SB3's zip holds little of that by itself."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_incremental.growth.change import GrowthError
from sb3_incremental.growth.interface import Interface, read_interface
from sb3_incremental.growth.normalization import Normalization
from sb3_incremental.growth.samples import Samples, Summary, count_samples, imagined_samples, summarize
from sb3_incremental.replay import as_replay
from sb3_incremental.spaces import Observation, entries, from_entries, shape_of

#: The attribute of a model that holds our notes. They are plain JSON, so its zip loads without this package.
NOTES = "env_interface"


def remember_env[Model: BaseAlgorithm](model: Model) -> Model:
    """Note the names, the stacking and the feature means of a stock model's env, so that its zip will hold them.

    ``expand`` can then match the loaded model by name, without the old env. A grown model has such notes already.
    """
    write_notes(model, summary_of(model))
    return model


def write_notes(model: BaseAlgorithm, summary: Summary) -> None:
    if model.env is None:
        raise ValueError("This model has no env to remember. Load it with env=...")
    is_normalized = unwrap_vec_normalize(model.env) is not None
    setattr(model, NOTES, read_interface(model.env).to_json() | {"is_normalized": is_normalized, "summary": summary})


def _notes(model: BaseAlgorithm) -> dict[str, Any]:
    return getattr(model, NOTES, {})


def interface_of(model: BaseAlgorithm) -> Interface:
    """That of the model's env, unless there is none or only the notes have names."""
    noted = Interface.from_json(_notes(model), model.observation_space, model.action_space)
    if model.env is None:
        return noted
    current = read_interface(model.env)
    return noted if _has_names(noted) and not _has_names(current) else current


def _has_names(interface: Interface) -> bool:
    return bool(interface.action_names or interface.feature_names)


def normalization_of(model: BaseAlgorithm) -> Normalization | None:
    normalization = Normalization.read(model.env)
    # An on-policy algorithm keeps raw observations only under VecNormalize.
    kept_raw_observations = not isinstance(model, OffPolicyAlgorithm) and model._last_original_obs is not None
    if normalization is None and (kept_raw_observations or _notes(model).get("is_normalized")):
        raise GrowthError(
            "This model was trained under VecNormalize, and SB3's zip does not hold the statistics. "
            "Load it with env=VecNormalize.load(path, old_env)."
        )
    return normalization


def count_transitions(model: BaseAlgorithm) -> int:
    buffer = getattr(model, "replay_buffer", None)
    return 0 if buffer is None else as_replay(buffer).n_transitions


def samples_of(model: BaseAlgorithm) -> Samples:
    """Typical observations, from the best source that the model has."""
    stored = _stored_samples(model)
    if stored is not None:
        return stored
    return imagined_samples(model.observation_space, Normalization.read(model.env), summary_of(model), model._last_obs)


def summary_of(model: BaseAlgorithm) -> Summary:
    stored = _stored_samples(model)
    if stored is None:
        return _notes(model).get("summary", {})
    return summarize(model.observation_space, stored.observations)


def _stored_samples(model: Any) -> Samples | None:
    count = count_samples(model.observation_space)
    if count_transitions(model):
        raw = as_replay(model.replay_buffer).some_observations(count)
        normalization = Normalization.read(model.env)
        return Samples(normalization.normalize(raw) if normalization else raw, "replay")
    if isinstance(model, OffPolicyAlgorithm) or not model.rollout_buffer.full:
        return None
    return Samples(_spaced_out(model.rollout_buffer.observations, model.observation_space, count), "the last rollout")


def _spaced_out(observations: Observation, observation_space: spaces.Space, count: int) -> Observation:
    parts = {}
    for key, space in entries(observation_space).items():
        rows = entries(observations)[key].reshape(-1, *shape_of(space))
        parts[key] = rows[:: max(len(rows) // count, 1)]
    return from_entries(parts)
