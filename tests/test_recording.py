"""Recorded functions and gradient steps against plain PyTorch, on any layers and through any change."""

import copy
import random
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest
import torch as th
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.optim.optimizer import register_optimizer_step_post_hook

from sb3_incremental.fast import Captured, GradientStep, captured, known

CPU = th.device("cpu")
DEVICE = th.device("cuda" if th.cuda.is_available() else "cpu")
WIDTH = 16
# Adam's default ε would blow up the rounding errors of gradients near zero.
ADAM = partial(th.optim.Adam, lr=1e-2, eps=1e-3)


class First(nn.Module):
    """Lets a layer that returns a tuple stand in a ``Sequential``."""

    replayable = True

    def __init__(self, layer, n_inputs=1):
        super().__init__()
        self.layer = layer
        self.n_inputs = n_inputs

    def forward(self, inputs):
        return self.layer(*[inputs] * self.n_inputs)[0]


def on_sequences(*layers):
    return nn.Sequential(nn.Unflatten(1, (4, 4)), *layers, nn.Flatten())


def on_images(*layers):
    return nn.Sequential(nn.Unflatten(1, (1, 4, 4)), nn.Conv2d(1, 4, 3, padding=1), *layers, nn.Flatten())


def linear():
    return nn.Linear(WIDTH, WIDTH)


ACTIVATIONS = "CELU ELU GELU Hardswish Hardtanh LeakyReLU LogSigmoid Mish PReLU ReLU SELU SiLU Softplus Softsign Tanh"
RECORDED_LAYERS = {name: getattr(nn, name) for name in ACTIVATIONS.split()} | {
    "ReLU in place": lambda: nn.Sequential(linear(), nn.ReLU(inplace=True)),
    "GLU": lambda: nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH, bias=False), nn.GLU()),
    "Softmax": lambda: nn.Softmax(dim=1),
    "Dropout": lambda: nn.Dropout(0.3),
    "AlphaDropout": lambda: nn.AlphaDropout(0.3),
    "BatchNorm": lambda: nn.BatchNorm1d(WIDTH),
    "bare BatchNorm": lambda: nn.BatchNorm1d(WIDTH, affine=False),
    "LayerNorm": lambda: nn.LayerNorm(WIDTH),
    "bare LayerNorm": lambda: nn.LayerNorm(WIDTH, elementwise_affine=False),
    "RMSNorm": lambda: nn.RMSNorm(WIDTH),
    "LazyLinear": lambda: nn.LazyLinear(WIDTH),
    "LazyBatchNorm": nn.LazyBatchNorm1d,
    "GRU": lambda: on_sequences(First(nn.GRU(4, 2, batch_first=True, bidirectional=True))),
    "RNN": lambda: on_sequences(First(nn.RNN(4, 4, 2, batch_first=True, dropout=0.2))),
    "attention": lambda: on_sequences(First(nn.MultiheadAttention(4, 2, batch_first=True), n_inputs=3)),
    "transformer": lambda: on_sequences(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)),
    "Conv1d": lambda: on_sequences(nn.Conv1d(4, 4, 3, padding=1, groups=2)),
    "InstanceNorm": lambda: on_images(nn.InstanceNorm2d(4, track_running_stats=True), nn.AvgPool2d(2)),
    "GroupNorm": lambda: on_images(nn.GroupNorm(2, 4), nn.MaxPool2d(2)),
    "Dropout2d": lambda: on_images(nn.Dropout2d(0.3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(2)),
    "channels last": lambda: on_images(nn.Conv2d(4, 4, 3)).to(memory_format=th.channels_last),
    "ConvTranspose": lambda: on_images(nn.AdaptiveAvgPool2d(1), nn.ConvTranspose2d(4, 4, 2)),
}
OTHER_LAYERS = {
    "LSTM": lambda: on_sequences(First(nn.LSTM(4, 4, batch_first=True))),
    "RReLU": nn.RReLU,
    "averaging BatchNorm": lambda: nn.BatchNorm1d(WIDTH, momentum=None),
    "weight_norm": lambda: parametrizations.weight_norm(linear()),
    "spectral_norm": lambda: parametrizations.spectral_norm(linear()),
    "hooked spectral_norm": lambda: nn.utils.spectral_norm(linear()),
}
LAYERS = RECORDED_LAYERS | OTHER_LAYERS
PLAIN_ON_A_GPU = {"GRU", "RNN"}


