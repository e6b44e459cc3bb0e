"""What is known to be safe to record. Anything else runs as it is written."""

import pkgutil
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch as th
from torch import nn

# Every private part of torch that recording needs. Any release may drop one.
PRIVATE_API = (
    "torch._C:_InferenceMode",
    "torch._C:_is_any_autocast_enabled",
    "torch._C:_len_torch_dispatch_stack",
    "torch._C:_len_torch_function_stack",
    "torch._ops:OpOverload",
    "torch:_foreach_div_",
    "torch:_fused_adam_",
    "torch:_fused_adamw_",
    "torch:ops.aten.mm.default._schema",
    "torch:ops.aten.mm.default.op",
    "torch:Tensor._backward_hooks",
    "torch:Tensor._post_accumulate_grad_hooks",
    "torch.nn.modules.module:_global_forward_hooks",
    "torch.optim.optimizer:_global_optimizer_pre_hooks",
    "torch.utils._python_dispatch:TorchDispatchMode",
)
PRIVATE_CUDA_API = ("torch._C:_cuda_clearCublasWorkspaces", "torch._C:_cuda_endAllocateToPool")

# What the modules of these packages do depends only on their attributes and on the shapes of their inputs.
TORCH_LAYERS = "torch.nn.modules."
PACKAGES = (TORCH_LAYERS, "stable_baselines3.", "sb3_contrib.", "sb3_incremental.")
TORCH_FUNCTIONS = ("torch", "torch.nn.functional", "torch._C._nn")
HOOK_TABLES = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks", "pre_hooks", "post_hooks")

# Beside views and pointwise operations: those whose results have fixed shapes, and depend on nothing but their
# arguments and torch's random generator. Each name also stands for its in-place form and its backward pass.
OPERATIONS = frozenset(
    """
    _to_copy _unsafe_view cat clone copy detach flip floor_divide repeat roll stack tril triu unsafe_split
    arange eye fill full full_like linspace new_full new_ones new_zeros ones ones_like scalar_tensor zero zeros
    zeros_like empty empty_like empty_strided new_empty new_empty_strided
    bernoulli native_dropout normal rand rand_like randn randn_like uniform
    embedding embedding_dense gather index_add index_select masked_fill scatter scatter_add select slice take
    all amax amin any argmax argmin cumsum linalg_vector_norm logsumexp max mean min sort std sum topk var var_mean
    addmm addmv baddbmm bmm convolution dot mm mv
    _log_softmax _safe_softmax _softmax _prelu_kernel celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh
    leaky_relu log_sigmoid log_sigmoid_forward mish silu softplus softshrink threshold
    _fused_rms_norm cudnn_batch_norm native_batch_norm native_group_norm native_layer_norm
    _adaptive_avg_pool2d adaptive_max_pool2d avg_pool2d max_pool2d_with_indices
    constant_pad_nd pixel_shuffle pixel_unshuffle reflection_pad2d replication_pad2d upsample_nearest2d
    _native_multi_head_attention _scaled_dot_product_flash_attention_for_cpu _transformer_encoder_layer_fwd
    binary_cross_entropy_with_logits huber_loss mse_loss nll_loss nll_loss_forward smooth_l1_loss
    _foreach_add _foreach_copy _foreach_div _foreach_lerp _foreach_mul _foreach_norm _fused_adam _fused_adamw
    """.split()  # noqa: SIM905
)
INDEXING = frozenset({"index", "index_put", "index_put_", "_index_put_impl_"})
# These change a tensor's shape in place, and leave its memory alone.
RESHAPES = frozenset({"as_strided_", "squeeze_", "t_", "transpose_", "unsqueeze_"})


def can_record(device: th.device) -> bool:
    """Whether this release of torch can make recordings on this device."""
    if device.type == "cuda":
        return _all_exist(PRIVATE_API + PRIVATE_CUDA_API)
    return device.type == "cpu" and _all_exist(PRIVATE_API)


@cache
def _all_exist(names: tuple[str, ...]) -> bool:
    try:
        for name in names:
            pkgutil.resolve_name(name)
    except ImportError, AttributeError:
        return False
    return True


def in_special_mode() -> bool:
    """Whether the caller has asked torch to alter or to watch each operation, which a repeat would ignore."""
    return bool(
        th._C._is_any_autocast_enabled()
        or th._C._len_torch_dispatch_stack()
        or th._C._len_torch_function_stack()
        or th.is_anomaly_enabled()
    )


def is_known_module(module: nn.Module) -> bool:
    """Whether the module, apart from its children, runs the same operations for as long as its attributes stay."""
    kind = type(module)
    functions = {name: value for name, value in vars(module).items() if callable(value)}
    if any(callable(getattr(kind, name, None)) for name in functions):
        # One of its methods has been replaced.
        return False
    if hasattr(module, "replayable"):
        return bool(module.replayable)
    if not (kind.__module__.startswith(PACKAGES) and kind.forward.__module__.startswith(PACKAGES)):
        return False
    if kind.__module__.startswith(TORCH_LAYERS):
        # Such as the activation of a transformer layer.
        return all(getattr(function, "__module__", None) in TORCH_FUNCTIONS for function in functions.values())
    return True


def is_known_operation(operation: th._ops.OpOverload, args: Sequence[Any]) -> bool:
    name = operation.overloadpacket.__name__
    if operation.namespace == "sb3_incremental":
        return True
    if operation.namespace != "aten" or th.Tag.data_dependent_output in operation.tags:
        return False
    if th.Tag.inplace_view in operation.tags:
        return name in RESHAPES
    if name in INDEXING:
        # The work depends on the values in a mask, but not on those in a tensor of positions.
        return all(index is None or index.dtype in (th.int32, th.int64) for index in args[1])
    family = name.removesuffix("_").removesuffix("_data").removesuffix("_backward")
    return operation.is_view or family in OPERATIONS or _is_pointwise(family)


@cache
def _is_pointwise(name: str) -> bool:
    """torch has tagged only some of the overloads of each pointwise operation."""
    if not hasattr(th.ops.aten, name):
        return False
    packet = getattr(th.ops.aten, name)
    return any(th.Tag.pointwise in getattr(packet, overload).tags for overload in packet.overloads())


def is_known_tensor(tensor: th.Tensor) -> bool:
    """Whether it is a dense tensor with memory of its own, unlike a lazy layer's weight or a sparse gradient."""
    return type(tensor) in (th.Tensor, nn.Parameter) and tensor.layout == th.strided and not tensor.is_nested


def hook_tables(owners: Sequence[object]) -> list[dict[int, Any]]:
    """The tables in which these modules, optimisers or parts of torch keep the hooks that a call would run."""
    return [
        table
        for owner in owners
        for name, table in vars(owner).items()
        if name.endswith(HOOK_TABLES) and "state_dict" not in name and isinstance(table, dict)
    ]
