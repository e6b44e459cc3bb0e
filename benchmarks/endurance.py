"""A million steps with 50 growths: does memory creep, and is the grown model as fast as a new one?"""

import time

import gymnasium as gym
import psutil
import torch as th

from sb3_incremental import DAEDQN

GROWTHS = 50
STEPS = 1_000_000
STRETCH = STEPS // GROWTHS


def make_model():
    env = gym.make("ExpandingWorld-v0", max_dim=GROWTHS + 1)
    # A small buffer is soon full, so that any later rise in memory is a leak.
    return DAEDQN("MlpPolicy", env, buffer_size=10_000, seed=0, device="cpu")


def steps_a_second(model):
    start = time.perf_counter()
    model.learn(STRETCH, reset_num_timesteps=False)
    return STRETCH / (time.perf_counter() - start)


def main():
    th.set_num_threads(1)
    model = make_model()
    for _ in range(GROWTHS):
        rate = steps_a_second(model)
        model.next_stage()
        if model.stage % 10 == 0 or model.stage == 1:
            megabytes = psutil.Process().memory_info().rss / 1e6
            print(f"Growth {model.stage}: {megabytes:.0f} MB, {rate:,.0f} steps a second")
    fresh = make_model()
    for _ in range(GROWTHS):
        fresh.next_stage()
    # The first two rounds fill the new model's buffer and let its weights settle.
    for _ in range(3):
        grown_rate = steps_a_second(model)
        fresh_rate = steps_a_second(fresh)
    print(f"At the last stage: {grown_rate:,.0f} steps a second, against {fresh_rate:,.0f} for a new model")


if __name__ == "__main__":
    main()