class Trainer:
    """Fits a network to random targets, and predicts after each step."""

    def __init__(self, layers, fast, make_optimizer=ADAM):
        th.manual_seed(0)
        self.network = nn.Sequential(linear(), *[LAYERS[name]() for name in layers], nn.Linear(WIDTH, 2))
        self.network.to(DEVICE).eval()
        self.optimizer = make_optimizer(self.network.parameters())
        self.scale = 1.0
        self.step = GradientStep(
            self.loss, self.optimizer, [self.network], max_grad_norm=0.5, fast=fast, depends_on=lambda: self.scale
        )
        self.predict = Captured(lambda inputs: (self.network(inputs),), [self.network], DEVICE, fast)
        self.rng = np.random.default_rng(0)
        self.history = []

    def loss(self, inputs, targets):
        self.network.train()
        outputs = self.network(inputs)
        self.network.eval()
        return (self.scale * nn.functional.mse_loss(outputs, targets),)

    def train(self, n_steps):
        for _ in range(n_steps):
            inputs = self.rng.normal(size=(8, WIDTH)).astype(np.float32)
            targets = self.rng.normal(size=(8, 2)).astype(np.float32)
            self.history.append(self.step(inputs, targets)[0].item())
            self.history.extend(self.predict.arrays(inputs[:3])[0].flat)
        return self

    def outcome(self):
        gradients = {name: parameter.grad for name, parameter in self.network.named_parameters()}
        return {"history": th.tensor(self.history), "state": self.network.state_dict(), "gradients": gradients}


