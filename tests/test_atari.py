import numpy as np
import pytest
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack, VecTransposeImage

from sb3_incremental import DAEDQN, DAEQRDQN, DAERainbow, ExpandAtSteps, make_atari_vec_env, make_incremental_atari_env
from sb3_incremental.envs.atari import action_groups, find_game
from sb3_incremental.experiments.atari import GAMES


@pytest.mark.parametrize("agent", [DAEDQN, DAEQRDQN, DAERainbow])
def test_boxing_through_all_stages(agent):
    env, reached = make_incremental_atari_env("Boxing", n_envs=2, seed=0), []
    send = env.emulator.send
    env.emulator.send = lambda actions: (reached.extend(actions.tolist()), send(actions))
    model = agent("CnnPolicy", env, buffer_size=2000, batch_size=8, train_freq=16, seed=0).learn(
        1600, ExpandAtSteps([400, 800, 1200])
    )
    unlocked = set()
    for stage, group in enumerate(action_groups()):
        unlocked |= set(group)
        assert len(unlocked) == 6 + 4 * stage
        assert set(group) <= set(reached[400 * stage : 400 * (stage + 1)]) <= unlocked
    assert model.q_values(env.reset()).shape == (2, 18)


@pytest.mark.parametrize(
    ("game", "message"), [("Pong", "all 18 actions.*Pong has 6"), ("Boxxing", "Did you mean 'Boxing'")]
)
def test_unfit_games_are_named(game, message):
    with pytest.raises(ValueError, match=message):
        make_incremental_atari_env(game)


def test_the_benchmarks_games_all_have_18_actions():
    assert [make_atari_vec_env(game).action_space.n for game in GAMES] == [18] * 14


@pytest.mark.parametrize(
    ("name", "stickiness"),
    [
        ("chopper command", 0),
        ("ChopperCommandNoFrameskip-v4", 0),
        ("ChopperCommand-v4", 0),
        ("ALE/ChopperCommand-v5", 0.25),
    ],
)
def test_a_step_is_four_frames_on_every_id(name, stickiness):
    assert find_game(name) == ("chopper_command", stickiness)
    emulator = make_atari_vec_env(name).emulator
    start = emulator.reset()[1]["episode_frame_number"][0]
    assert [emulator.step(np.array([0]))[4]["episode_frame_number"][0] - start for _ in range(3)] == [4, 8, 12]


def test_a_game_runs_as_under_sb3s_stack():
    theirs = VecTransposeImage(VecFrameStack(make_atari_env("MsPacmanNoFrameskip-v4", seed=0), 4))
    ours, rng = make_atari_vec_env("MsPacman", seed=0), np.random.default_rng(0)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    no_ops = ours.emulator.reset(seed=0)[1]["episode_frame_number"][0]
    theirs.env_method("set_wrapper_attr", "override_num_noops", no_ops)
    np.testing.assert_array_equal(ours.reset(), theirs.reset())
    score = 0
    for actions in rng.integers(9, size=(150, 1)):
        found, expected = ours.step(actions), theirs.step(actions)
        np.testing.assert_equal(found[1:3], expected[1:3])
        # ALE takes the maximum of two grey frames and SB3 of two colour frames, which can only be brighter.
        brighter = expected[0].astype(int) - found[0]
        assert brighter.min() >= 0
        assert np.count_nonzero(brighter) < 0.02 * brighter.size
        score += found[1][0]
    assert score > 0


@pytest.mark.parametrize("evaluation", [False, True])
def test_lives_rewards_and_scores(evaluation):
    env, rng = make_atari_vec_env("Seaquest", seed=0, evaluation=evaluation), np.random.default_rng(0)
    observation, rewards, lives, info = env.reset(), [], 0, {}
    while "episode" not in info:
        previous = observation
        observation, (reward,), (done,), (info,) = env.step(rng.integers(18, size=1))
        rewards.append(reward)
        lives += done
        np.testing.assert_array_equal((info["terminal_observation"] if done else observation[0])[:3], previous[0, 1:])
        assert observation[0, 3].any()
        assert not (done and observation[0, :3].any())
    assert lives == (1 if evaluation else 4)
    assert set(rewards) == {0, 20 if evaluation else 1}
    assert (info["episode"]["r"], info["episode"]["l"]) == (20 * np.count_nonzero(rewards), len(rewards))


def test_a_seed_repeats_a_game_and_a_render_mode_draws_it():
    def play(seed):
        env = make_incremental_atari_env("Boxing", seed=seed)
        env.reset()
        return [env.step(np.array([step % 6]))[0] for step in range(60)][-1]

    assert np.array_equal(play(1), play(1))
    assert not np.array_equal(play(1), play(2))
    env = make_incremental_atari_env("Boxing", render_mode="rgb_array")
    assert (env.reset().shape, env.render().shape) == ((1, 4, 84, 84), (210, 160, 3))
