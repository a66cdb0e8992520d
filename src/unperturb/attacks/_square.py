"""The Square attack (Andriushchenko et al., 2020): random search, one window at a time."""

import bisect
import functools
import math

import torch
from torch import Tensor, nn

from unperturb.attacks.best import Best
from unperturb.attacks.contract import attack
from unperturb.attacks.goals import Goal, cross_entropy, margin
from unperturb.attacks.norms import TINY, check_eps, each, length, steepest
from unperturb.modules import predict
from unperturb.specs import within

# The window's area halves after each of these queries, out of every 10,000 allowed.
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)


@attack
def square(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    eps: float,
    norm: str = "linf",
    targeted: bool = False,
    queries: int = 5000,
    share: float = 0.8,
    early_stop: bool = True,
) -> Tensor:
    """Needs only the model's scores. The first window covers `share` of the image."""
    check_eps(eps, norm)
    within("queries", queries, 1)
    within("share", share, 0, 1)
    goal, best = Goal(labels, targeted), Best(images)
    loss = cross_entropy if targeted else margin
    start, propose = (_stripes, _repaint) if norm == "linf" else (_bumps, _move_mass)
    height, width = images.shape[-2:]
    best.met = goal.met(predict(model, images))
    for query in range(queries):
        if not len(index := best.unfinished(early_stop)):
            break
        area = share / 2 ** bisect.bisect_left(HALVINGS, 10_000 * query / queries) * height * width
        side = max(1, min(round(math.sqrt(area)), height, width))
        origin = images[index]
        x = propose(best.images[index], origin, eps, side) if query else start(origin, eps)
        logits = predict(model, x)
        best.offer(index, x, loss(logits, goal[index]), goal[index].met(logits))
    return best.images


def _signs(like: Tensor, *size: int) -> Tensor:
    """±1 for each image and channel."""
    return torch.randint(2, (*like.shape[:2], *size), device=like.device).to(like) * 2 - 1


def _window(like: Tensor, side: int) -> tuple[slice, ...]:
    top, left = (int(torch.randint(size - side + 1, ())) for size in like.shape[-2:])
    return slice(None), slice(None), slice(top, top + side), slice(left, left + side)


def _stripes(origin: Tensor, eps: float) -> Tensor:
    return (origin + eps * _signs(origin, 1, origin.shape[-1])).clamp_(0, 1)


def _repaint(x: Tensor, origin: Tensor, eps: float, side: int) -> Tensor:
    window = _window(x, side)
    change = eps * _signs(x, 1, 1)
    # A window that is already painted so would waste the query.
    same = length((origin[window] + change).clamp_(0, 1) - x[window], "linf") < 1e-7
    x[window] = (origin[window] + change.where(~each(same), -change)).clamp_(0, 1)
    return x


@functools.cache
def _dipole(side: int) -> Tensor:
    """The paper's η: a bump above a dent, each of nested rectangles, of unit length."""

    def bump(rows: int) -> Tensor:
        down, across = (torch.arange(n).sub(n // 2).abs() for n in (rows, side))
        ring = down[:, None].maximum(across)
        heights = torch.arange(1, max(rows, side) // 2 + 2) ** -2.0
        shape: Tensor = heights.flip(0).cumsum(0).flip(0)[ring]
        return shape / float(shape.norm())

    eta = torch.cat([bump(side // 2), -bump(side - side // 2)])
    return eta / float(eta.norm())


def _eta(like: Tensor, side: int) -> Tensor:
    eta = _dipole(side).to(like)
    return (eta.T if torch.rand(()) < 0.5 else eta) * _signs(like, 1, 1)


def _bumps(origin: Tensor, eps: float) -> Tensor:
    height, width = origin.shape[-2:]
    side = max(1, min(height, width) // 5)
    delta = torch.zeros_like(origin)
    for top in range(height % side // 2, height - side + 1, side):
        for left in range(width % side // 2, width - side + 1, side):
            delta[..., top : top + side, left : left + side] = _eta(origin, side)
    return (origin + eps * steepest(delta, "l2")).clamp_(0, 1)


def _move_mass(x: Tensor, origin: Tensor, eps: float, side: int) -> Tensor:
    """Empty one window, and spend what that frees, and any unused budget, on another."""

    def energy(values: Tensor) -> Tensor:
        return values.square().sum((2, 3), keepdim=True)

    def unit(values: Tensor) -> Tensor:
        return values / energy(values).sqrt().clamp(min=TINY)

    side = min(max(side | 1, 3), *x.shape[-2:])
    gaining, losing = _window(x, side), _window(x, side)
    delta = x - origin
    shape = unit(_eta(x, side) + unit(delta[gaining]))
    before = energy(delta)
    unused = (eps**2 - before.sum(1, keepdim=True)).clamp(min=0) / x.shape[1]
    delta[gaining] = delta[losing] = 0
    delta[gaining] = shape * (before - energy(delta) + unused).clamp(min=0).sqrt()
    return (origin + eps * steepest(delta, "l2")).clamp_(0, 1)
