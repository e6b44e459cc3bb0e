"""A million steps with 50 growths: does memory creep, and does the model slow down more than its larger
network must?
"""

import time

import gymnasium as gym
import psutil
import torch as th

from sb3_incremental import DAEDQN

GROWTHS, STEPS = 50, 1_000_000
STRETCH = STEPS // GROWTHS


def make_model():
    # A small buffer is soon full, so that any later rise in memory is a leak.
    return DAEDQN(
        "MlpPolicy", gym.make("ExpandingWorld-v0", max_dim=GROWTHS + 1), buffer_size=10_000, seed=0, device="cpu"
    )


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
            print(
                f"growth {model.stage}: {psutil.Process().memory_info().rss / 1e6:.0f} MB, {rate:,.0f} steps a second"
            )
    fresh = make_model()
    for _ in range(GROWTHS):
        fresh.next_stage()
    rates = [[steps_a_second(one) for one in (model, fresh)] for _ in range(3)][-1]
    print(f"At the last stage: {rates[0]:,.0f} steps a second, against {rates[1]:,.0f} for a new model of that size")


if __name__ == "__main__":
    main()
