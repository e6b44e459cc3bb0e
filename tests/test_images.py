"""The steady preset on images: its network, and updates that overlap with the envs' steps."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from toys import AGENTS, FAMILIES, Noise, Watch, assert_same_weights, box, image, samples, small

from sb3_incremental import DAEDQN, IncrementalDQN
from sb3_incremental.networks.halving import halve
from sb3_incremental.networks.scalers import Background


def steady(agent, env, **options):
    defaults = dict(learning_starts=32, batch_size=4, buffer_size=200, policy_kwargs={"net_arch": [32]}, seed=0)
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "CnnPolicy"
    return agent(policy, env, preset="steady", **defaults | options)


def screen(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


class FaintDot(gym.Env):
    """Pays for telling in which half of a busy, unchanging picture a faint dot lies."""

    observation_space = screen(1, 64, 64)
    action_space = spaces.Discrete(2)
    picture = np.random.default_rng(0).integers(200, size=(1, 64, 64), dtype=np.uint8)

    def shown(self, row, column):
        picture = self.picture.copy()
        picture[0, row : row + 4, column : column + 4] += 40
        return picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        return self.shown(self.np_random.integers(60), 36 * self.side + self.np_random.integers(24)), {}

    def step(self, action):
        return self.picture, float(action == self.side), True, False, {}


class DotAndGauge(FaintDot):
    """A gauge, in large units, says whether the answer is the dot's side or the other one."""

    observation_space = spaces.Dict(camera=screen(1, 64, 64), gauge=spaces.Box(5000, 6000, (1,)))

    def reset(self, **options):
        picture, info = super().reset(**options)
        is_swapped = self.np_random.integers(2)
        self.side ^= is_swapped
        self.last = {"camera": picture, "gauge": np.float32([5000 + 1000 * is_swapped])}
        return self.last, info

    def step(self, action):
        return self.last, *super().step(action)[1:]


def test_halving_by_hand():
    images = th.tensor([[[[0, 1, 255, 255, 9], [0, 1, 255, 254, 9], [9, 9, 9, 9, 9]]]], dtype=th.uint8)
    assert halve(images).tolist() == [[[[1, 255]]]]
    assert halve(images.float()).tolist() == [[[[0.5, 254.75]]]]


@pytest.mark.parametrize("shape", [(5, 4, 84, 84), (2, 3, 105, 81), (1, 1, 2, 2), (0, 3, 8, 8)])
@pytest.mark.parametrize("layout", [th.contiguous_format, th.channels_last])
def test_bytes_halve_as_their_rounded_means(shape, layout):
    images = th.randint(256, shape, dtype=th.uint8, generator=th.Generator().manual_seed(0))
    assert th.equal(halve(images.contiguous(memory_format=layout)), (halve(images.float()) + 0.5).to(th.uint8))


def test_the_background_leaves_out_what_moves():
    background = Background((2,))
    background.measure(th.tensor([[1.0, 9.0], [9.0, 2.0], [1.0, 2.0]]))
    background.measure(th.tensor([[3.0, 2.0], [3.0, 2.0], [0.0, 0.0]]))
    assert background.image.tolist() == [2, 2]


def test_a_faint_dot_on_a_busy_background_is_found():
    env = FaintDot()
    model = steady(IncrementalDQN, env, batch_size=16, train_freq=4, gradient_steps=1).learn(1200)
    pictures = [env.shown(row, column) for column in (4, 15, 42, 53) for row in (7, 30, 50)]
    assert model.predict(np.array(pictures), deterministic=True)[0].tolist() == [0] * 6 + [1] * 6


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_trains_on_images_and_loads(agent, tmp_path):
    model = steady(agent, Noise(screen(3, 70, 90))).learn(64)
    model.save(tmp_path / "model")
    pictures = samples(model.observation_space, 3)
    assert model._n_updates == 2
    assert np.array_equal(agent.load(tmp_path / "model").q_values(pictures), model.q_values(pictures))


