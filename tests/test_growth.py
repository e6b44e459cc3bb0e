"""The seven growth guarantees, over agents and spaces."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from named import Spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn
from toys import AGENTS, FAMILIES, Matching, Noise, assert_same_weights, box, image, samples, small

from sb3_incremental import (
    DAEDQN,
    DAEQRDQN,
    DAERainbow,
    ExpandAtSteps,
    ExpandingActions,
    ExpandingObservations,
    GrowthError,
    IncrementalDQN,
    IncrementalRainbow,
)

# The old space, the new one, the observation map, and what an old observation looks like in a batch of new ones.
CASES = {
    "actions only": (box(3), box(3), None, lambda new: new),
    "box": (box(3), box(5), None, lambda new: new[:, :3]),
    "box, reordered": (box(3), box(5), [4, 0, 2], lambda new: new[:, [4, 0, 2]]),
    "grid": (box(2, 2), box(3, 3), None, lambda new: new[:, :2, :2]),
    "binary": (spaces.MultiBinary(2), spaces.MultiBinary(4), None, lambda new: new[:, :2]),
    "multi-discrete": (
        spaces.MultiDiscrete([2, 3]),
        spaces.MultiDiscrete([2, 4, 3]),
        [0, 2],
        lambda new: new[:, [0, 2]],
    ),
    "channels": (image(1), image(3), [1], lambda new: new[:, [1]]),
    "dict": (
        spaces.Dict(b=box(2), d=spaces.Discrete(3), i=image(1)),
        spaces.Dict(a=box(2), b=box(4), c=image(1), d=spaces.Discrete(3), e=spaces.Discrete(2), i=image(2)),
        {"b": [3, 1]},
        lambda new: {"b": new["b"][:, [3, 1]], "d": new["d"], "i": new["i"][:, :1]},
    ),
}


def both_values(model, observations):
    """The online and the target network's expected values."""
    with th.no_grad():
        target = model.learner.values(model.learner.target, model.policy.obs_to_tensor(observations)[0]).cpu().numpy()
    return np.stack([model.q_values(observations), target])


