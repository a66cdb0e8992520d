"""A loss that needs no classifier pass: how much of an attack's harm is left, band by band."""

import torch
import torch.nn.functional as F
from torch import Tensor

PIXEL_SCALE = 8 / 255


def bands(images: Tensor) -> list[Tensor]:
    """Fine, middling and coarse luma, and chroma."""
    fine = images.mean(1, keepdim=True)
    middling = F.avg_pool2d(fine, 2)
    coarse = F.avg_pool2d(middling, 2)
    return [
        fine - F.interpolate(middling, scale_factor=2),
        middling - F.interpolate(coarse, scale_factor=2),
        coarse,
        F.avg_pool2d(images - fine, 2),
    ]


def harm_losses(
    error: Tensor, delta: Tensor, harm: Tensor, matters: Tensor, strength: Tensor, overshoot: float
) -> dict[str, Tensor]:
    """`delta` is the attack, and `harm` the direction in which an `error` hurts most.

    `matters` says how much the classifier depends on each crop. `strength` is the network's
    estimate of `delta`, in grey levels.
    """
    levels = 255 * delta.square().mean((1, 2, 3)).sqrt()
    # The share of the attack that is left in each band.
    left = torch.stack(
        [
            (e * h).sum((1, 2, 3)) / ((d * h).sum((1, 2, 3)) + 1e-6)
            for e, d, h in zip(bands(error), bands(delta), bands(harm), strict=True)
        ]
    )
    missed = F.smooth_l1_loss(left, torch.full_like(left, -overshoot), reduction="none", beta=0.5)
    weight = (levels / 2).clamp(max=1) * matters.clamp(max=2)
    return {
        "pixels": ((error / PIXEL_SCALE).square().mean((1, 2, 3)) + 1e-2).sqrt().mean(),
        "left": 3 * (missed * weight).mean(),
        "strength": 0.3 * F.smooth_l1_loss(strength, levels, beta=0.25),
    }
