"""Halving the height and the width of a batch of images."""

import cv2
import numpy as np
import torch as th
from torch.nn import functional as F


def halve(images: th.Tensor) -> th.Tensor:
    """The mean of each 2×2 block, in the images' own type. An odd last row or column is left out."""
    if images.dtype != th.uint8:
        return F.avg_pool2d(images.float(), 2)
    if images.is_cpu and not th.compiler.is_exporting():
        return th.ops.sb3_incremental.halve_bytes(images)
    # Halves round up, as they do in OpenCV.
    return (F.avg_pool2d(images.float(), 2) + 0.5).floor().to(th.uint8)


def _halve_bytes(images: th.Tensor) -> th.Tensor:
    """Torch would take over ten times as long. To OpenCV, the whole batch is one tall image."""
    count, channels, height, width = images.shape
    halved = images.new_empty(count, channels, height // 2, width // 2)
    if halved.numel():
        even = images.numpy()[:, :, : height - height % 2, : width - width % 2]
        source = np.ascontiguousarray(even).reshape(-1, even.shape[-1])
        target = halved.numpy().reshape(-1, width // 2)
        cv2.resize(source, target.shape[::-1], target, interpolation=cv2.INTER_AREA)
    return halved


# As an operator of torch's, it can be part of a recording.
_OPERATORS = th.library.Library("sb3_incremental", "FRAGMENT")
_OPERATORS.define("halve_bytes(Tensor images) -> Tensor")
_OPERATORS.impl("halve_bytes", _halve_bytes, "CPU")