@th.no_grad()
def scramble(model, seed, shift):
    """Make every head unlike any other, with all values pushed up or down."""
    generator = th.Generator().manual_seed(seed)
    for name, parameter in model.policy.named_parameters():
        if "features_extractor" not in name:
            parameter += 0.2 * th.randn(parameter.shape, generator=generator).to(parameter)
    for network in (model.learner.online, model.learner.target):
        last = getattr(network, model.learner.loss.network_name)[-1]
        bias = last.value[-1].bias if model.dueling else last.bias
        is_categorical = getattr(model, "categorical", False)
        bias += shift * (th.linspace(0, 3, 51).repeat_interleave(len(bias) // 51).to(bias) if is_categorical else 1)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("agent", [DAEDQN, DAEQRDQN, DAERainbow])
@settings(max_examples=3, phases=[Phase.generate])
@given(
    seed=st.integers(0, 1000),
    dueling=st.booleans(),
    shift=st.sampled_from([-6.0, 6.0]),
    order=st.permutations(range(5)),
)
def test_old_values_stay_and_new_ones_are_no_higher(agent, case, seed, dueling, shift, order):
    old_space, new_space, observation_map, as_old = CASES[case]
    value_range = {"v_min": -10, "v_max": 10} if agent is DAERainbow else {}
    model = small(agent, Noise(old_space), dueling=dueling, **value_range).learn(14)
    scramble(model, seed, shift)
    observations, old_actions = samples(new_space), list(order[:3])
    before = both_values(model, as_old(observations))
    assert np.sign(before.mean()) == np.sign(shift)

    assert model.expand(Noise(new_space, 5), action_map=old_actions, observation_map=observation_map) is model

    after = both_values(model, observations)
    np.testing.assert_allclose(after[..., old_actions], before, atol=1e-5)
    assert (after[..., order[3:]] <= before.max(axis=-1, keepdims=True) + 1e-5).all()
    assert model.stage == 1
    assert np.isfinite(model.learn(6, reset_num_timesteps=False).q_values(observations)).all()


@pytest.mark.parametrize("agent", AGENTS)
def test_discrete_observations_grow(agent):
    model = small(agent, Noise(spaces.Discrete(3))).learn(30)
    before, stored = both_values(model, np.arange(3)), model.replay_buffer.observations[:30].copy()
    model.expand(Noise(spaces.Discrete(6), 4), observation_map=[5, 0, 2])
    np.testing.assert_allclose(both_values(model, np.array([5, 0, 2]))[..., :3], before, atol=1e-5)
    np.testing.assert_array_equal(model.replay_buffer.observations[:30], np.array([5, 0, 2])[stored])


STAGED = {
    "box": (box(4), [[1, 3], [0], [2]]),
    "channels": (image(3, channels_last=True), [[2], [0], [1]]),
    "dict": (spaces.Dict(a=box(2), b=image(1), c=spaces.Discrete(3)), [{"a": [1]}, ["c"], {"a": [0], "b": [0]}]),
}


@pytest.mark.parametrize("case", STAGED)
@pytest.mark.parametrize("agent", AGENTS)
def test_staged_growth_keeps_values_whatever_locked_features_hold(agent, case):
    space, groups = STAGED[case]
    model = small(agent, ExpandingObservations(ExpandingActions(Noise(space, 5), [[1, 4], [2], [0, 3]]), groups))
    observations = samples(space)
    for old_columns, n_actions in [([0, 2], 3), ([1, 2, 4], 5)]:
        model.learn(15, reset_num_timesteps=False)
        scramble(model, 0, -3.0)
        before = both_values(model, observations)
        model.next_stage()
        after = both_values(model, observations)
        assert after.shape == (2, 16, n_actions)
        np.testing.assert_allclose(after[..., old_columns], before, atol=1e-5)
        np.testing.assert_allclose(after.max(axis=-1), before.max(axis=-1), atol=1e-5)


def test_networks_have_no_weights_for_what_is_locked():
    env = ExpandingObservations(ExpandingActions(Noise(box(4), 5), [[1, 4], [0, 2, 3]]), [[3], [0, 1, 2]])
    layers = small(IncrementalDQN, env).q_net.q_net
    assert (layers[0].in_features, layers[-1].out_features) == (1, 2)


def test_new_categorical_action_stays_below_where_the_mean_of_logits_would_not():
    model = small(IncrementalRainbow, Noise(n_actions=2), n_atoms=3, dueling=False)
    logits = th.tensor([[5.0, -9.0], [-9.0, 5.0], [2.0, 2.0]])
    with th.no_grad():
        model.q_net.q_net[-1].weight.zero_()
        model.q_net.q_net[-1].bias.copy_(logits.flatten())
    values = model.expand(Noise(n_actions=3)).q_values(np.zeros(3))[0]
    assert logits.mean(dim=1).softmax(0) @ th.tensor([-10.0, 0, 10]) > 9 > values[:2].max()
    assert values[2] < values[:2].max()


@pytest.mark.parametrize("agent", FAMILIES)
def test_new_action_can_copy_an_old_one(agent):
    model = small(agent, Noise(), dueling=True).learn(30)
    before = model.q_values(samples(box(3)))
    after = model.expand(Noise(n_actions=4), action_map=[3, 0, 1], copy_actions={2: 3}).q_values(samples(box(3)))
    np.testing.assert_allclose(after, before[:, [1, 2, 0, 0]], atol=1e-5)


@pytest.mark.parametrize("new_weights", ["paper", "authors"])
def test_the_papers_initialisations_overtake_negative_values(new_weights):
    model = small(IncrementalDQN, Noise(), new_weights=new_weights).learn(20)
    scramble(model, 0, -5.0)
    padded = np.pad(samples(box(3)), [(0, 0), (0, 1)])
    before, after = model.q_values(padded[:, :3]), model.expand(Noise(box(4), 4)).q_values(padded)
    np.testing.assert_allclose(after[:, :3], before, atol=1e-5)
    assert (after.argmax(axis=1) == 3).all()
    assert model.q_net.q_net[0].weight[:, 3].abs().min() > 0


@pytest.mark.parametrize("case", ["box, reordered", "channels", "dict"])
@pytest.mark.parametrize("agent", [DAEDQN, DAEQRDQN, DAERainbow])
def test_explorer_and_meta_policy_grow(agent, case):
    old_space, new_space, observation_map, as_old = CASES[case]
    model, observations = small(agent, Noise(old_space)).learn(60), samples(new_space)

    def logits(batch):
        network = model.learner.online
        with th.no_grad():
            features = network.extract_features(model.policy.obs_to_tensor(batch)[0], network.features_extractor)
        features = features.cpu().numpy()
        return model.exploration.explorer.logits(features).copy(), model.exploration.meta_policy.logits(features).copy()

    explorer, meta = logits(as_old(observations))
    model.expand(Noise(new_space, 5), action_map=[0, 2, 4], observation_map=observation_map)
    new_explorer, new_meta = logits(observations)
    np.testing.assert_allclose(new_meta, meta, atol=1e-5)
    np.testing.assert_allclose(new_explorer[:, [0, 2, 4]], explorer, atol=1e-5)
    assert th.tensor(new_explorer).softmax(dim=1)[:, [1, 3]].max() < 1e-4


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("agent", FAMILIES)
def test_replay_is_padded_and_remapped_and_no_return_crosses_growth(agent, case):
    old_space, new_space, observation_map, as_old = CASES[case]
    model = small(agent, Noise(old_space, length=100), n_steps=3, gamma=0.5, learning_starts=100).learn(10)
    before = model.replay_buffer.gather(np.arange(10))
    model.expand(Noise(new_space, 5, reward=100.0), action_map=[4, 0, 2], observation_map=observation_map)
    after = model.learn(5, reset_num_timesteps=False).replay_buffer.gather(np.arange(10))

    np.testing.assert_array_equal(after.actions, np.array([4, 0, 2])[before.actions])
    for name in ("observations", "next_observations"):
        new, old = getattr(after, name), getattr(before, name)
        np.testing.assert_equal(as_old(new), old)
        total = [
            sum(np.count_nonzero(part) for part in (one.values() if isinstance(one, dict) else [one]))
            for one in (new, old)
        ]
        assert total[0] == total[1]
    assert after.rewards[-3:].tolist() == [-1.75, -1.5, -1.0]
    assert after.discounts[-3:].tolist() == [0.125, 0.25, 0.5]


def test_a_users_own_buffer_class_grows():
    class Own(ReplayBuffer):
        pass

    model = small(IncrementalDQN, Noise(), replay_buffer_class=Own, old_replay="keep").learn(20)
    old = model.replay_buffer.observations[:20].copy()
    buffer = model.expand(Noise(box(4), 4), observation_map=[1, 2, 3]).learn(5, reset_num_timesteps=False).replay_buffer
    assert isinstance(buffer, Own)
    np.testing.assert_array_equal(buffer.observations[:20], np.pad(old, [(0, 0), (0, 0), (1, 0)]))


@pytest.mark.parametrize(
    ("old", "new", "n_stack", "columns"), [(box(2), box(3), 2, [0, 1, 3, 4]), (box(2), box(2), 3, [2, 3, 4, 5])]
)
def test_stacked_frames_grow_frame_by_frame(old, new, n_stack, columns):
    model = small(IncrementalDQN, VecFrameStack(make_vec_env(lambda: Noise(old)), 2)).learn(30)
    observations = samples(box(6))
    before = model.q_values(observations[:, columns])
    model.expand(VecFrameStack(make_vec_env(lambda: Noise(new)), n_stack))
    np.testing.assert_allclose(model.q_values(observations), before, atol=1e-5)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("agent", FAMILIES)
def test_old_weights_keep_their_moments_and_new_ones_step_normally(agent, fast):
    model = small(
        agent, Noise(), fast=fast, policy_kwargs={"optimizer_class": th.optim.Adam, "optimizer_kwargs": {}}
    ).learn(30)
    for state in model.policy.optimizer.state.values():
        state["step"].fill_(50_000)
    old = copy.deepcopy(model.policy.optimizer.state[first_layer(model)])
    model.expand(Noise(box(5), 4), observation_map=[0, 2, 4])
    new = model.policy.optimizer.state[first_layer(model)]
    assert new["step"] == 50_000
    for name in ("exp_avg", "exp_avg_sq"):
        assert th.equal(new[name][:, [0, 2, 4]], old[name])

    model.replay_buffer.observations[:] = 1
    largest = []
    for _ in range(15):
        before = first_layer(model)[:, [1, 3]].clone()
        model.train(1, 8)
        largest.append((first_layer(model)[:, [1, 3]] - before).abs().max().item() / 1e-3)
    # Uncorrected, the first step would be 3.2 times the learning rate, and later ones 6 times.
    assert largest[0] == pytest.approx(1, abs=0.01)
    assert max(largest) < 1.3


def first_layer(model):
    return getattr(model.learner.online, model.learner.loss.network_name)[0].weight


def test_other_optimisers_give_new_weights_the_old_ones_scale():
    model = small(
        IncrementalDQN, Noise(), policy_kwargs={"optimizer_class": th.optim.RMSprop, "optimizer_kwargs": {"alpha": 0.9}}
    ).learn(40)
    old = model.policy.optimizer.state[first_layer(model)]["square_avg"]
    optimizer = model.expand(Noise(box(4))).policy.optimizer
    th.testing.assert_close(
        optimizer.state[first_layer(model)]["square_avg"], th.cat([old, old.mean(dim=1, keepdim=True)], dim=1)
    )
    assert optimizer.param_groups[0]["alpha"] == 0.9


@pytest.mark.parametrize("agent", AGENTS)
def test_locked_actions_are_never_taken(agent):
    inner = Noise(n_actions=5)
    model = small(
        agent,
        ExpandingActions(inner, [[1, 4], [2], [0, 3]]),
        learning_starts=40,
        exploration_initial_eps=1,
        exploration_final_eps=1,
    )
    model.learn(240, callback=ExpandAtSteps([80, 160]))
    first, second, third = (set(inner.taken[start : start + 80]) for start in (0, 80, 160))
    assert first == {1, 4}
    assert {2} <= second <= {1, 2, 4}
    assert {0, 3} <= third
    assert model.grown_at == [80, 160]


def test_locked_actions_never_enter_a_target():
    env = ExpandingActions(Noise(n_actions=4, length=1000), [[1, 3], [0, 2]])
    model = small(IncrementalDQN, env, gamma=0.5, learning_starts=100).learn(1)
    with th.no_grad():
        for network, values in [(model.q_net, [-3.5, -3.5]), (model.q_net_target, [-8.0, -6.0])]:
            network.q_net[-1].weight.zero_()
            network.q_net[-1].bias.copy_(th.tensor(values))
    model.train(1, 4)
    # The target is -1 + 0.5 * -6, so the error is 0.5.
    assert model.logger.name_to_value["train/loss"] == pytest.approx(0.125)


class Custom(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 8)
        self.layer = nn.Linear(observation_space.shape[0], 8)

    def forward(self, observations):
        return self.layer(observations)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Noise(box(2)), {}, "observation is smaller"),
        (Noise(n_actions=2), {}, "action space is smaller"),
        (Noise(spaces.Box(-1, 1, (4,), np.float64)), {}, "dtype"),
        (Noise(spaces.Dict(a=box(3))), {}, "Dict"),
        (Noise(box(3, 2)), {}, "shape"),
        (Noise(n_actions=4), {"action_map": [0, 0, 1]}, "action_map"),
        (Noise(n_actions=4), {"copy_actions": {0: 1}}, "copy_actions"),
        (Noise(box(4)), {"observation_map": [0, 1, 4]}, "observation_map"),
        (Noise(box(4)), {}, "Custom cannot take new observations"),
        (Noise(), {"net_arch": [8, 32]}, "can only widen"),
        (Noise(), {"net_arch": [32]}, "their number must stay"),
        (Noise(), {"retired": ["a"]}, "do not both have names"),
        (Spaces(box(3), spaces.MultiDiscrete([100, 100])), {}, "the limit is 4096"),
        (VecNormalize(make_vec_env(Noise)), {}, "VecNormalize"),
    ],
)
@pytest.mark.parametrize("agent", [DAEDQN, DAEQRDQN, DAERainbow])
def test_failed_growth_names_its_cause_and_changes_nothing(agent, env, options, message):
    def train(in_between):
        model = small(agent, Noise(), policy_kwargs={"features_extractor_class": Custom}).learn(20)
        in_between(model)
        return model.learn(10, reset_num_timesteps=False)

    def fail(model):
        with pytest.raises(GrowthError, match=message):
            model.expand(env, **options)

    failed = train(fail)
    assert failed.stage == 0
    assert_same_weights(failed, train(lambda model: None))


