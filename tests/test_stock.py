"""``expand`` on SB3's own algorithms."""

import copy
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from named import Spaces, columns, named
from sb3_contrib import QRDQN, TRPO, MaskablePPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from toys import box, image, samples

from sb3_incremental import GrowthError, expand
from sb3_incremental.stock import remember_env

# The old space, the new one, the arguments of expand, and what an old observation is in a batch of new ones.
OBSERVATIONS = {
    "MlpPolicy": (box(3), box(5), {"observation_map": [4, 0, 2]}, lambda new: new[:, [4, 0, 2]]),
    "CnnPolicy": (image(1), image(2), {"observation_map": [1]}, lambda new: new[:, [1]]),
    "MultiInputPolicy": (
        spaces.Dict(b=box(2), d=spaces.Discrete(3)),
        spaces.Dict(a=box(2), d=spaces.Discrete(3), z=box(3)),
        {"renamed": {"b": "z"}},
        lambda new: {"b": new["z"][:, :2], "d": new["d"]},
    ),
}
# The same for actions.
ACTIONS = {
    "Discrete": (spaces.Discrete(3), spaces.Discrete(5), [4, 0, 2], lambda old: np.array([4, 0, 2])[old]),
    "MultiDiscrete": (
        spaces.MultiDiscrete([2, 3]),
        spaces.MultiDiscrete([4, 2, 2]),
        [2, 0],
        lambda old: np.stack([old[:, 1], 0 * old[:, 0], old[:, 0]], axis=1),
    ),
    "Box": (box(2), box(3), [2, 0], lambda old: np.stack([old[:, 1], 0 * old[:, 0], old[:, 0]], axis=1)),
}


class AllLegal(Spaces):
    def action_masks(self):
        return np.ones(spaces.flatdim(self.action_space), bool)


def trained(algorithm, env, policy="MlpPolicy", policy_kwargs=None, **options):
    if algorithm in (SAC, TD3, DQN, QRDQN):
        options |= dict(buffer_size=100, learning_starts=12, batch_size=4, train_freq=2)
    elif algorithm is not A2C:
        options |= dict(n_steps=8, batch_size=8, n_epochs=1)
    policy_kwargs = {"net_arch": [8, 8]} | (policy_kwargs or {})
    if policy == "CnnPolicy":
        policy_kwargs["features_extractor_kwargs"] = {"features_dim": 8}
    model = algorithm(policy, env, policy_kwargs=policy_kwargs, seed=0, device="cpu", **options).learn(16)
    with th.no_grad():
        for name, parameter in model.policy.named_parameters():
            if "features_extractor" not in name:
                parameter += 0.3 * th.randn_like(parameter)
    return model


@th.no_grad()
def values(model, observations, actions):
    batch = model.policy.obs_to_tensor(observations)[0]
    if isinstance(model, SAC | TD3):
        actions = th.as_tensor(actions)
        return th.cat([*model.critic(batch, actions), *model.critic_target(batch, actions)])
    return model.policy.predict_values(batch)


