"""Reflection padding and bilinear upsampling with gradients that are fast in channels-last layout.

PyTorch's own backward passes for the two take a third of a fit's time on a CPU.
"""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor


class _Reflect(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        n, channels, height, width = x.shape
        padded = x.new_empty(n, height + 2, width + 2, channels).permute(0, 3, 1, 2)
        padded[..., 1:-1, 1:-1] = x
        padded[..., 0], padded[..., -1] = padded[..., 2], padded[..., -3]
        padded[..., 0, :], padded[..., -1, :] = padded[..., 2, :], padded[..., -3, :]
        return padded

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        inner = grad[..., 1:-1, 1:-1].clone(memory_format=torch.channels_last)
        for edge, mirror in (0, 1), (-1, -2):
            inner[..., mirror] += grad[..., 1:-1, edge]
            inner[..., mirror, :] += grad[..., edge, 1:-1]
            inner[..., mirror, 1] += grad[..., edge, 0]
            inner[..., mirror, -2] += grad[..., edge, -1]
        return inner


class _Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return F.interpolate(x, scale_factor=2, mode="bilinear")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        channels = grad.shape[1]
        # (1, 3, 3, 1)/4, made on the device because a CUDA graph can't record a copy to it.
        taps = 1 - torch.linspace(-0.75, 0.75, 4, dtype=grad.dtype, device=grad.device).abs()
        kernel = taps.outer(taps).expand(channels, 1, 4, 4)
        return F.conv2d(F.pad(grad, (1, 1, 1, 1), "replicate"), kernel, stride=2, groups=channels)


def reflect(x: Tensor) -> Tensor:
    """Pad by one pixel on every side, as `F.pad(x, (1, 1, 1, 1), "reflect")` does."""
    return cast(Tensor, _Reflect.apply(x))


def upsample(x: Tensor, like: Tensor) -> Tensor:
    """Double `x` bilinearly, and drop the last row or column where `like` has an odd number."""
    return cast(Tensor, _Double.apply(x))[..., : like.shape[-2], : like.shape[-1]]