def assert_same_outcome(fast, plain):
    th.testing.assert_close(fast.outcome(), plain.outcome(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer_trains_as_it_does_plainly(layer):
    fast = Trainer([layer], fast=True).train(4)
    assert_same_outcome(fast, Trainer([layer], fast=False).train(4))
    if layer in RECORDED_LAYERS and (DEVICE == CPU or layer not in PLAIN_ON_A_GPU):
        assert fast.step.captured.recordings
        assert fast.predict.recordings


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_train_as_they_do_plainly(seed):
    layers = random.Random(seed).sample(list(RECORDED_LAYERS if seed % 2 else LAYERS), 4)
    assert_same_outcome(Trainer(layers, fast=True).train(4), Trainer(layers, fast=False).train(4))


def first(trainer):
    return trainer.network[0]


def group(trainer):
    return trainer.optimizer.param_groups[0]


def halved(module, inputs, output):
    return output / 2


def halve_gradient(parameter):
    parameter.grad.mul_(0.5)


def shrink_weights(optimizer, args, kwargs):
    optimizer.param_groups[0]["params"][0].data.mul_(0.9)


def split_groups(trainer):
    trainer.optimizer.add_param_group({"params": [group(trainer)["params"].pop(0)], "lr": 0.1})


def reload_optimizer(trainer):
    saved = copy.deepcopy(trainer.optimizer.state_dict())
    saved["state"][0]["exp_avg"] *= -1
    trainer.optimizer.load_state_dict(saved)


def own_step(trainer):
    trainer.optimizer.zero_grad()
    first(trainer).weight.sum().backward()
    trainer.optimizer.step()


CHANGES = {
    "a Python value": lambda t: setattr(t, "scale", 0.1),
    "Dropout.p": lambda t: setattr(t.network[1], "p", 0.0),
    "BatchNorm.momentum": lambda t: setattr(t.network[2], "momentum", 0.9),
    "a buffer": lambda t: setattr(t.network[2], "running_var", th.full_like(t.network[2].running_var, 4)),
    "a layer": lambda t: t.network.__setitem__(1, nn.Tanh()),
    "one more layer": lambda t: t.network.append(nn.Tanh()),
    "one less layer": lambda t: t.network.__delitem__(1),
    "a forward method": lambda t: setattr(t.network[1], "forward", lambda inputs: inputs * len(t.history) / 50),
    "a parameter": lambda t: setattr(first(t), "weight", nn.Parameter(first(t).weight.detach().clone())),
    "a parameter's data": lambda t: setattr(first(t).weight, "data", first(t).weight.data * 2),
    "a parameter's strides": lambda t: setattr(first(t).weight, "data", first(t).weight.data.t()),
    "freezing": lambda t: first(t).requires_grad_(False),
    "pruning": lambda t: prune.l1_unstructured(first(t), "weight", 0.5),
    "a parametrization": lambda t: nn.utils.parametrize.register_parametrization(first(t), "weight", nn.Softplus()),
    "a forward hook": lambda t: first(t).register_forward_hook(halved),
    "a backward hook": lambda t: t.network[3].register_full_backward_pre_hook(lambda _, grads: (-grads[0],)),
    "a global hook": lambda t: nn.modules.module.register_module_forward_hook(halved),
    "a tensor hook": lambda t: first(t).weight.register_hook(th.neg),
    "an accumulation hook": lambda t: first(t).weight.register_post_accumulate_grad_hook(halve_gradient),
    "an optimiser hook": lambda t: t.optimizer.register_step_pre_hook(shrink_weights),
    "a global optimiser hook": lambda t: register_optimizer_step_post_hook(shrink_weights),
    "max_grad_norm": lambda t: setattr(t.step, "max_grad_norm", 1e-3),
    "the learning rate": lambda t: group(t).update(lr=0.1),
    "a scheduler": lambda t: th.optim.lr_scheduler.ConstantLR(t.optimizer, 0.1),
    "betas": lambda t: group(t).update(betas=(0.1, 0.5)),
    "maximize": lambda t: group(t).update(maximize=True),
    "decoupled decay": lambda t: group(t).update(weight_decay=1.0, decoupled_weight_decay=True),
    "a second group": split_groups,
    "clearing the state": lambda t: t.optimizer.state.clear(),
    "one parameter's state": lambda t: t.optimizer.state[first(t).weight].clear(),
    "a step count": lambda t: t.optimizer.state[first(t).weight].update(step=th.tensor(100.0)),
    "loading the state": reload_optimizer,
    "a step of the user's own": own_step,
}


@pytest.fixture(scope="module")
def unchanged():
    return Trainer(["Dropout", "BatchNorm"], fast=False).train(7)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_has_the_effect_that_it_has_plainly(change, unchanged):
    def train(fast):
        trainer = Trainer(["Dropout", "BatchNorm"], fast).train(2)
        handle = CHANGES[change](trainer)
        trainer.train(3)
        if isinstance(handle, th.utils.hooks.RemovableHandle):
            handle.remove()
        return trainer.train(2)

    fast = train(fast=True)
    assert_same_outcome(fast, train(fast=False))
    assert not np.allclose(fast.history, unchanged.history, atol=1e-3)


@pytest.mark.parametrize(
    "make_optimizer",
    [
        partial(th.optim.AdamW, lr=1e-2, eps=1e-3, weight_decay=0.5),
        partial(ADAM, weight_decay=0.1),
        partial(ADAM, amsgrad=True),
        partial(th.optim.RMSprop, eps=1e-3, momentum=0.5),
        partial(th.optim.SGD, lr=0.1, momentum=0.5, nesterov=True),
    ],
)
def test_other_optimisers_step_as_they_do_plainly(make_optimizer):
    fast = Trainer(["Tanh"], True, make_optimizer).train(4)
    assert_same_outcome(fast, Trainer(["Tanh"], False, make_optimizer).train(4))
    assert fast.step.captured.recordings


def test_a_hook_runs_on_every_step_of_a_burst():
    trainer = Trainer(["Tanh"], fast=True).train(3)
    calls = []
    first(trainer).register_forward_hook(lambda *arguments: calls.append(1))
    for number in range(3):
        trainer.step(np.ones((8, WIDTH), np.float32), np.ones((8, 2), np.float32), unchanged=number > 0)
    assert len(calls) == 3


def test_a_patched_class_is_obeyed(monkeypatch):
    layer = nn.ReLU()
    function = Captured(lambda x: (layer(x),), [layer], CPU, enabled=True)
    assert function(np.ones(1))[0].item() == 1
    factors = iter([2, 3])
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, inputs: inputs * next(factors))
    assert [function(np.ones(1))[0].item() for _ in range(2)] == [2, 3]


def test_a_callers_modes_are_obeyed():
    trainer = Trainer(["Tanh"], fast=True)
    inputs = np.ones((3, WIDTH), np.float32)
    with th.inference_mode():
        trainer.train(1)
    with th.autocast(DEVICE.type, th.bfloat16):
        assert trainer.predict(inputs)[0].dtype == th.bfloat16
    assert_same_outcome(trainer.train(2), Trainer(["Tanh"], fast=False).train(3))


def test_a_repeat_rounds_exactly_as_the_recorded_call_did():
    th.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 256), nn.LayerNorm(256), nn.Linear(256, 256), nn.Linear(256, 2))
    step = GradientStep(lambda x: (network(x).square().mean(),), th.optim.SGD(network.parameters(), 0), [network])
    inputs = th.randn(64, 4).numpy()

    def gradients():
        step(inputs)
        return [parameter.grad.clone() for parameter in network.parameters()]

    th.testing.assert_close(gradients(), gradients(), atol=0, rtol=0)


