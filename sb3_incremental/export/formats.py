"""The two kinds of file. Each turns a traced program into bytes, and runs such bytes as its users will."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch as th

from sb3_incremental.export.signature import Signature
from sb3_incremental.spaces import from_entries

METADATA_FILE = "metadata.json"
ONNX_PACKAGES = ("onnx", "onnxruntime", "onnxscript")

#: Takes an array for each of a signature's inputs, and gives the actions.
Runner = Callable[[list[np.ndarray]], np.ndarray]


def as_arguments(signature: Signature, inputs: list[Any]) -> tuple[Any, ...]:
    """The arguments of the traced program, from one value for each input."""
    observation = from_entries(dict(zip(signature.observations, inputs, strict=False)))
    if signature.mask is None:
        return (observation,)
    return observation, inputs[-1]


def trace(policy: th.nn.Module, signature: Signature, example: list[np.ndarray]) -> th.export.ExportedProgram:
    """A program for batches of any size. It keeps ``example``, whose batch must be larger than one."""
    batch = th.export.Dim("batch", min=1)
    arguments = as_arguments(signature, [th.tensor(array) for array in example])
    shapes = as_arguments(signature, [{0: batch}] * len(example))
    remedy = "A custom forward pass must not use len(), NumPy, or a condition on a tensor's values"
    with _refusing_failure("traced for batches of any size", remedy):
        program = th.export.export(policy, arguments, dynamic_shapes=shapes)
    for node in program.graph.nodes:
        # It holds the paths of source files on this machine.
        node.meta.pop("stack_trace", None)
    return program


class Format(Protocol):
    def encode(self, program: th.export.ExportedProgram, signature: Signature, metadata: dict[str, Any]) -> bytes: ...

    def runner(self, content: bytes, signature: Signature) -> Runner: ...


class TorchProgram:
    def encode(self, program: th.export.ExportedProgram, signature: Signature, metadata: dict[str, Any]) -> bytes:
        file = io.BytesIO()
        th.export.save(program, file, extra_files={METADATA_FILE: json.dumps(metadata)})
        return file.getvalue()

    def runner(self, content: bytes, signature: Signature) -> Runner:
        module = th.export.load(io.BytesIO(content)).module()

        def run(inputs: list[np.ndarray]) -> np.ndarray:
            return module(*as_arguments(signature, [th.tensor(array) for array in inputs])).numpy()

        return run


class Onnx:
    def __init__(self) -> None:
        missing = [package for package in ONNX_PACKAGES if find_spec(package) is None]
        if missing:
            raise ValueError(
                f"ONNX export needs {', '.join(missing)}. "
                'Run pip install "sb3_incremental[onnx]", or export to a .pt2 file.'
            )

    def encode(self, program: th.export.ExportedProgram, signature: Signature, metadata: dict[str, Any]) -> bytes:
        import onnx

        with _quietly(), _refusing_failure("converted to ONNX", "Export it to a .pt2 file instead"):
            converted = th.onnx.export(program, verbose=False)
        assert converted is not None
        # Inner values have names like "linear" and "cat", which the keys of an observation could have too.
        model = onnx.compose.add_prefix(converted.model_proto, "policy/")
        graph = model.graph
        for value, one in zip(graph.input, signature.inputs, strict=True):
            graph.node.insert(0, onnx.helper.make_node("Identity", [one.name], [value.name]))
            value.name = one.name
        (action,) = graph.output
        graph.node.append(onnx.helper.make_node("Identity", [action.name], [signature.action.name]))
        action.name = signature.action.name
        for value in (*graph.input, action):
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
        # The inner values' shapes still call the batch by the tracer's name, and runtimes can infer them.
        graph.ClearField("value_info")
        onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})
        return model.SerializeToString()

    def runner(self, content: bytes, signature: Signature) -> Runner:
        import onnxruntime

        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        names = [one.name for one in signature.inputs]

        def run(inputs: list[np.ndarray]) -> np.ndarray:
            (actions,) = session.run(None, dict(zip(names, inputs, strict=True)))
            return actions

        return run


def format_of(path: Path) -> Format:
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file, such as {path / 'policy.onnx'}.")
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        return Onnx()
    if suffix == ".pt2":
        return TorchProgram()
    raise ValueError(f"Cannot tell which format {path} should have. End it in .onnx, or in .pt2 for torch.export.")


@contextmanager
def _refusing_failure(step: str, remedy: str) -> Iterator[None]:
    """PyTorch's own errors fill pages. The first line of the innermost one names the cause."""
    try:
        yield
    except RuntimeError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        first_line, _, _ = str(cause).strip().partition("\n")
        raise ValueError(f"The network cannot be {step}: {first_line.rstrip('.')}. {remedy}.") from error


@contextmanager
def _quietly() -> Iterator[None]:
    """The converter warns that torchvision is missing, and of PyTorch's own use of deprecated names."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            yield
    finally:
        logger.setLevel(level)
