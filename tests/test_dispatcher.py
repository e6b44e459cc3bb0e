"""The dispatcher's rules, and what changes from one release to the next."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import sb3_incremental  # noqa: F401


def start(release, seed=0, **options):
    env = gym.make("Dispatcher-v0", release=release, **options)
    return env, named(env, env.reset(seed=seed)[0])


def named(env, observation):
    return dict(zip(env.unwrapped.feature_names, observation, strict=True))


def act(env, name):
    observation, reward, *_ = env.step(env.unwrapped.action_names.index(name))
    return named(env, observation), reward


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("release", [1, 2, 3, 4])
def test_every_release_is_a_valid_env(release):
    check_env(gym.make("Dispatcher-v0", release=release).unwrapped, skip_render_check=True)


def test_a_name_means_the_same_in_every_release():
    histories = []
    for release in (1, 2, 3, 4):
        env, _ = start(release)
        histories.append([act(env, name) for name in ("run_a", "run_c", "decline", "run_c", "run_b")])
    for history in histories[1:]:
        for (first, first_reward), (later, later_reward) in zip(histories[0], history, strict=True):
            assert later_reward == first_reward
            assert all(later[name] == first[name] for name in first.keys() - {"queued_ms"})


def test_rewards_follow_the_prices():
    env, job = start(2)
    next_job, reward = act(env, "cloud")
    assert reward == pytest.approx(job["pay_usd"] - job["cloud_usd"] - 3.5, abs=1e-5)
    after, reward = act(env, "boost_a")
    assert reward == pytest.approx(next_job["pay_usd"] - 0.02 * next_job["power_usd_mwh"], abs=1e-5)
    assert after["queue_a_s"] == pytest.approx(max(next_job["work_s"] / 2.5 - 20, 0), abs=1e-4)
    assert [act(env, "run_c")[1] for _ in range(10)][-1] == -6


def test_only_the_masked_env_has_outages_and_it_refuses_a_masked_action():
    assert not start(2)[0].has_wrapper_attr("action_masks")
    env, _ = start(2, masks=True)
    while env.unwrapped.action_masks()[1]:
        act(env, "decline")
    assert np.array_equal(env.unwrapped.action_masks()[[0, 4, 5]], [True, True, False])
    with pytest.raises(ValueError, match="server a is down"):
        act(env, "run_a")
