"""Situations that SB3's and the zoo's users run into."""

import copy
import json
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, VecVideoRecorder
from toys import AGENTS, FAMILIES, Forbidding, Noise, assert_same_weights, box, image, samples, small, weights

from sb3_incremental import (
    DAEDQN,
    DAEQRDQN,
    ExpandAtSteps,
    ExpandingActions,
    ExpandingObservations,
    ExpandOnInfo,
    ExpandWhen,
    IncrementalDQN,
    IncrementalRainbow,
    MStageDQN,
    export_to_sb3,
)


def test_grown_models_export_to_zips_that_plain_sb3_loads(tmp_path):
    staged = ExpandingObservations(ExpandingActions(Noise(box(5), 5), [[1, 4], [0], [2, 3]]), [[3], [0, 1], [2, 4]])
    models = {
        "DQN": small(DAEDQN, staged, n_steps=2).learn(40, ExpandAtSteps([20])),
        "QRDQN": small(DAEQRDQN, Noise()).learn(30).expand(Noise(box(5), 5), action_map=[0, 1, 4]),
    }
    for name, model in models.items():
        export_to_sb3(model, tmp_path / name)
    script = """
import json, sys
sys.modules["sb3_incremental"] = None
import torch, sb3_contrib, stable_baselines3
dqn, qrdqn = stable_baselines3.DQN.load("DQN", device="cpu"), sb3_contrib.QRDQN.load("QRDQN", device="cpu")
ones = torch.ones(1, 5)
print(json.dumps([dqn.q_net(ones).tolist(), qrdqn.quantile_net(ones).mean(1).tolist(), dqn.num_timesteps]))
"""
    dqn, qrdqn, steps = json.loads(
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True).stdout
    )
    np.testing.assert_allclose(np.array(dqn)[:, [0, 1, 4]], models["DQN"].q_values(np.ones(5)), atol=1e-6)
    np.testing.assert_allclose(qrdqn, models["QRDQN"].q_values(np.ones(5)), atol=1e-6)
    assert (max(dqn[0][2:4]) < -1e5, steps) == (True, 40)
    with pytest.raises(ValueError, match=r"dueling.*export_policy"):
        export_to_sb3(small(IncrementalRainbow, Noise()), tmp_path / "rainbow")


@pytest.mark.parametrize("space", [box(3), image(3)], ids=["box", "image"])
@pytest.mark.parametrize("agent", FAMILIES)
def test_a_grown_policy_passes_through_torch_export(agent, space, tmp_path):
    env = ExpandingObservations(ExpandingActions(Noise(space, 5), [[4], [1, 3], [0, 2]]), [[2], [0], [1]])
    model, observations = small(agent, env, device="cpu").learn(30, ExpandAtSteps([20])), samples(space)
    th.export.save(th.export.export(model.policy, (th.as_tensor(observations),)), tmp_path / "policy.pt2")
    actions = th.export.load(tmp_path / "policy.pt2").module()(th.as_tensor(observations))
    np.testing.assert_array_equal(actions, model.predict(observations, deterministic=True)[0])


def test_a_dict_gains_a_key_and_then_an_entry_widens():
    stages = [spaces.Dict(m=box(2)), spaces.Dict(a=box(1), m=box(2)), spaces.Dict(a=box(3), m=box(2))]
    model = small(DAEDQN, Noise(stages[0]), old_replay="keep").learn(30)
    observations = samples(stages[2])
    before = model.q_values({"m": observations["m"]})
    middle = observations | {"a": observations["a"][:, :1]}
    np.testing.assert_allclose(model.expand(Noise(stages[1])).q_values(middle), before, atol=1e-6)
    before = model.learn(30, reset_num_timesteps=False).q_values(middle)
    np.testing.assert_allclose(model.expand(Noise(stages[2])).q_values(observations), before, atol=1e-6)
    assert model.replay_buffer.observations["a"][:60, 0].astype(bool).sum(axis=0).tolist() == [30, 0, 0]


def test_a_saved_model_brings_its_normalisation_to_the_new_env(tmp_path):
    model = small(DAEDQN, VecNormalize(make_vec_env(Noise))).learn(100)
    model.save(tmp_path / "model")
    grown = DAEDQN.load(tmp_path / "model").expand(
        VecNormalize(make_vec_env(lambda: Noise(box(4)), 2)), observation_map=[3, 1, 0]
    )
    np.testing.assert_array_equal(grown.env.obs_rms.mean[[3, 1, 0]], model.env.obs_rms.mean)
    assert grown.env.ret_rms.var == model.env.ret_rms.var
    assert grown.learn(20, reset_num_timesteps=False).replay_buffer.size() == 10


def test_a_condition_or_the_env_triggers_growth():
    class Asking(Noise):
        def step(self, action):
            return *super().step(action)[:4], {"expand": len(self.taken) == 5}

    env = make_vec_env(lambda: ExpandingActions(Asking(), [[0], [1], [2]]), 2)
    assert small(DAEDQN, env).learn(
        40, [ExpandOnInfo(), ExpandWhen(lambda model: model.num_timesteps >= 30)]
    ).grown_at == [10, 30]


def test_contribs_masked_evaluation_works():
    model = small(DAEDQN, Forbidding()).learn(30)
    assert evaluate_masked(model, make_vec_env(Forbidding), 3, deterministic=False) == (-7, 0)


