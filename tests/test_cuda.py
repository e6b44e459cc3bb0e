"""What only a CUDA graph can get wrong. Where there is a GPU, most of the other tests run on it as well."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from toys import AGENTS, Noise, assert_same_weights, box, image, samples, small

from sb3_incremental import DAEDQN, DAERainbow
from sb3_incremental.fast import Captured
from sb3_incremental.learning.categorical import project_distribution

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs an NVIDIA GPU")

CUDA = th.device("cuda")


@pytest.mark.parametrize("preset", [None, "steady"])
@pytest.mark.parametrize("space", [box(3), image(4)], ids=["box", "image"])
@pytest.mark.parametrize("agent", AGENTS)
def test_graphs_are_the_default_and_a_seeded_run_repeats(agent, space, preset):
    first, second = [small(agent, Noise(space), preset=preset).learn(40) for _ in range(2)]
    assert first.device.type == "cuda"
    assert first.learner._step.captured.was_repeated
    assert_same_weights(first, second)


def test_a_distribution_is_projected_as_on_the_cpu():
    th.manual_seed(0)
    arguments = 3 * th.randn(32, 51), th.randn(32, 51).softmax(dim=1), th.linspace(-4, 5, 51)
    projected = project_distribution(*[tensor.cuda() for tensor in arguments])
    th.testing.assert_close(projected.cpu(), project_distribution(*arguments))


@pytest.mark.parametrize("gradient_steps", [1, 4])
def test_the_logged_loss_is_the_cpus_and_divergence_is_reported_at_once(gradient_steps):
    on_cpu, on_gpu = [small(DAEDQN, Noise(), device=device, learning_starts=99).learn(20) for device in ("cpu", "cuda")]
    losses = []
    for model in (on_cpu, on_gpu):
        model.set_random_seed(0)
        model.train(gradient_steps, 8)
        losses.append(model.logger.name_to_value["train/loss"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    next(on_gpu.q_net.parameters()).detach().fill_(th.nan)
    with pytest.raises(FloatingPointError):
        on_gpu.train(gradient_steps, 8)


def test_a_thread_may_capture_while_another_trains_with_noise():
    model = small(DAERainbow, Noise()).learn(20)
    with ThreadPoolExecutor(1) as pool:
        answers = [pool.submit(model.q_values, samples(box(3), count)) for count in range(1, 21)]
        while not answers[-1].done():
            model.train(5, 8)
    assert [answer.result().shape for answer in answers] == [(count, 3) for count in range(1, 21)]
    assert len(model._actor.predictor._values.recordings) == 20


def test_graphs_can_be_turned_off():
    assert not small(DAEDQN, Noise(), cuda_graphs=False).learn(20).learner._step.captured.recordings


class Uncapturable(BaseFeaturesExtractor):
    """Does something in training that no recorder sees, and that a capture does not survive."""

    replayable = True

    def __init__(self, observation_space, offend):
        super().__init__(observation_space, 3)
        self.dropout = nn.Dropout(0.2)
        self.offend = offend

    def forward(self, observations):
        if self.training:
            self.offend()
        return self.dropout(observations)


def run_out_of_memory():
    if th.cuda.is_current_stream_capturing():
        raise th.OutOfMemoryError("There is no room for a graph's pool.")


@pytest.mark.parametrize("offend", [th.cuda.synchronize, run_out_of_memory])
def test_training_goes_on_plainly_after_a_failed_capture(offend, caplog):
    def train(fast):
        policy_kwargs = dict(
            features_extractor_class=Uncapturable,
            features_extractor_kwargs=dict(offend=offend),
            optimizer_kwargs=dict(eps=1e-3),
        )
        return small(DAEDQN, Noise(), fast=fast, policy_kwargs=policy_kwargs).learn(150)

    with caplog.at_level("INFO", "sb3_incremental.fast"):
        fast = train(fast=True)
    assert caplog.text.count("its capture failed") == 1
    assert fast._actor._look.recordings
    assert th.cuda.current_stream() == th.cuda.default_stream()
    assert_same_weights(fast, train(fast=False), atol=2e-5)


def test_a_graph_outlives_others_that_were_captured_on_its_stream():
    def product():
        return Captured(lambda x: (x.t() @ x,), [], CUDA, enabled=True)

    # So long a sum is split up, and its parts go through cuBLAS's workspace.
    tall = np.ones((100_000, 32), np.float32)
    kept = product()
    kept(tall)
    # torch hands out 32 streams in turn.
    for _ in range(40):
        product()(tall)
    gc.collect()
    th.cuda.empty_cache()
    np.testing.assert_array_equal(kept.arrays(2 * tall)[0], 400_000)
    assert kept.was_repeated


def test_recording_again_and_again_takes_no_more_memory():
    model = small(DAEDQN, Noise()).learn(20)

    def reserved_after(n_changes):
        for _ in range(n_changes):
            model.max_grad_norm += 1
            model.train(60, 8)
        return th.cuda.memory_reserved()

    before = reserved_after(3)
    # A graph that was never freed would keep a block of at least 2 MiB.
    assert reserved_after(12) < before + 12 * (2 << 20)


@pytest.mark.parametrize(("source", "target"), [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_grown_agent_moves_between_devices(agent, source, target, tmp_path):
    model = small(agent, Noise(), preset="steady", device=source).learn(30)
    model.expand(Noise(n_actions=4)).learn(10, reset_num_timesteps=False)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    moved = agent.load(tmp_path / "model", Noise(n_actions=4), device=target)
    moved.load_replay_buffer(tmp_path / "replay")
    observations = samples(box(3))
    np.testing.assert_allclose(moved.q_values(observations), model.q_values(observations), atol=1e-4)
    moved.expand(Noise(n_actions=5)).learn(20, reset_num_timesteps=False)
    assert moved.device.type == target
    assert moved.learner._step.captured.was_repeated
