"""Total-variation denoising (Rudin, Osher and Fatemi, 1992; as a defense, Guo et al., 2018)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.modules import passes
from unperturb.pixels import clipped
from unperturb.specs import within


class TotalVariation(nn.Module):
    """Minimises ½‖u − x‖² + weight·‖∇u‖₁ by Beck and Teboulle's fast projection on the dual."""

    def __init__(self, *, weight: float = 0.05, steps: int = 20) -> None:
        super().__init__()
        within("weight", weight, 0)
        within("steps", steps, 1)
        self.weight, self.steps = weight, steps

    def forward(self, images: Tensor) -> Tensor:
        parts = (images[part] for part in passes(images, copies=4))
        return torch.cat([smoothed(part, self.weight, self.steps) for part in parts])


def smoothed(x: Tensor, weight: float | Tensor, steps: int) -> Tensor:
    """`weight` may have a value for each image."""
    if not isinstance(weight, Tensor) and weight < 1e-9:
        return clipped(x)
    x = x / weight  # Which leaves the same problem, with a weight of one.
    # One dual value for each edge between two pixels, down and across.
    duals = ahead = [torch.zeros_like(x.diff(dim=dim)) for dim in (-2, -1)]
    t = 1.0
    for _ in range(steps):
        u = _primal(x, *ahead)
        moved = (p.add(u.diff(dim=dim), alpha=1 / 8) for p, dim in zip(ahead, (-2, -1)))
        before, duals = duals, [F.hardtanh(p) for p in moved]
        t_before, t = t, (1 + math.sqrt(1 + 4 * t * t)) / 2
        ahead = [p.lerp(q, (1 - t_before) / t) for p, q in zip(duals, before, strict=True)]
    return clipped(weight * _primal(x, *duals))


def _primal(x: Tensor, down: Tensor, across: Tensor) -> Tensor:
    u = x.clone()
    u[..., :-1, :].add_(down)
    u[..., 1:, :].sub_(down)
    u[..., :-1].add_(across)
    u[..., 1:].sub_(across)
    return u
