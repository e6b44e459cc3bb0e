import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env as check_with_gymnasium
from scipy import ndimage
from stable_baselines3 import DQN
from stable_baselines3.common.env_checker import check_env as check_with_sb3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack
from toys import Noise, box, image, small

from sb3_incremental import (
    DAEDQN,
    ExpandAtSteps,
    ExpandingActions,
    ExpandingObservations,
    ExpandOnSuccess,
    IncrementalDQN,
    evaluate,
)
from sb3_incremental.envs.task_chains import MOVES


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("ExpandingWorld-v0", {}),
        ("ExpandingWorld-v0", {"observation": "positions"}),
        ("IncrementalAtari-v0", {}),
        ("LavaWorld-v0", {}),
        ("SymmetricChain-v0", {}),
        ("AsymmetricChain-v0", {}),
        ("TrapChain-v0", {}),
        ("GridWorld-v0", {}),
        ("Labyrinth-v0", {}),
    ],
)
def test_env_checkers_and_rendering(env_id, options, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    env = gym.make(env_id, render_mode="rgb_array", **options)
    check_with_gymnasium(env, skip_render_check="Atari" in env_id)
    check_with_sb3(env)
    env.reset()
    assert len(np.unique(env.render().reshape(-1, 3), axis=0)) >= 3


def test_expanding_world_by_hand():
    env = gym.make("ExpandingWorld-v0", max_dim=3)
    env.unwrapped.set_stage(1)
    env.reset()
    # Up twice and once too far, down and up again, a step aside, back to the origin, and up the second dimension.
    steps = [env.step(action) for action in (2, 2, 2, 1, 2, 4, 1, 1, 4)]
    assert [step[1] for step in steps] == [0, 1, 0, 0, 0, 0, 0, 0, 1]
    assert [step[2] for step in steps] == [step[4]["is_success"] for step in steps] == [False] * 8 + [True]
    assert steps[2][0].reshape(3, 8).tolist() == [[0, 1, 2, 2, 1, 1, 0, 0], [0, 0, 0, 0, 1, 1, 1, 1], [0] * 8]
    assert env.unwrapped.action_masks().tolist() == [True] * 5 + [False] * 2
    with pytest.raises(ValueError, match="Action 5 is locked until stage 2"):
        env.step(5)


def test_expanding_world_has_the_papers_sizes():
    env = gym.make("ExpandingWorld-v0", observation="positions")
    env.reset()
    assert (env.observation_space.shape, env.action_space.n) == ((10,), 21)
    assert [env.step(0)[3] for _ in range(500)] == [False] * 499 + [True]


def test_locked_features_show_zeros():
    space = spaces.Dict(a=spaces.Box(1, 2, (2,)), b=spaces.Box(1, 255, (2, 4, 4), np.uint8))
    env = ExpandingObservations(Noise(space), [{"a": [1]}, {"b": [0]}, {"a": [0], "b": [1]}])
    for stage, shown in enumerate([[0, 1, 0, 0], [0, 1, 1, 0], [1, 1, 1, 1]]):
        env.set_stage(stage)
        observation = env.reset()[0]
        assert observation in env.observation_space
        assert [*(observation["a"] > 0), *observation["b"].any(axis=(1, 2))] == shown


def test_staged_discrete_observations():
    model = small(IncrementalDQN, ExpandingObservations(Noise(spaces.Discrete(4)), [[1, 3], [0, 2]])).learn(50)
    assert set(model.replay_buffer.observations[:50].ravel()) == {1, 3}
    before = model.q_values(np.array([1, 3]))
    model.next_stage()
    np.testing.assert_allclose(model.q_values(np.array([1, 3])), before, atol=1e-6)


@pytest.mark.parametrize(
    ("space", "unlocked"), [(box(2), [1, 3, 5]), (image(2, channels_last=True), [1, 3, 5]), (image(2), [1, 3, 5])]
)
def test_stages_are_seen_through_frame_stacking(space, unlocked):
    model = small(
        IncrementalDQN, VecFrameStack(make_vec_env(lambda: ExpandingObservations(Noise(space), [[1], [0]])), 3)
    ).learn(12)
    assert model.lineage.unlocked["features"][""] == unlocked
    assert np.flatnonzero(model._last_obs[0].reshape(6, -1).any(axis=1)).tolist() == unlocked


@pytest.mark.parametrize("groups", [[[0], [1]], [[0, 1], [1, 2]], [[], [0, 1, 2]], [0, 1, 2], [[0, 1], [2, 3]]])
def test_bad_groups_are_refused(groups):
    with pytest.raises(ValueError, match="groups must"):
        ExpandingActions(Noise(), groups)


@pytest.mark.parametrize("vec_env", [DummyVecEnv, SubprocVecEnv])
def test_success_advances_training_and_evaluation_envs_together(vec_env):
    def make(n_envs):
        options = {"start_method": "fork"} if vec_env is SubprocVecEnv else {}
        return make_vec_env(
            lambda: ExpandingActions(Noise(), [[0], [1], [2]]), n_envs, vec_env_cls=vec_env, vec_env_kwargs=options
        )

    env, eval_env = make(4), make(1)
    trigger = ExpandOnSuccess(eval_env, eval_freq=30, reward_threshold=[-7, -7, -6])
    model = small(DAEDQN, env).learn(120, trigger)
    assert trigger.passed_at == [32, 60]
    assert env.get_attr("stage") + eval_env.get_attr("stage") == [model.stage] * 5 == [2] * 5
    env.close()
    eval_env.close()


def test_dae_passes_a_small_expanding_world_and_stops():
    def make():
        return gym.make("ExpandingWorld-v0", max_dim=3)

    trigger = ExpandOnSuccess(make(), eval_freq=500)
    options = dict(
        gamma=0.7,
        batch_size=32,
        buffer_size=10_000,
        target_update_interval=100,
        min_epsilon=0.2,
        policy_kwargs={"net_arch": [64, 64]},
    )
    model = small(DAEDQN, make(), device="cpu", **options).learn(30_000, trigger)
    assert len(trigger.passed_at) == 3
    assert model.num_timesteps == trigger.passed_at[-1]
    assert evaluate(model, make(), 1)[::2] == ([3], [True])


def test_triggers_refuse_what_cannot_work():
    def staged(groups=([0, 1], [2])):
        return ExpandingActions(Noise(), groups)

    for agent, env, callback, message in [
        (DAEDQN, Noise(), ExpandAtSteps([5]), "0 more stages"),
        (DQN, staged(), ExpandAtSteps([5]), "needs an agent that can grow"),
        (DAEDQN, staged(), ExpandOnSuccess(Noise()), "not staged"),
        (DAEDQN, staged(), ExpandOnSuccess(staged([[0, 2], [1]])), "training env's groups"),
        (DAEDQN, staged(), ExpandOnSuccess(staged(), eval_freq=1), "reward_threshold"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            small(agent, env).learn(10, callback)


@pytest.mark.parametrize(
    ("env_id", "actions", "rewards", "ends"),
    [
        ("AsymmetricChain-v0", [1] * 10, [0, 0, 0, 0, 1] * 2, (True, False)),
        ("TrapChain-v0", [1, 1, 1, 2], [0, 1, 0, 0], (True, False)),
        ("AsymmetricChain-v0", [1, 1, 0], [0, 0, 0], (True, False)),
        ("SymmetricChain-v0", [1] * 5 + [0, 1, 1, 1, 1], [0, 0, 0, 0, 1] + [0] * 5, (False, True)),
    ],
)
def test_chains_by_hand(env_id, actions, rewards, ends):
    env = gym.make(env_id, n_tasks=2)
    env.reset()
    steps = [env.step(action) for action in actions]
    assert [step[1] for step in steps] == rewards
    assert [step[2:4] for step in steps] == [(False, False)] * (len(actions) - 1) + [ends]


@pytest.mark.parametrize("layout_seed", range(3))
def test_every_lava_room_is_solvable_and_lava_kills(layout_seed):
    env = gym.make("LavaWorld-v0", n_rooms=50, layout_seed=layout_seed, stall_probability=0)
    env.reset()
    steps = [env.step(MOVES.index((climb, 1))) for climb in np.diff(env.unwrapped.paths).ravel()]
    assert [step[1] for step in steps] == [0, 0, 0, 5] * 50
    assert [step[2] or step[3] for step in steps] == [False] * 199 + [True]
    env = gym.make("LavaWorld-v0", layout_seed=layout_seed, lava_share=1, stall_probability=0)
    env.reset()
    assert env.step(MOVES.index((1 if env.unwrapped.paths[0, 0] < 4 else -1, 0)))[1:3] == (0, True)


def test_grid_world_by_hand():
    env = gym.make("GridWorld-v0", size=3)
    seen = [env.reset()[0], *(env.step(action)[0] for action in (0, 2, 2, 1, 1, 1, 3))]
    assert (2 * np.array(seen)).tolist() == [[0, 1], [0, 1], [0, 0], [0, 0], [1, 0], [2, 0], [2, 0], [2, 1]]


@pytest.mark.parametrize("layout_seed", range(5))
def test_a_labyrinth_has_one_path_between_any_two_cells(layout_seed):
    is_open = ~gym.make("Labyrinth-v0", layout_seed=layout_seed).unwrapped.walls
    # 25 cells in one piece, joined by 24 openings, are a tree.
    assert is_open[1::2, 1::2].all() and is_open.sum() == 25 + 24 and ndimage.label(is_open)[1] == 1


def test_a_chain_that_shows_progress_tells_a_second_visit_from_the_first():
    env = gym.make("SymmetricChain-v0", n_tasks=2, task_length=2, shows_progress=True)
    assert [env.reset()[0], *(env.step(action)[0] for action in (1, 1, 0))] == [4, 5, 6 + 9, 5 + 9]
