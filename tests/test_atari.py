"""Atari means one thing on every path: the native console, the Python one, and SB3's own wrappers."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecTransposeImage

from sb3_incremental import DAEDQN, DAEQRDQN, DAERainbow, ExpandAtSteps, make_atari_vec_env, make_incremental_atari_env
from sb3_incremental.envs.atari import AtariRecipe, action_groups, find_game
from sb3_incremental.envs.atari_rules import Rules
from sb3_incremental.envs.atari_vector import NativeAtariVecEnv
from sb3_incremental.experiments.atari import GAMES
from sb3_incremental.zoo.atari import atari_env, read_recipe

WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
BOTH_CONSOLES = pytest.mark.parametrize("native", [True, False], ids=["native", "python"])


def stacked(makers, n_stack=4):
    return VecFrameStack(DummyVecEnv(makers), n_stack)


def from_config(env_id, config, env_kwargs=(), **options):
    options = dict(n_envs=1, seed=0, evaluation=False, vectorize=stacked) | options
    return atari_env(env_id, {"frame_stack": 4} | config, dict(env_kwargs), **options)


def play_a_game(env):
    """The first observation, and every step of one game of random actions."""
    rng = np.random.default_rng(2)
    first = env.reset()[0]
    steps = []
    while not steps or "episode" not in steps[-1][3]:
        observations, rewards, dones, infos = env.step(rng.integers(env.action_space.n, size=1))
        steps.append((observations[0].copy(), rewards[0], dones[0], infos[0]))
    return first, steps


@pytest.mark.parametrize("agent", [DAEDQN, DAEQRDQN, DAERainbow])
def test_boxing_through_all_stages(agent):
    env = make_incremental_atari_env("Boxing", n_envs=2, seed=0)
    reached = []
    step_async = env.step_async
    env.step_async = lambda actions: (reached.extend(actions.tolist()), step_async(actions))
    model = agent("CnnPolicy", env, buffer_size=2000, batch_size=8, train_freq=16, seed=0)
    model.learn(1600, ExpandAtSteps([400, 800, 1200]))
    unlocked = set()
    for stage, group in enumerate(action_groups()):
        unlocked |= set(group)
        assert len(unlocked) == 6 + 4 * stage
        assert set(group) <= set(reached[400 * stage : 400 * (stage + 1)]) <= unlocked
    assert model.q_values(env.reset()).shape == (2, 18)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(game="Pong"), "all 18 actions.*Pong has 6.*full_action_space=True"),
        (dict(game="Boxxing"), "Did you mean 'Boxing'"),
        (dict(game="Joust"), "Unknown Atari game"),
        (dict(game="Boxing", difficulty=9), r"difficulties \[0, 1, 2, 3\]"),
        (dict(game="Boxing", frame_stack=0), "frame_stack must be"),
        (dict(game="Boxing", n_envs=0), "n_envs must be"),
    ],
)
def test_unfit_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        make_incremental_atari_env(**options)


def test_a_refused_action_moves_no_game():
    env = make_incremental_atari_env("Boxing", n_envs=2, seed=0)
    env.reset()
    frames = [info["episode_frame_number"] for info in env.reset_infos]
    for actions, message in [([0, 17], "locked"), ([0, 18], "from 0 to 17"), ([0], "2 actions at a time")]:
        with pytest.raises(ValueError, match=message):
            env.step(np.array(actions))
    infos = env.step(np.array([0, 0]))[3]
    assert [info["episode_frame_number"] - 4 for info in infos] == frames


def test_the_benchmarks_games_all_have_18_actions():
    assert [make_atari_vec_env(game).action_space.n for game in GAMES] == [18] * 14


@pytest.mark.parametrize(
    ("name", "stickiness"),
    [
        ("chopper command", 0),
        ("ChopperCommandNoFrameskip-v4", 0),
        ("ChopperCommand-v4", 0),
        ("ALE/ChopperCommand-v5", 0.25),
        ("ale/choppercommand-V5", 0.25),
    ],
)
def test_names_of_games(name, stickiness):
    assert find_game(name) == ("chopper_command", stickiness)


@pytest.mark.parametrize("game", ["Breakout", "MsPacman"])
def test_a_game_runs_as_under_sb3s_wrappers(game):
    env_id = f"{game}NoFrameskip-v4"
    theirs = VecTransposeImage(VecFrameStack(make_atari_env(env_id, seed=0, wrapper_kwargs={"noop_max": 0}), 4))
    ours = from_config(env_id, {"env_wrapper": {WRAPPER: {"noop_max": 0}}})
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    found = play_a_game(ours)[1]
    expected = play_a_game(theirs)[1]
    assert [step[1:3] for step in found] == [step[1:3] for step in expected]
    assert sum(step[2] for step in found) == {"Breakout": 5, "MsPacman": 3}[game]
    assert found[-1][3]["episode"]["r"] == expected[-1][3]["episode"]["r"] > 0
    # ALE takes the maximum of two grey frames and SB3 of two colour frames, which can only be brighter.
    brighter = np.array([step[0] for step in expected], np.int16) - [step[0] for step in found]
    assert brighter.min() >= 0
    assert np.count_nonzero(brighter) < 0.01 * brighter.size


@pytest.mark.parametrize(
    "rules",
    [
        Rules(rom="breakout", noop_max=0),
        Rules(rom="breakout", noop_max=0, full_action_space=True, frame_skip=3, screen_size=64, clip_reward=False),
        Rules(rom="alien", noop_max=0, terminal_on_life_loss=False, max_num_frames_per_episode=1502),
    ],
)
def test_both_consoles_play_the_same_game(rules):
    recipe = AtariRecipe(rules)
    native = NativeAtariVecEnv(recipe.game_makers(1, native=True), 2)
    python = VecTransposeImage(stacked(recipe.game_makers(1, native=False), 2))
    assert native.env_method("get_action_meanings") == python.env_method("get_action_meanings")
    games = [play_a_game(env) for env in (native, python)]
    for _, steps in games:
        last_info = steps[-1][3]
        del last_info["episode"]["t"]
        # ALE leaves the screen of a game's last step unread.
        del last_info["terminal_observation"]
    np.testing.assert_equal(*games)
    assert last_info["TimeLimit.truncated"] == (rules.rom == "alien")
    assert last_info["episode"]["l"] == len(steps)


def test_air_raid_looks_the_same_with_a_render_mode():
    envs = [make_atari_vec_env("AirRaid", seed=0, render_mode=mode) for mode in (None, "rgb_array")]
    np.testing.assert_array_equal(*(env.reset() for env in envs))


@BOTH_CONSOLES
def test_a_game_starts_with_up_to_noop_max_frames(native):
    game = AtariRecipe(Rules(rom="freeway", noop_max=2)).make_game(native)
    game.reset(seed=0)
    assert {game.reset()[1]["episode_frame_number"] for _ in range(15)} == {0, 1, 2}


@BOTH_CONSOLES
@pytest.mark.parametrize("full_action_space", [False, True])
def test_breakout_is_served_for_an_agent_that_never_fires(native, full_action_space):
    rules = Rules(rom="breakout", repeat_action_probability=0.25, full_action_space=full_action_space)
    game = AtariRecipe(replace(rules, terminal_on_life_loss=False)).make_game(native)
    game.reset(seed=0)
    assert any(game.step(0)[2] for _ in range(400))


@BOTH_CONSOLES
def test_sticky_actions_make_the_same_presses_play_differently(native):
    def last_frame(game, seed):
        game.reset(seed=seed)
        return [game.step(2 + step % 4)[0] for step in range(40)][-1]

    for stickiness in (0, 0.25):
        game = AtariRecipe(Rules(rom="boxing", noop_max=0, repeat_action_probability=stickiness)).make_game(native)
        assert np.array_equal(last_frame(game, 1), last_frame(game, 2)) == (stickiness == 0)


@pytest.mark.parametrize("evaluation", [False, True])
def test_lives_rewards_and_scores(evaluation):
    previous, steps = play_a_game(make_atari_vec_env("Seaquest", seed=0, evaluation=evaluation))
    for observation, _, done, info in steps:
        np.testing.assert_array_equal(info.get("terminal_observation", observation)[:3], previous[1:])
        assert observation[3].any()
        assert not (done and observation[:3].any())
        previous = observation
    rewards = [step[1] for step in steps]
    assert sum(step[2] for step in steps) == (1 if evaluation else 4)
    assert set(rewards) == {0, 20 if evaluation else 1}
    assert (info["episode"]["r"], info["episode"]["l"]) == (20 * np.count_nonzero(rewards), len(rewards))


@pytest.mark.parametrize("render_mode", [None, "rgb_array"])
def test_a_seed_repeats_a_game_and_a_reset_starts_a_new_one(render_mode):
    env = make_atari_vec_env("ALE/Breakout-v5", render_mode=render_mode)

    def first_life(seed):
        env.seed(seed)
        frames = [env.reset()]
        while len(frames) == 1 or frames[-1][0, 0].any():
            frames.append(env.step(np.array([2 + len(frames) % 2]))[0])
        return np.array(frames)

    assert np.array_equal(first_life(1), first_life(1))
    assert not np.array_equal(first_life(1), first_life(2))
    env.reset()
    assert env.step(np.array([0]))[3][0]["lives"] == 5
    assert not env.has_attr("action_masks")
    if render_mode:
        assert env.render().shape == (210, 160, 3)


def test_an_agent_grows_to_the_full_action_set_on_another_path():
    model = DAEDQN("CnnPolicy", make_atari_vec_env("Breakout", seed=0), buffer_size=50).learn(10)
    env = from_config("BreakoutNoFrameskip-v4", {"env_wrapper": WRAPPER}, {"full_action_space": True, "mode": 0})
    observation = env.reset()
    values = model.q_values(observation)
    model.expand(env)
    # NOOP, FIRE, RIGHT and LEFT.
    np.testing.assert_allclose(model.q_values(observation)[:, [0, 1, 3, 4]], values, atol=1e-6)


def test_the_registered_env_reports_whole_games():
    env = DummyVecEnv([lambda: gym.make("IncrementalAtari-v0", game="Breakout", full_action_space=True)])
    env.env_method("set_stage", 3)
    env.seed(0)
    steps = play_a_game(env)[1]
    assert sum(step[2] for step in steps) == 5
    assert steps[-1][3]["episode"]["l"] == len(steps)
    assert env.env_method("get_action_meanings")[0][:6] == ["NOOP", "FIRE", "UP", "RIGHT", "LEFT", "DOWN"]


@pytest.mark.parametrize(
    ("env_id", "wrapper_kwargs", "env_kwargs", "expected"),
    [
        ("PongNoFrameskip-v4", {}, {}, {}),
        ("Pong-v4", {}, {"difficulty": 1}, {"difficulty": 1}),
        ("ALE/Pong-v5", {}, {}, {"repeat_action_probability": 0.25}),
        ("ALE/Pong-v5", {"frame_skip": 1}, {"repeat_action_probability": 0}, {}),
        ("ALE/Pong-v5", {}, {"frameskip": 1, "repeat_action_probability": 0}, {}),
        ("ALE/Pong-v5", {}, {"frameskip": 4, "repeat_action_probability": 0}, {}),
        ("ALE/Pong-v5", {"action_repeat_probability": 0.1}, {}, {"repeat_action_probability": 0.1}),
        ("PongNoFrameskip-v4", {"frame_skip": 1}, {}, {"frame_skip": 1}),
        ("PongNoFrameskip-v4", {}, {"frameskip": 3}, {"frame_skip": 3}),
        ("PongNoFrameskip-v4", {"frame_skip": 2, "clip_reward": False}, {}, {"frame_skip": 2, "clip_reward": False}),
        ("PongNoFrameskip-v4", {}, {"max_num_frames_per_episode": 99}, {"max_num_frames_per_episode": 99}),
        ("IncrementalAtari-v0", {"noop_max": 5}, {"game": "Pong"}, {"noop_max": 5}),
    ],
)
def test_a_config_changes_only_the_rules_that_it_names(env_id, wrapper_kwargs, env_kwargs, expected):
    recipe = read_recipe(env_id, {"env_wrapper": [{WRAPPER: wrapper_kwargs}]}, env_kwargs)
    assert recipe.rules == Rules(rom="pong", **expected)
    assert recipe.wrap_emulator is recipe.wrap_game is None


@pytest.mark.parametrize(
    ("wrapper_kwargs", "env_kwargs", "message"),
    [
        ({"frame_skip": 2}, {"frameskip": 3}, "Give just one"),
        ({"action_repeat_probability": 0.1}, {"repeat_action_probability": 0.2}, "Give just one"),
        ({"noops_max": 2}, {}, "Did you mean 'noop_max'"),
        ({"clip_reward": "no"}, {}, "True or False"),
        ({}, {"obs_type": "ram"}, "Remove one"),
        ({}, {"max_episode_steps": 100}, "frames or the agent's steps"),
        ({}, {"max_num_frames_per_episode": 8}, "at least 16"),
    ],
)
def test_a_config_that_contradicts_itself_is_refused(wrapper_kwargs, env_kwargs, message):
    with pytest.raises(ValueError, match=message):
        read_recipe("ALE/Pong-v5", {"env_wrapper": [{WRAPPER: wrapper_kwargs}]}, env_kwargs)


def test_other_configs_are_left_to_the_caller():
    assert from_config("CartPole-v1", {}) is None
    assert from_config("ALE/Pong-v5", {}, {"obs_type": "ram"}) is None


@pytest.mark.parametrize(
    ("config", "env_kwargs", "native"),
    [
        ({"env_wrapper": WRAPPER}, {}, True),
        ({"env_wrapper": [AtariWrapper]}, {"mode": 0}, False),
        ({"env_wrapper": [WRAPPER], "normalize": True}, {}, False),
        ({"env_wrapper": ["gymnasium.Wrapper", WRAPPER, "gymnasium.Wrapper"]}, {}, False),
    ],
)
def test_every_path_logs_whole_games_in_agent_steps(config, env_kwargs, native, tmp_path):
    env = from_config("ALE/Breakout-v5", config, env_kwargs, monitor_dir=tmp_path)
    assert isinstance(env, NativeAtariVecEnv) == native
    assert env.observation_space.shape == (4, 84, 84)
    steps = play_a_game(env)[1]
    assert steps[1][3]["episode_frame_number"] - steps[0][3]["episode_frame_number"] == 4
    assert sum(step[2] for step in steps) == 5
    log = load_results(str(tmp_path))
    assert (log.r.tolist(), log.l.tolist()) == ([sum(step[1] for step in steps)], [len(steps)])


def test_a_game_that_a_wrapper_cuts_short_is_scored():
    class Idle:
        def predict(self, observations, **_):
            return np.zeros(1, int), None

    wrappers = [WRAPPER, {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 20}}]
    env = from_config("PongNoFrameskip-v4", {"env_wrapper": wrappers}, evaluation=True)
    assert evaluate_policy(Idle(), env, 2, return_episode_rewards=True) == ([0, 0], [20, 20])
