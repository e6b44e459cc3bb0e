"""Agents with the fast path against agents without it."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from toys import Noise, Watch, assert_same_weights, box, image, samples, small, weights

from sb3_incremental import (
    DAEDQN,
    DAEQRDQN,
    DAERainbow,
    ExpandAtSteps,
    ExpandingActions,
    ExpandingObservations,
    IncrementalDQN,
)

# Adam's default ε would blow up the rounding errors of gradients near zero.
STABLE = {"optimizer_class": th.optim.Adam, "optimizer_kwargs": {"eps": 1e-3}}


def assert_fast_equals_plain(agent, make_env, steps=60, callback=lambda: None, policy_kwargs=STABLE, **options):
    def train(fast):
        model = small(agent, make_env(), fast=fast, policy_kwargs=dict(policy_kwargs), **options)
        return model.learn(steps, callback())

    fast = train(fast=True)
    plain = train(fast=False)
    assert fast._n_updates == plain._n_updates > 10
    assert_same_weights(fast, plain, atol=2e-5)
    return fast


@pytest.mark.parametrize(
    ("space", "groups"),
    [
        (box(3), [[0, 2], [1]]),
        (image(4), [[0, 1], [2, 3]]),
        (spaces.Dict(a=box(2), b=spaces.Discrete(3)), [["b"], ["a"]]),
    ],
    ids=["box", "image", "dict"],
)
@pytest.mark.parametrize("agent", [DAEDQN, DAEQRDQN, DAERainbow])
def test_fast_training_equals_plain_training_through_growth(agent, space, groups):
    def make_env():
        return ExpandingObservations(ExpandingActions(Noise(space), [[0, 2], [1]]), groups)

    model = assert_fast_equals_plain(agent, make_env, 40, lambda: ExpandAtSteps([25]))
    assert model.learner._step.captured.recordings


@pytest.mark.parametrize("agent", [DAEDQN, DAEQRDQN])
def test_bursts_on_wide_layers(agent):
    options = dict(batch_size=64, train_freq=20, gradient_steps=11, policy_kwargs=STABLE | {"net_arch": [256, 256]})
    assert_fast_equals_plain(agent, Noise, **options)


@pytest.mark.parametrize(
    ("name", "value"), [("double_q", True), ("advantage_learning", 0.9), ("max_grad_norm", 0.01), ("batch_size", 5)]
)
def test_an_option_that_a_callback_changes_takes_effect(name, value):
    def change(model):
        if model.num_timesteps == 20:
            setattr(model, name, value)

    options = dict(gradient_steps=2, learning_rate=1e-2)
    changed = assert_fast_equals_plain(IncrementalDQN, Noise, 30, lambda: Watch(change), **options)
    unchanged = small(IncrementalDQN, Noise(), policy_kwargs=dict(STABLE), **options).learn(30)
    assert not np.allclose(changed.policy.parameters_to_vector(), unchanged.policy.parameters_to_vector(), atol=1e-3)


class Counting(BaseFeaturesExtractor):
    """Changes with Python state, which no recording could follow."""

    def __init__(self, observation_space):
        super().__init__(observation_space, 3)
        self.calls = 0

    def forward(self, observations):
        self.calls += 1
        return observations * (self.calls % 3)


class Normalising(BaseFeaturesExtractor):
    replayable = True

    def __init__(self, observation_space):
        super().__init__(observation_space, 8)
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Tanh(), nn.LayerNorm(8))
        self.unused = nn.Linear(2, 2)

    def forward(self, observations):
        return self.layers(observations)


@pytest.mark.parametrize("extractor", [Counting, Normalising])
def test_custom_extractors(extractor):
    model = assert_fast_equals_plain(DAEDQN, Noise, policy_kwargs=STABLE | {"features_extractor_class": extractor})
    assert bool(model.learner._step.captured.recordings) == (extractor is Normalising)


@pytest.mark.parametrize("agent", [DAEDQN, DAEQRDQN, DAERainbow])
def test_the_steady_preset_is_recorded(agent):
    model = small(agent, Noise(), preset="steady").learn(20)
    assert model.learner._step.captured.recordings
    assert model._actor._look.recordings


def test_recordings_follow_changes_to_the_network():
    model, observations = small(IncrementalDQN, Noise()).learn(20), samples(box(3))
    changes = [
        lambda: model.policy.load_from_vector(model.policy.parameters_to_vector() * 2),
        lambda: model.q_net.q_net.__setitem__(1, nn.Tanh()),
        lambda: model.q_net.q_net.register_forward_hook(lambda module, inputs, output: output + 1),
    ]
    for change in changes:
        before = [model.q_values(observations) for _ in range(4)][-1]
        change()
        expected = model.q_net(th.as_tensor(observations, device=model.device)).detach().cpu().numpy()
        assert not np.allclose(before, expected)
        np.testing.assert_allclose(model.q_values(observations), expected, atol=1e-6)


def test_a_frozen_layer_stays_frozen_through_growth():
    model = small(IncrementalDQN, Noise()).learn(20)
    model.q_net.q_net[0].requires_grad_(False)
    before = weights(model)
    model.train(3, 8)
    after = weights(model.expand(Noise(n_actions=4)).learn(10, reset_num_timesteps=False))
    assert th.equal(after["q_net.q_net.0.weight"], before["q_net.q_net.0.weight"])
    assert not th.equal(after["q_net.q_net.2.weight"], before["q_net.q_net.2.weight"])


def test_young_weights_mature_and_leave_no_state_behind():
    model = (
        small(IncrementalDQN, Noise(), policy_kwargs={"optimizer_kwargs": {"betas": (0.5, 0.9)}})
        .learn(20)
        .expand(Noise(n_actions=4))
    )

    def young():
        return sum("born" in state for state in model.policy.optimizer.state.values())

    assert young() == 2
    model.learn(30, reset_num_timesteps=False)
    assert young() == 0


def test_bfloat16_updates_point_the_same_way():
    def change(bfloat16):
        model = small(
            IncrementalDQN, Noise(image(4)), bfloat16=bfloat16, learning_starts=100, policy_kwargs=STABLE
        ).learn(20)
        before = model.policy.parameters_to_vector()
        model.train(4, 8)
        return th.tensor(model.policy.parameters_to_vector() - before)

    assert 0.98 < th.cosine_similarity(change(True), change(False), dim=0) < 1 - 1e-6