def test_any_extractor_can_gain_actions():
    model = small(IncrementalDQN, Noise(), policy_kwargs={"features_extractor_class": Custom}).learn(20)
    assert model.expand(Noise(n_actions=6)).q_values(np.zeros(3)).shape == (1, 6)


def test_expand_inside_a_callback_loses_no_transition():
    class Grow(BaseCallback):
        def _on_step(self):
            if self.num_timesteps == 10:
                self.model.expand(Noise(box(4), 4, reward=5.0))
            return True

    buffer = small(DAEDQN, Noise(), train_freq=4).learn(20, Grow()).replay_buffer
    assert buffer.rewards[: buffer.size(), 0].tolist() == [-1] * 10 + [5] * 10


def test_expanding_to_a_staged_env_starts_at_the_first_stage_that_holds_the_old_actions():
    model = small(IncrementalDQN, Noise()).expand(ExpandingActions(Noise(n_actions=5), [[0], [1, 2, 3], [4]]))
    assert (model.stage, model.env_stage, model.stages_left, model.q_values(np.zeros(3)).shape) == (1, 1, 1, (1, 4))


@pytest.mark.parametrize("staged", [True, False])
def test_normalisation_keeps_old_statistics_and_new_features_arrive_at_a_sane_scale(staged):
    def make(size):
        env = Noise(box(size))
        return ExpandingObservations(env, [[0, 1, 2], [3]]) if staged else env

    model = small(IncrementalDQN, VecNormalize(make_vec_env(lambda: make(4 if staged else 3))), train_freq=100).learn(
        2000
    )
    old = copy.deepcopy(model.env.obs_rms)
    model.next_stage() if staged else model.expand(VecNormalize(make_vec_env(lambda: make(4))))
    np.testing.assert_array_equal(model.env.obs_rms.var[:3], old.var[:3])
    assert model.env.normalize_obs(np.ones(4))[3] == pytest.approx(1)
    model.learn(200, reset_num_timesteps=False)
    assert model.env.obs_rms.var == pytest.approx(1 / 3, abs=0.06)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_grown_agent_learns_the_new_actions_and_keeps_the_old(agent):
    options = dict(v_min=0, v_max=2, n_steps=1) if "Rainbow" in agent.__name__ else {}
    options.update(exploration_initial_eps=1.0, exploration_final_eps=0.3)
    model = small(agent, Matching(2), gamma=0.1, learning_rate=5e-3, batch_size=32, **options).learn(300)
    assert model.predict(np.arange(2), deterministic=True)[0].tolist() == [0, 1]
    model.expand(Matching(4)).learn(1200, reset_num_timesteps=False)
    assert model.predict(np.arange(4), deterministic=True)[0].tolist() == [0, 1, 2, 3]