@pytest.mark.parametrize("agent", FAMILIES)
@pytest.mark.parametrize("side", [16, 84])
def test_the_network_gains_channels_actions_and_units(agent, side):
    model = steady(agent, Noise(screen(2, side, side))).learn(96)
    pictures = samples(screen(3, side, side), 4)
    before = model.q_values(pictures[:, [0, 2]])
    model.expand(Noise(screen(3, side, side), 4), observation_map=[0, 2], net_arch=[48])
    np.testing.assert_allclose(model.q_values(pictures)[:, :3], before, atol=1e-4)
    model.learn(96).train(64, batch_size=4)
    background = model.learner.target.features_extractor.background
    assert background.image[1].mean().item() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_channel_that_never_changes_retires_and_moves_no_value(dtype):
    picture = np.random.default_rng(0).integers(256, size=(20, 20))

    def with_picture(images):
        images[..., 1, :, :] = picture
        return images

    old_env = gym.wrappers.TransformObservation(Noise(spaces.Box(0, 255, (3, 20, 20), dtype)), with_picture, None)
    model = steady(IncrementalDQN, old_env, batch_size=16).learn(96)
    pictures = with_picture(samples(old_env.observation_space, 4))
    before = model.q_values(pictures)
    model.expand(Noise(spaces.Box(0, 255, (2, 20, 20), dtype)), observation_map=[0, None, 1])
    np.testing.assert_allclose(model.q_values(pictures[:, [0, 2]]), before, atol=1e-4)


def test_floats_in_any_units_are_images_too():
    space = spaces.Box(1000, 2000, (1, 64, 64), np.float32)
    model = steady(IncrementalDQN, Noise(space)).learn(64)
    assert model.learner.online.features_extractor.background.image.mean().item() == pytest.approx(0, abs=0.1)


def test_the_preset_samples_by_priority_unless_the_buffer_is_the_users():
    class Own(ReplayBuffer):
        pass

    assert steady(IncrementalDQN, Noise(screen(1, 16, 16))).replay_buffer.is_prioritized
    model = steady(IncrementalDQN, Noise(screen(1, 16, 16)), replay_buffer_class=Own).learn(64)
    assert (type(model.replay_buffer), model._n_updates) == (Own, 2)


def test_an_image_in_a_dict_is_learned_as_it_is_alone():
    alone = steady(DAEDQN, FaintDot()).learn(112)
    space = spaces.Dict(camera=FaintDot.observation_space)
    env = gym.wrappers.TransformObservation(FaintDot(), lambda picture: {"camera": picture}, space)
    in_dict = steady(DAEDQN, env).learn(112)
    pictures = samples(FaintDot.observation_space, 3)
    assert in_dict._n_updates == 5
    assert np.array_equal(in_dict.q_values({"camera": pictures}), alone.q_values(pictures))


def test_a_camera_and_a_gauge_are_read_together():
    env = DotAndGauge()
    model = steady(IncrementalDQN, env, batch_size=16, train_freq=4, gradient_steps=1).learn(2400)
    pictures = np.array([env.shown(30, column) for column in (4, 15, 42, 53)])
    for gauge, answers in [(5000, [0, 0, 1, 1]), (6000, [1, 1, 0, 0])]:
        observations = {"camera": pictures, "gauge": np.full((4, 1), gauge, np.float32)}
        assert model.predict(observations, deterministic=True)[0].tolist() == answers


def test_a_dict_with_only_a_small_grid_gets_the_values_for_vectors():
    model = steady(IncrementalDQN, Noise(spaces.Dict(grid=screen(3, 7, 7), heading=spaces.Discrete(4)))).learn(40)
    assert (model.gamma, model._n_updates) == (0.99, 4)
    assert model.q_net.features_dim == 3 * 7 * 7 + 4