EXPRESSIONS = [
    lambda x: (x + 1).relu() + (x * 2).t().relu() + (x - 1)[1:].relu().sum() + (x / 2)[:2].relu().sum() + x.relu(),
    lambda x: 2 - x / 3 + 1 / x,
    lambda x: th.add(x, x.t(), alpha=2).sub_(1, alpha=3).div_(0.3, rounding_mode="floor"),
    lambda x: x.long() * 2 + x.double() / 3 + (x > 0) * 1.5,
    lambda x: x.clamp(max=0.5).clamp_(min=x[0]).lerp(x, 0.3).addcmul(x, x, value=2),
    lambda x: x.sum() + x.mean() + x.sum(dim=0, dtype=th.float64) + x.mean(dim=(0, 1), keepdim=True),
    lambda x: x.argmax() + x.amax() + x.max(dim=1).values + x.sort().indices + x.std(dim=0),
    lambda x: th.cat([x, x.softmax(0)], dim=1)[x.argmax(dim=0)],
    lambda x: th.addmv(x[0], x, x[1], alpha=-1) + th.addmm(x, x, x, beta=2) + x @ x[2],
    lambda x: th.where(x > 0, x, 0.1).masked_fill(x < -1, 5) * th.arange(4) + th.eye(4),
    lambda x: th.mul(x, 2, out=th.empty(4, 4)).t_().unsqueeze_(0) + th.randn(4) * th.rand_like(x),
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_a_repeat_gives_exactly_what_the_function_does(expression):
    function = Captured(lambda x: (expression(x),), [], CPU, enabled=True)
    for seed in range(3):
        inputs = np.random.default_rng(seed).normal(size=(4, 4)).astype(np.float32)
        th.manual_seed(seed)
        expected = expression(th.tensor(inputs))
        th.manual_seed(seed)
        th.testing.assert_close(function(inputs)[0], expected, atol=0, rtol=0)
    assert function.recordings


@pytest.mark.parametrize("name", ["mse_loss", "huber_loss", "smooth_l1_loss", "binary_cross_entropy_with_logits"])
def test_a_mean_loss_repeats_without_a_warning(name, capfd):
    loss = getattr(nn.functional, name)
    function = Captured(lambda x: (loss(x, x / 2),), [], CPU, enabled=True)
    for value in (0.1, 0.4):
        inputs = np.full((4, 2), value, np.float32)
        assert function(inputs)[0] == loss(th.tensor(inputs), th.tensor(inputs / 2))
    assert function.was_repeated
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("read", [float, lambda x: x.tolist(), lambda x: x.numpy(), np.asarray])
def test_a_function_that_branches_on_values_is_not_repeated(read):
    function = Captured(lambda x: (x + 1 if read(x.sum()) > 0 else x - 1,), [], CPU, enabled=True)
    assert [function(np.array([value]))[0].item() for value in (1.0, -1.0, 2.0)] == [2, -2, 3]


def test_a_function_whose_shapes_depend_on_values_is_not_repeated():
    function = Captured(lambda x: (x[x > 0].sum(),), [], CPU, enabled=True)
    assert [function(np.array(values))[0].item() for values in ([1.0, -1.0], [1.0, 2.0])] == [1, 3]


@pytest.mark.parametrize("constant", [lambda: th.ones(1), lambda: th.tensor([1.0])])
def test_a_constant_that_is_changed_in_place_is_made_afresh(constant):
    function = Captured(lambda x: (constant().add_(x),), [], CPU, enabled=True)
    assert [function(np.array([value], np.float32))[0].item() for value in (1, 2, 3)] == [2, 3, 4]
    assert function.recordings


def test_a_module_that_changes_itself_is_not_repeated_whatever_it_promises():
    class Counting(nn.Module):
        replayable = True
        calls = 0

        def forward(self, inputs):
            self.calls += 1
            return (inputs * self.calls,)

    module = Counting()
    function = Captured(module, [module], CPU, enabled=True)
    assert [function(np.ones(1))[0].item() for _ in range(6)] == [1, 2, 3, 4, 5, 6]


def test_recording_pauses_while_something_changes_on_every_call():
    layer = nn.LeakyReLU()
    function = Captured(lambda x: (layer(x),), [layer], CPU, enabled=True)
    for slope in range(10):
        layer.negative_slope = slope
        assert function(-np.ones(1))[0].item() == -slope
    assert not function.recordings
    for _ in range(captured.STEADY_CALLS):
        function(-np.ones(1))
    assert function.recordings


def test_recordings_keep_to_their_memory_budget():
    function = Captured(lambda x: ((x + 1) * 2,), [], CPU, enabled=True, max_bytes=3000)
    for size in (100, 101, 20, 101, 100):
        np.testing.assert_array_equal(function(np.full(size, size, float))[0], np.full(size, 2 * size + 2))
    # An input and two results, of 8 bytes a number.
    assert [recording.n_bytes for recording in function.recordings] == [2400, 480]


def test_an_array_that_points_into_a_result_stays_valid():
    function = Captured(lambda x: (nn.functional.layer_norm(x, [2]),), [], CPU, enabled=True)
    view = function(np.array([[0.0, 2.0]]))[0].numpy()
    function(np.array([[2.0, 0.0]]))
    np.testing.assert_allclose(view, [[1, -1]], atol=1e-4)


@pytest.mark.parametrize("fast", [True, False])
def test_a_thread_that_predicts_never_meets_the_training_mode_of_another(fast):
    trainer = Trainer(["Dropout"], fast)
    inputs = np.ones((3, WIDTH), np.float32)
    group(trainer)["lr"] = 0.0
    expected = trainer.predict.arrays(inputs)
    answers = []
    thread = threading.Thread(target=lambda: answers.append(trainer.predict.arrays(inputs)))

    def loss(inputs):
        trainer.network.train()
        # A CUDA graph runs this twice, the second time to capture it.
        if thread.ident is None:
            thread.start()
        thread.join(timeout=0.05)
        outputs = trainer.network(inputs)
        trainer.network.eval()
        return (outputs.sum(),)

    GradientStep(loss, trainer.optimizer, [trainer.network], fast=fast)(inputs)
    thread.join()
    np.testing.assert_array_equal(answers, [expected])


def test_threads_that_share_a_function_get_their_own_answers():
    function = Captured(lambda x: ((x @ x).sum(),), [], CPU, enabled=True)
    answers = {}

    def ask(number):
        answers[number] = {function.arrays(np.full((64, 64), number, float))[0].item() for _ in range(100)}

    threads = [threading.Thread(target=ask, args=(number,)) for number in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert answers == {number: {64**3 * number**2} for number in (1, 2, 3)}


def test_a_copy_records_its_own_tensors():
    layer = nn.Linear(1, 1, bias=False)
    function = Captured(layer, [layer], CPU, enabled=True)
    function(np.ones(1, np.float32))
    layer_copy, function_copy = copy.deepcopy((layer, function))
    nn.init.constant_(layer_copy.weight, 7)
    assert function_copy(np.ones(1, np.float32)).item() == 7


def test_other_devices_run_plainly():
    assert not known.can_record(th.device("mps"))


WITHOUT_PRIVATE_API = """
import sys
import torch, torch._dynamo
del torch._fused_adam_, torch._C._is_any_autocast_enabled
sys.modules["torch.utils._python_dispatch"] = None
from sb3_incremental import DAEDQN

def weights(fast):
    model = DAEDQN("MlpPolicy", "CartPole-v1", learning_starts=8, seed=0, fast=fast, buffer_size=100)
    return model.learn(30).policy.parameters_to_vector()

assert (weights(True) == weights(False)).all()
"""


def test_a_torch_without_the_private_api_imports_and_trains_plainly():
    subprocess.run([sys.executable, "-c", WITHOUT_PRIVATE_API], check=True)