@pytest.mark.parametrize("agent", [IncrementalDQN, MStageDQN])
def test_epsilon_carries_on_after_a_save_as_if_uninterrupted(agent, tmp_path):
    class Watch(BaseCallback):
        def __init__(self):
            super().__init__()
            self.seen = []

        def _on_step(self):
            self.seen.append(self.model.exploration_rate)
            if self.num_timesteps == 70:
                self.model.save(tmp_path / "halfway")
            return True

    whole, second_half = Watch(), Watch()
    small(agent, Noise(), exploration_fraction=0.9).learn(140, whole)
    agent.load(tmp_path / "halfway", Noise()).learn(70, second_half, reset_num_timesteps=False)
    assert second_half.seen == whole.seen[70:140]
    assert len(set(second_half.seen)) > 5


@pytest.mark.parametrize(("name", "space"), [("action_space", spaces.Discrete(5)), ("observation_space", box(4))])
def test_an_env_that_changes_its_own_space_is_named_and_can_then_be_expanded_to(name, space):
    env = Noise()
    model = small(DAEDQN, env).learn(20)
    setattr(env, name, space)
    with pytest.raises(ValueError, match=f"changed its own {name}.*expand"):
        model.learn(20, reset_num_timesteps=False)
    assert getattr(model.expand(env).learn(20, reset_num_timesteps=False), name) == space


@pytest.mark.parametrize("bad_reset", [1, 2])
def test_a_nan_in_a_first_observation_never_reaches_replay(bad_reset):
    class Broken(Noise):
        resets = 0

        def reset(self, **options):
            self.resets += 1
            observation, info = super().reset(**options)
            return observation * (np.nan if self.resets == bad_reset else 1), info

    model = small(DAEDQN, Broken())
    with pytest.raises(ValueError, match="the observation is NaN"):
        model.learn(30)
    assert np.isfinite(model.replay_buffer.observations).all()


def test_continuous_actions_and_divergence_are_named():
    with pytest.raises(ValueError, match=r"need Discrete actions.*not Box"):
        DAEDQN("MlpPolicy", make_vec_env("Pendulum-v1"))
    with pytest.raises(FloatingPointError, match="Lower the learning rate"):
        small(IncrementalDQN, Noise(), learning_rate=1e20).learn(50)


def test_more_stages_than_steps_gives_each_step_its_own():
    model = small(MStageDQN, Noise(length=2), m_stages=50, episode_length=2, anneal_episodes=10, learning_starts=0)
    assert model.learn(9).exploration_rate == 0.05
    assert model.learn(1, reset_num_timesteps=False).exploration_rate == 1


def test_videos_do_not_change_what_is_learned(tmp_path):
    def train(wrap):
        env = wrap(make_vec_env("ExpandingWorld-v0"))
        trained = weights(small(DAEDQN, env).learn(80, ExpandAtSteps([40])))
        env.close()
        return trained

    assert_same_weights(
        train(lambda env: VecVideoRecorder(env, tmp_path, lambda step: step == 30, 20)), train(lambda env: env)
    )
    assert list(tmp_path.glob("*.mp4"))


@pytest.mark.parametrize("agent", AGENTS)
def test_a_reward_threshold_stops_training(agent):
    evaluation = EvalCallback(make_vec_env(Noise), StopTrainingOnRewardThreshold(-8), eval_freq=25, verbose=0)
    assert small(agent, Noise()).learn(100, evaluation).num_timesteps == 25


def test_growth_leaves_nothing_of_the_old_networks_behind():
    model, old = small(DAEDQN, ExpandingActions(Noise(n_actions=6), [[action] for action in range(6)])), []
    for _ in range(5):
        model.learn(30, reset_num_timesteps=False).q_values(np.zeros(3))
        old += map(weakref.ref, (model.policy, model.policy.optimizer, model.exploration.explorer.network))
        model.next_stage()
    assert [reference() for reference in old] == [None] * 15


@pytest.mark.parametrize("agent", [DAEDQN, DAEQRDQN])
def test_a_deep_copy_is_a_model_of_its_own(agent):
    model = small(agent, Noise()).learn(30)
    before, twin = model.q_values(np.ones(3)), copy.deepcopy(model)
    np.random.seed(0)
    model.learn(30, reset_num_timesteps=False)
    np.testing.assert_array_equal(twin.q_values(np.ones(3)), before)
    np.random.seed(0)
    assert_same_weights(twin.learn(30, reset_num_timesteps=False), model)


def test_threads_can_share_a_model_for_prediction():
    model, observations = small(DAEDQN, Noise(), policy_kwargs={"net_arch": [512, 512]}), samples(box(3), 2000)
    with ThreadPoolExecutor(8) as threads:
        values = np.concatenate(list(threads.map(model.q_values, observations)))
    np.testing.assert_allclose(values, model.q_values(observations), atol=1e-5)


def test_a_vector_env_that_implements_only_stepping():
    def unimplemented(*args, **kwargs):
        raise NotImplementedError

    class Adapter(VecEnv):
        get_attr = set_attr = env_method = env_is_wrapped = step_async = close = unimplemented

        def __init__(self):
            inner = make_vec_env(Noise, 2)
            vars(self).update(vars(inner), step=inner.step, reset=inner.reset)

        reset = step_wait = unimplemented

    assert small(DAEDQN, Adapter()).learn(40).replay_buffer.dones.sum() == 4


def test_the_record_of_a_growth_says_that_replay_fades():
    model = small(DAEDQN, Noise(), settling_steps=70).learn(30).expand(Noise(n_actions=4), old_replay="fade")
    assert str(model.last_growth).endswith("kept all 30 transitions, to fade out over 70 steps")