@pytest.mark.parametrize("agent", FAMILIES)
def test_a_dict_gains_a_sensor_and_a_camera_and_the_channels_of_like_cameras_move(agent):
    old_space = spaces.Dict(left=screen(2, 20, 20), right=screen(2, 20, 20), speed=box(2))
    model = steady(agent, Noise(old_space)).learn(96)
    new_space = spaces.Dict(
        depth=screen(1, 64, 64), fuel=box(1), left=screen(3, 20, 20), right=screen(3, 20, 20), speed=box(2)
    )
    new = samples(new_space, 4)
    before = model.q_values({"left": new["left"][:, [0, 2]], "right": new["right"][:, [2, 1]], "speed": new["speed"]})
    model.expand(Noise(new_space, 4), observation_map={"left": [0, 2], "right": [2, 1]})
    np.testing.assert_allclose(model.q_values(new)[:, :3], before, atol=1e-4)
    model.learn(96).train(64, batch_size=4)
    background = model.learner.target.features_extractor.extractors["depth"].background
    assert background.image.mean().item() == pytest.approx(0.5, abs=0.05)


def test_the_pace_for_vectors_outlasts_a_new_camera_and_more_envs():
    model = steady(IncrementalDQN, Noise(spaces.Dict(speed=box(2)))).learn(40)
    new_space = spaces.Dict(camera=screen(1, 16, 16), speed=box(2))
    model.expand(DummyVecEnv([lambda: Noise(new_space)] * 4)).learn(8)
    assert (model.train_freq.frequency, model.gradient_steps) == (2, 4)


@pytest.mark.parametrize(
    ("space", "option"), [(image(1), "features_dim"), (spaces.Dict(camera=image(1)), "cnn_output_dim")]
)
def test_options_for_sb3s_extractor_select_it(space, option):
    model = steady(IncrementalDQN, Noise(space), policy_kwargs={"features_extractor_kwargs": {option: 12}})
    assert model.q_net.features_dim == 12


def test_tiny_images_are_refused():
    with pytest.raises(ValueError, match="too small for this CNN"):
        steady(IncrementalDQN, Noise(screen(3, 15, 40)))


def test_the_network_is_recorded_and_gives_what_plain_torch_does():
    recorded, plain = (steady(DAEDQN, Noise(screen(2, 64, 64)), fast=fast).learn(112) for fast in (True, False))
    assert recorded.learner._step.captured.was_repeated
    assert_same_weights(recorded, plain, atol=1e-3)


class Logging(DummyVecEnv):
    """Notes how many updates the model has made when each step begins and when it is waited for."""

    def step_async(self, actions):
        self.log.append([self.model._n_updates])
        super().step_async(actions)

    def step_wait(self):
        self.log[-1].append(self.model._n_updates)
        return super().step_wait()


def test_updates_are_made_during_the_last_step_of_each_round():
    env = Logging([Noise] * 2)
    env.log = []
    env.model = small(IncrementalDQN, env, overlap=True, learning_starts=0, train_freq=2, gradient_steps=3)
    env.model.learn(8)
    assert env.log == [[0, 0], [0, 3], [3, 3], [3, 6]]
    assert env.model._n_updates == 6


def test_an_envs_own_step_method_is_not_skipped():
    class Doubling(DummyVecEnv):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, 2 * rewards, *rest

    envs = Doubling([Noise]), DummyVecEnv([lambda: Noise(reward=-2.0)])
    assert_same_weights(*(small(IncrementalDQN, env, overlap=True).learn(30) for env in envs))


def test_rounds_of_whole_episodes_update_after_them():
    model = small(IncrementalDQN, Noise(image(1)), overlap=True, learning_starts=0, train_freq=(1, "episode"))
    watch = Watch(lambda model: model._n_updates)
    model.learn(14, watch)
    assert watch.seen == [0] * 7 + [1] * 7


def test_worker_processes_give_the_same_run_as_one_process():
    models = []
    for options in ({}, {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}):
        env = make_vec_env("CartPole-v1", 2, **options)
        models.append(small(DAEDQN, env, overlap=True).learn(200))
        env.close()
    assert_same_weights(*models)


def test_a_failed_update_leaves_worker_processes_ready_for_a_reset():
    env = make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    model = small(IncrementalDQN, env, overlap=True)
    model.train = lambda **_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        model.learn(20)
    assert np.abs(env.reset()).max() <= 0.05
    env.close()
