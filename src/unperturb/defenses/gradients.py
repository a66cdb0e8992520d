"""Gradients for steps that have none, so that no built-in defense hides behind its rounding."""

from collections.abc import Callable

import torch
from torch import Tensor

type Transform = Callable[[Tensor], Tensor]


def with_gradient(exact: Transform, images: Tensor, of: Transform | None = None) -> Tensor:
    """The value of `exact(images)`, with the gradient of `of`: by default, of the identity."""
    if not (images.requires_grad and torch.is_grad_enabled()):
        return exact(images.detach())
    with torch.no_grad():
        value = exact(images.detach())
    stand_in = of(images) if of else images
    return value + (stand_in - stand_in.detach())


def soft_round(values: Tensor) -> Tensor:
    """A staircase with sloping treads, whose gradient is largest where rounding would flip."""
    nearest = values.round()
    rest = values - nearest
    return nearest + rest / 4 + 3 * rest**3