@pytest.mark.parametrize(
    ("algorithm", "policy", "kind", "policy_kwargs", "options"),
    [
        *((PPO, "MlpPolicy", kind, {}, {}) for kind in ACTIONS),
        (PPO, "MlpPolicy", "Box", {}, {"use_sde": True}),
        (PPO, "CnnPolicy", "Discrete", {"share_features_extractor": False}, {}),
        (A2C, "MultiInputPolicy", "MultiDiscrete", {}, {}),
        (MaskablePPO, "MultiInputPolicy", "Discrete", {}, {}),
        (MaskablePPO, "CnnPolicy", "MultiDiscrete", {}, {}),
        *((SAC, policy, "Box", {}, {}) for policy in OBSERVATIONS),
        (SAC, "MlpPolicy", "Box", {}, {"use_sde": True}),
        (TD3, "MultiInputPolicy", "Box", {}, {}),
        (TD3, "CnnPolicy", "Box", {"share_features_extractor": True}, {}),
    ],
)
def test_actions_and_values_stay_through_reordering_and_widening(algorithm, policy, kind, policy_kwargs, options):
    old_space, new_space, arguments, as_old = OBSERVATIONS[policy]
    old_actions, new_actions, action_map, as_new = ACTIONS[kind]
    old = trained(algorithm, AllLegal(old_space, old_actions), policy, policy_kwargs, **options)
    observations = samples(new_space)
    actions = old.predict(as_old(observations), deterministic=True)[0]
    before = values(old, as_old(observations), actions)

    new_env = make_vec_env(lambda: AllLegal(new_space, new_actions), 2)
    new = expand(old, new_env, action_map=action_map, net_arch=[12, 10], **arguments)

    assert type(new) is algorithm
    np.testing.assert_allclose(new.predict(observations, deterministic=True)[0], as_new(actions), atol=1e-5)
    th.testing.assert_close(values(new, observations, as_new(actions)), before)
    file = io.BytesIO()
    new.learn(16, reset_num_timesteps=False).save(file)
    assert new.num_timesteps >= 32
    th.testing.assert_close(algorithm.load(file, device="cpu").policy.state_dict(), new.policy.state_dict())
    th.testing.assert_close(values(old, as_old(observations), actions), before)


def test_a_grown_zip_and_its_replay_name_nothing_of_this_package():
    new = expand(trained(SAC, Spaces(box(2), box(1))), Spaces(box(3), box(2)))
    file = io.BytesIO()
    new.save(file)
    saved = json.loads(zipfile.ZipFile(file).read("data"))
    assert saved["last_growth"] == str(new.last_growth)
    assert "sb3_incremental" not in json.dumps(saved)
    assert b"sb3_incremental" not in pickle.dumps(new.replay_buffer)


@pytest.mark.parametrize("algorithm", [DQN, QRDQN])
def test_sb3s_own_q_learners_grow(algorithm):
    old = trained(algorithm, named("abc", "xy"))
    new = expand(old, named("dca", "yzx"), retired=["b"])
    observations = th.as_tensor(samples(box(3)))
    network = "q_net" if algorithm is DQN else "quantile_net"
    before = getattr(old, network)(observations[:, [2, 0]])
    th.testing.assert_close(getattr(new, network)(observations)[..., [2, 1]], before[..., [0, 2]])
    assert new.replay_buffer.size() == np.count_nonzero(old.replay_buffer.actions[:16] != 1)


def test_a_confident_policy_tries_its_new_action():
    old = trained(PPO, named("ab", "xy"))
    with th.no_grad():
        old.policy.action_net.bias += th.tensor([20.0, -20.0])
    new = expand(old, named("nab", "xy"))
    observations = samples(box(2), 200)
    chances = new.policy.get_distribution(th.as_tensor(observations)).distribution.probs
    assert chances[:, 0].mean() > 0.1
    assert set(new.predict(observations, deterministic=True)[0]) == {1}


def test_a_loaded_model_is_matched_by_the_names_that_it_remembered(tmp_path):
    remember_env(trained(PPO, named("abc", "xyz"))).save(tmp_path / "model")
    old = PPO.load(tmp_path / "model")
    new = expand(old, named("cba", "zwxy"))
    observations = samples(box(4))
    before = old.predict(observations[:, columns("xyz", "zwxy")], deterministic=True)[0]
    np.testing.assert_array_equal(new.predict(observations, deterministic=True)[0], 2 - before)
    assert new.last_growth.features.added == ["w"]


