"""Custom features extractors: each keeps old values exactly, or is refused."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from toys import Noise, assert_same_weights, box, image, samples, small, weights

from sb3_incremental import GrowthError, IncrementalDQN, expand


class Dense(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)
        self.layer = nn.Linear(space.shape[0], 8)

    def forward(self, observations):
        return self.layer(observations)

    def input_layers(self):
        return self.layer


class Undeclared(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)
        self.layer = nn.Linear(space.shape[0], 8)

    def forward(self, observations):
        return self.layer(observations)


class Flipping(Dense):
    def forward(self, observations):
        return self.layer(observations.flip(1))


class UnitLength(Dense):
    def forward(self, observations):
        return self.layer(nn.functional.normalize(observations, dim=1))


class SlightlyLeaking(Dense):
    def forward(self, observations):
        return self.layer(observations) + 1e-5 * observations.sum(dim=1, keepdim=True)


class Scaled(Dense):
    """It has a buffer and a batch norm with an entry for each feature."""

    def __init__(self, space):
        super().__init__(space)
        self.register_buffer("high", th.as_tensor(space.high))
        self.norm = nn.BatchNorm1d(space.shape[0])

    def forward(self, observations):
        return self.layer(self.norm(observations / self.high))


class Recurrent(BaseFeaturesExtractor):
    """For observations of shape (time, features)."""

    def __init__(self, space):
        super().__init__(space, 8)
        self.gru = nn.GRU(space.shape[1], 4, num_layers=2, batch_first=True, bidirectional=True)

    def forward(self, observations):
        return self.gru(observations)[0][:, -1]

    def input_layers(self):
        return self.gru


class Convolving(BaseFeaturesExtractor):
    """For observations of shape (time, features)."""

    def __init__(self, space):
        super().__init__(space, 4 * (space.shape[0] - 1))
        self.layers = nn.Sequential(nn.Conv1d(space.shape[1], 4, 2), nn.ReLU(), nn.Flatten())

    def forward(self, observations):
        return self.layers(observations.transpose(1, 2))

    def input_layers(self):
        return self.layers[0]


class ChannelsLast(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)
        self.layers = nn.Sequential(nn.Conv2d(space.shape[2], 2, 2), nn.ReLU(), nn.Flatten(), nn.Linear(18, 8))

    def forward(self, observations):
        return self.layers(observations.permute(0, 3, 1, 2))

    def input_layers(self):
        return self.layers[0]


class PerEntity(BaseFeaturesExtractor):
    """Each row is an entity, which is absent if its first column is 0."""

    def __init__(self, space):
        super().__init__(space, 8)
        self.embed = nn.Linear(space.shape[1], 6)
        self.mix = nn.Linear(6, 8)

    def forward(self, table):
        return self.mix((self.embed(table).relu() * table[..., :1]).sum(dim=1))

    def input_layers(self):
        return self.embed


class CountingTheAbsent(PerEntity):
    def forward(self, table):
        return self.mix(self.embed(table).relu().mean(dim=1))


class Branches(BaseFeaturesExtractor):
    """A branch for each key, side by side."""

    def __init__(self, space):
        super().__init__(space, 3 * len(space))
        self.keys = list(space)
        self.branches = nn.ModuleList(nn.Sequential(nn.Linear(space[key].shape[0], 3), nn.ReLU()) for key in space)

    def forward(self, observations):
        return th.cat([branch(observations[key]) for key, branch in zip(self.keys, self.branches, strict=True)], dim=1)

    def input_layers(self):
        return {key: branch[0] for key, branch in zip(self.keys, self.branches, strict=True)}


class MixedBranches(Branches):
    def __init__(self, space):
        super().__init__(space)
        self.mix = nn.Linear(self.features_dim, 5)
        self._features_dim = 5

    def forward(self, observations):
        return self.mix(super().forward(observations))


class SummedBranches(Branches):
    def __init__(self, space):
        super().__init__(space)
        self._features_dim = 3

    def forward(self, observations):
        return sum(branch(observations[key]) for key, branch in zip(self.keys, self.branches, strict=True))


class Scanning(BaseFeaturesExtractor):
    """It slides along a vector, as along a lidar's beams."""

    def __init__(self, space):
        super().__init__(space, 2 * (space.shape[0] - 1))
        self.layer = nn.Conv1d(1, 2, 2)

    def forward(self, observations):
        return self.layer(observations.unsqueeze(1)).flatten(1)

    def input_layers(self):
        return self.layer


class Joined(BaseFeaturesExtractor):
    """One layer reads all the keys, last first."""

    def __init__(self, space):
        super().__init__(space, 8)
        self.layer = nn.Linear(spaces.flatdim(space), 8)

    def forward(self, observations):
        return self.layer(th.cat([observations[key] for key in sorted(observations, reverse=True)], dim=1))

    def input_layers(self):
        return self.layer


def trained(extractor, space):
    options = {"features_extractor_class": extractor} if extractor else {}
    return small(IncrementalDQN, Noise(space), policy_kwargs=options).learn(14)


def two_keys(new):
    return {"b": new["b"][:, :2], "d": new["d"]}


