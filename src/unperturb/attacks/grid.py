"""Putting adversarial examples on the 8-bit grid without undoing them or leaving the ball."""

import math

import torch
from torch import Tensor, nn

from unperturb.attacks.goals import Goal
from unperturb.attacks.norms import check_eps, each, length
from unperturb.errors import UnperturbError
from unperturb.modules import predict
from unperturb.pixels import on_grid
from unperturb.specs import number


def grid_eps(eps: float, norm: str) -> float:
    """The largest strength, up to `eps`, that whole grey levels can realise."""
    levels = math.floor(eps * 255 + 1e-4)
    if not levels:
        raise UnperturbError(
            f"eps = {eps:g} is less than one grey level, which no 8-bit image can hold. "
            "Use at least 1/255."
        )
    return levels / 255 if norm == "linf" else eps


def file_eps(eps: float | str, norm: str = "linf") -> float:
    """A strength as a user typed it, checked, and as a file can realise it."""
    check_eps(strength := number(eps), norm)
    return grid_eps(strength, norm)


def snap_within(attacked: Tensor, images: Tensor, eps: float, norm: str) -> Tensor:
    """Grid points near `attacked`, within `eps` of `images`, which must be on the grid."""
    if norm == "linf":
        return on_grid(attacked.clamp(images - eps, images + eps))
    # Rounding can wipe out a thin perturbation or lengthen it, so find the longest that fits.
    delta = attacked - images
    low, high = images.new_zeros(len(images)), 2 + 1 / 255 / length(delta, "linf").clamp(min=1e-9)
    # Equal entries, as a sign gives, would all round at once.
    delta = delta * (1 + 0.01 * torch.rand_like(delta))
    for _ in range(24):
        scale = (low + high) / 2
        fits = length(on_grid(images + each(scale) * delta) - images, norm) <= eps
        low, high = scale.where(fits, low), high.where(fits, scale)
    return on_grid(images + each(low) * delta)


def snap_smallest(model: nn.Module, attacked: Tensor, images: Tensor, goal: Goal) -> Tensor:
    """Stretch each minimal perturbation until it fools `model` after rounding, if it ever does."""
    result, delta = images.clone(), attacked - images
    index = torch.arange(len(images), device=images.device)
    # Below this scale everything rounds to nothing.
    scale = (0.5 / 255 / length(delta, "linf").clamp(min=1e-9)).clamp(min=1)
    for power in range(32):
        candidates = on_grid(images[index] + each(scale[index]) * 1.1**power * delta[index])
        met = goal[index].met(predict(model, candidates))
        result[index[met]] = candidates[met]
        if not len(index := index[~met & (length(delta[index], "linf") > 0)]):
            break
    return result