def test_sac_keeps_replay_optimiser_state_and_temperature():
    old = trained(SAC, Spaces(box(2), box(1)))
    new = expand(old, Spaces(box(3), box(2)), action_map=[1])
    np.testing.assert_array_equal(new.replay_buffer.actions[:16, 0, 1], old.replay_buffer.actions[:16, 0, 0])
    np.testing.assert_array_equal(new.replay_buffer.observations[:16, 0, :2], old.replay_buffer.observations[:16, 0])
    before, after = (model.critic.optimizer.state[model.critic.qf0[0].weight] for model in (old, new))
    assert th.equal(after["exp_avg"][:, [0, 1, 4]], before["exp_avg"])
    th.testing.assert_close(after["exp_avg_sq"][:, 2], before["exp_avg_sq"].mean(dim=1))
    before, after = (model.actor.optimizer.state[model.actor.mu.bias]["exp_avg_sq"] for model in (old, new))
    th.testing.assert_close(after, th.cat([1000 * before, before]))
    assert new.target_entropy == -2
    assert new.ent_coef_optimizer.state[new.log_ent_coef]["step"] == 2


def test_the_old_model_keeps_its_own_replay():
    old = trained(SAC, Spaces(box(2), box(1)))
    stored = old.replay_buffer.observations.copy()
    expand(old, Spaces(box(2), box(2))).learn(4)
    np.testing.assert_array_equal(old.replay_buffer.observations, stored)


@pytest.mark.parametrize(("algorithm", "expected"), [(PPO, 0), (TD3, 0.1)])
def test_a_new_throttle_starts_closed(algorithm, expected):
    wider = spaces.Box(np.float32([-1, 0]), np.float32([1, 4]))
    new = expand(trained(algorithm, Spaces(box(2), box(1))), Spaces(box(2), wider))
    assert new.predict(samples(box(2)), deterministic=True)[0][:, 1] == pytest.approx(expected, abs=1e-5)


def test_td3s_noise_gains_a_component():
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(2), np.array([0.1, 0.3]))
    new = expand(trained(TD3, Spaces(box(2), box(2)), action_noise=noise), Spaces(box(2), box(3)), action_map=[2, 0])
    assert new.action_noise._sigma == pytest.approx([0.3, 0.2, 0.1])
    assert noise().shape == (2,)


@pytest.mark.parametrize("is_wrapped", [True, False])
def test_statistics_under_a_frame_stack_come_along(is_wrapped):
    def make(features, normalize=True):
        env = make_vec_env(lambda: named("ab", features, 40, 60))
        return VecFrameStack(VecNormalize(env, clip_obs=3.0) if normalize else env, 2)

    old = trained(PPO, make("xy"))
    new = expand(old, make("ywx", is_wrapped))
    before, after = old.get_vec_normalize_env(), new.get_vec_normalize_env()
    assert isinstance(new.env, VecFrameStack)
    assert after.obs_rms.mean.tolist() == [before.obs_rms.mean[1], 0, before.obs_rms.mean[0]]
    assert after.clip_obs == 3
    assert new.learn(8).num_timesteps == 8


def test_what_cannot_grow_is_refused_and_stays_as_it_was(tmp_path):
    trained(PPO, VecNormalize(make_vec_env(lambda: named("ab", "xy")))).save(tmp_path / "normalised")
    for model, env, message in [
        (TRPO("MlpPolicy", named("ab", "xy"), device="cpu"), named("abc", "xy"), "Cannot grow a TRPO"),
        (trained(SAC, Spaces(box(2), box(1))), Spaces(box(2), spaces.Box(-2, 2, (2,))), "Keep the bounds"),
        (trained(PPO, named("ab", "xy")), Spaces(box(2), spaces.Discrete(3, start=-1)), "ignores the start"),
        (trained(PPO, named("ab", "xy")), Spaces(box(2), box(2)), "Keep its type"),
        (PPO.load(tmp_path / "normalised"), named("ab", "xyz"), "VecNormalize.load"),
    ]:
        before = copy.deepcopy(model.policy.state_dict())
        with pytest.raises(GrowthError, match=message):
            expand(model, env)
        th.testing.assert_close(model.policy.state_dict(), before)
