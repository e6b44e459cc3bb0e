from types import SimpleNamespace

import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib.common.utils import quantile_huber_loss

from sb3_incremental.learning.categorical import (
    UNSEEN_LOGIT,
    categorical_cross_entropy,
    move_atoms,
    project_distribution,
)
from sb3_incremental.learning.quantile import quantile_huber
from sb3_incremental.learning.targets import advantage_rewards, best_next, bootstrapped, weighted_mean
from sb3_incremental.networks.heads import make_head
from sb3_incremental.networks.noisy import NoisyLinear, draw_noise

SUPPORT = th.tensor([-2.0, 0.0, 2.0])


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0.0, 1.0, [0.2, 0.3, 0.5]),  # Every value lands on an atom.
        (0.5, 0.5, [0.05, 0.5, 0.45]),  # -0.5, 0.5 and 1.5: 0.2 / 4, then 0.15 + 0.225 + 0.125, then 0.075 + 0.375.
        (1.0, 0.0, [0.0, 0.5, 0.5]),  # A terminal step.
        (3.0, 1.0, [0.0, 0.1, 0.9]),  # 1, 3 and 5, of which two are clipped.
    ],
)
def test_projection_by_hand(reward, discount, expected):
    projected = project_distribution(reward + discount * SUPPORT[None], th.tensor([[0.2, 0.3, 0.5]]), SUPPORT)
    assert projected[0].tolist() == pytest.approx(expected)


def test_projection_passes_nan_on():
    assert project_distribution(th.full((1, 3), th.nan), th.full((1, 3), 1 / 3), SUPPORT).isnan().any()


def test_cross_entropy_by_hand():
    logits = th.tensor([[0.25, 0.25, 0.5]]).log() + 7
    assert categorical_cross_entropy(logits, th.tensor([[0.5, 0.0, 0.5]])).item() == pytest.approx(1.5 * 0.693147)


def test_quantile_huber_by_hand():
    # Level 0.25 sees errors 0.5 and 3; level 0.75 sees -0.5 and 2.
    expected = (0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 0.125 + 0.75 * 1.5) / 2
    assert quantile_huber(th.tensor([[0.0, 1.0]]), th.tensor([[0.5, 3.0]])).item() == pytest.approx(expected)


@given(seed=st.integers(0, 1000), count=st.integers(1, 40), scale=st.sampled_from([0.1, 1.0, 50.0]))
def test_quantile_huber_has_contribs_value_and_gradient(seed, count, scale):
    quantiles, targets = scale * th.randn(2, 6, count, generator=th.Generator().manual_seed(seed))
    quantiles.requires_grad_()
    ours, theirs = quantile_huber(quantiles, targets).mean(), quantile_huber_loss(quantiles, targets)
    th.testing.assert_close(ours, theirs)
    th.testing.assert_close(th.autograd.grad(ours, quantiles), th.autograd.grad(theirs, quantiles))


@pytest.mark.parametrize("rows", [4, 32])
def test_noisy_layer_equals_the_papers_perturbed_weights(rows):
    layer, inputs = NoisyLinear(3, 2, sigma=0.5), th.randn(rows, 3)
    th.manual_seed(0)
    normal = th.randn(5)
    noise_in, noise_out = (normal.sign() * normal.abs().sqrt()).split([3, 2])
    weight, bias = (
        layer.weight + layer.weight_sigma * th.outer(noise_out, noise_in),
        layer.bias + layer.bias_sigma * noise_out,
    )
    th.manual_seed(0)
    th.testing.assert_close(layer(inputs, draw_noise(layer)), inputs @ weight.T + bias)
    th.testing.assert_close(layer(inputs), inputs @ layer.weight.T + layer.bias)


def test_dueling_head_by_hand():
    head = make_head(1, 3, [], dueling=True)
    with th.no_grad():
        head[0].value[0].bias.fill_(10)
        head[0].advantage[0].bias.copy_(th.tensor([1.0, 2.0, 6.0]))
    assert head(th.zeros(1, 1))[0].tolist() == pytest.approx([8, 9, 13])


def test_the_best_next_action_by_hand():
    target, online = th.tensor([[1.0, 5.0, 3.0]]), th.tensor([[9.0, 0.0, 7.0]])
    assert best_next(target, target).item() == 5
    assert best_next(target, online).item() == 1
    assert best_next(target, online, th.tensor([[False, True, True]])).item() == 3


def test_bootstrapped_values_and_quantiles_by_hand():
    rewards, discounts = th.tensor([1.0, 2.0]), th.tensor([0.5, 0.0])
    assert bootstrapped(rewards, discounts, th.tensor([4.0, 9.0])).tolist() == [3, 2]
    assert bootstrapped(rewards, discounts, th.tensor([[2.0, 6.0], [9.0, 9.0]])).tolist() == [[2, 4], [2, 2]]


def test_advantage_learning_by_hand():
    values = th.tensor([[1.0, 5.0], [1.0, 5.0]])
    assert advantage_rewards(th.tensor([1.0, 1.0]), values, th.tensor([0, 1]), 0.5).tolist() == [-1, 1]


def test_weighted_mean_by_hand():
    assert weighted_mean(th.tensor([2.0, 6.0]), None).item() == 4
    assert weighted_mean(th.tensor([2.0, 6.0]), th.tensor([1.0, 0.5])).item() == 2.5


@pytest.mark.parametrize("dueling", [False, True])
def test_wider_atoms_keep_a_distribution_where_it_was(dueling):
    head = make_head(1, 2, [], per_action=5, dueling=dueling)
    network = SimpleNamespace(q_net=head, support=th.linspace(0, 4, 5))
    logits = th.tensor([0.0, 1.0, 2.0, 3.0, 4.0])
    with th.no_grad():
        for parameter in head.parameters():
            parameter.zero_()
        if dueling:
            head[0].value[0].bias.copy_(logits)
        else:
            head[0].bias.copy_(logits.repeat_interleave(2))
    move_atoms(network, 0, 8, th.optim.Adam(head.parameters()))
    assert network.support.tolist() == [0, 2, 4, 6, 8]
    assert head(th.zeros(1, 1)).view(5, 2)[:, 1].tolist() == [0, 2, 4, 4 + UNSEEN_LOGIT, 4 + UNSEEN_LOGIT]