TWO_KEYS = spaces.Dict(b=box(2), d=box(3))
FOUR_KEYS = spaces.Dict(a=box(2), b=box(4), c=box(3), d=box(3))


@pytest.mark.parametrize(
    ("extractor", "old_space", "new_space", "arguments", "as_old"),
    [
        (Dense, box(3), box(5), {"observation_map": [4, 0, 2]}, lambda new: new[:, [4, 0, 2]]),
        (Undeclared, box(3), spaces.Box(-5, 5, (3,)), {}, lambda new: new),
        (Scaled, box(3), spaces.Box(-5, 5, (4,)), {"observation_map": [3, 0, 1]}, lambda new: new[:, [3, 0, 1]]),
        (Recurrent, box(3, 3), box(3, 5), {}, lambda new: new[:, :, :3]),
        (Convolving, box(3, 3), box(3, 4), {}, lambda new: new[:, :, :3]),
        (
            ChannelsLast,
            box(4, 4, 4),
            box(4, 4, 6),
            {"observation_map": [5, 0, 1, 2]},
            lambda new: new[..., [5, 0, 1, 2]],
        ),
        (PerEntity, box(3, 3), box(3, 5), {}, lambda new: new[:, :, :3]),
        *(
            (extractor, TWO_KEYS, FOUR_KEYS, {}, two_keys)
            for extractor in (Branches, MixedBranches, SummedBranches, Joined)
        ),
        (Scanning, box(3), box(5), {}, lambda new: new[:, :3]),
        *(
            (
                extractor,
                spaces.Dict(a=box(2), b=box(2)),
                spaces.Dict(a=box(2), b=box(2), c=box(2)),
                {"renamed": {"a": "c", "b": "a"}},
                lambda new: {"a": new["c"], "b": new["a"]},
            )
            for extractor in (MixedBranches, Joined, None)
        ),
        (
            None,
            spaces.Dict(front=image(1)),
            spaces.Dict(camera=image(2), front=image(1)),
            {"renamed": {"front": "camera"}},
            lambda new: {"front": new["camera"][:, :1]},
        ),
    ],
)
def test_old_values_stay_whatever_new_features_hold(extractor, old_space, new_space, arguments, as_old):
    model = trained(extractor, old_space)
    observations = samples(new_space)
    before = model.q_values(as_old(observations))
    model = expand(model, Noise(new_space, 4), **arguments)
    np.testing.assert_allclose(model.q_values(observations)[:, :3], before, atol=1e-5)
    assert model.learn(4, reset_num_timesteps=False).num_timesteps == 18


@pytest.mark.parametrize("extractor", [Branches, MixedBranches, SummedBranches, Joined])
def test_a_new_key_comes_to_matter(extractor):
    model = expand(trained(extractor, TWO_KEYS), Noise(FOUR_KEYS)).learn(20, reset_num_timesteps=False)
    observations = samples(FOUR_KEYS)
    changed = observations | {"a": observations["a"] + 10}
    assert np.abs(model.q_values(changed) - model.q_values(observations)).max() > 1e-4


@pytest.mark.parametrize("n_columns", [3, 4])
def test_more_entities_count_when_they_are_present_and_only_then(n_columns):
    model = trained(PerEntity, box(3, 3))
    table = samples(box(5, n_columns))
    table[:, [0, 3]] = 0
    before = model.q_values(table[:, [1, 2, 4], :3])
    model = expand(model, Noise(box(5, n_columns)))
    np.testing.assert_allclose(model.q_values(table), before, atol=1e-5)


@pytest.mark.parametrize("extractor", [Branches, MixedBranches, Joined])
def test_a_retired_key_that_never_varied_costs_nothing(extractor):
    model = trained(extractor, spaces.Dict(a=spaces.Box(5, 5 + 1e-6, (2,)), b=box(3)))
    kept = {"b": samples(box(3))}
    before = model.q_values({"a": np.full((16, 2), 5, np.float32), **kept})
    model = expand(model, Noise(spaces.Dict(b=box(3))), retired=["a"])
    np.testing.assert_allclose(model.q_values(kept), before, atol=1e-5)


@pytest.mark.parametrize(
    ("extractor", "old_space", "new_space", "message"),
    [
        (Undeclared, box(3), box(5), "Undeclared cannot take new observations"),
        (Flipping, box(3), box(5), "Flipping would change the values"),
        (UnitLength, box(3), box(5), "UnitLength would change the values"),
        (SlightlyLeaking, box(3), spaces.Box(-1e4, 1e4, (5,)), "SlightlyLeaking would change the values"),
        (CountingTheAbsent, box(3, 3), box(5, 3), "CountingTheAbsent would change the values"),
        (Recurrent, box(3, 3), box(5, 3), "Recurrent would change the values"),
    ],
)
def test_an_extractor_that_cannot_keep_old_values_is_refused(extractor, old_space, new_space, message):
    model = trained(extractor, old_space)
    before = weights(model)
    with pytest.raises(GrowthError, match=message):
        expand(model, Noise(new_space))
    assert_same_weights(model, before)
