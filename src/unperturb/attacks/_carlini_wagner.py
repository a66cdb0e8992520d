"""Carlini and Wagner's L2 attack (2017): minimise ‖δ‖² + c·f(x + δ), and search for the least c.

Three things make it quick. Each image leaves a round as soon as its own loss settles. A round
starts from the best example so far. And the search starts from the c that would be right for a
linear model, which the first gradient gives.
"""

import torch
from torch import Tensor, nn

from unperturb.attacks.best import Best
from unperturb.attacks.contract import attack, report_failures
from unperturb.attacks.goals import Goal, ascent, margin
from unperturb.attacks.norms import TINY, each, length
from unperturb.specs import within

# Steps between two looks at the loss. A look that finds no gain halves the step size.
PATIENCE = 10
HALVINGS = 3
GAIN = 0.005
# An example must be this far across the boundary, so that rounding in another batch keeps it there.
CLEARANCE = 1e-4
# tanh never reaches ±1, and pixels that start at its very edge couldn't move.
EDGE = 0.999


@attack
def carlini_wagner(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    targeted: bool = False,
    confidence: float = 0.0,
    steps: int = 1000,
    searches: int = 5,
    step_size: float = 0.05,
) -> Tensor:
    """The smallest L2 perturbation that it can find in `searches` rounds of up to `steps` steps."""
    within("confidence", confidence, 0)
    within("steps", steps, 1)
    within("searches", searches, 1)
    within("step_size", step_size, 0)
    goal, best = Goal(labels, targeted), Best(images)
    gap, met, gradient = ascent(model, images, goal, margin)
    index = torch.arange(len(images), device=images.device)
    best.offer(index, images, torch.zeros_like(gap), met & (gap >= confidence))
    index = best.unfinished(early_stop=True)
    slope = length(gradient.nan_to_num_(), "l2").clamp(min=TINY)
    reach = (confidence + CLEARANCE - gap).clamp(min=CLEARANCE) / slope
    c = (4 * reach / slope).clamp(1e-10, 1e10)
    low, high = torch.zeros_like(c), torch.full_like(c, torch.inf)
    # In tanh space, a step this size moves every pixel by a fraction of the distance to go.
    rate = (reach / images[0].numel() ** 0.5).clamp(1e-6, step_size)
    for _ in range(searches if len(index) else 0):
        won = _round(model, images, index, goal, c, rate, confidence + CLEARANCE, steps, best)
        low, high = low.where(won, c), c.where(won, high)
        c = torch.where(high.isinf(), 10 * c, (low + high) / 2)
    report_failures(best.met)
    return best.images.where(each(best.met), images)


def _round(
    model: nn.Module,
    images: Tensor,
    index: Tensor,
    goal: Goal,
    c: Tensor,
    rate: Tensor,
    kappa: float,
    steps: int,
    best: Best,
) -> Tensor:
    """Adam on w, where x = (tanh w + 1)/2, for a fixed c. Says which images it fooled."""
    won = torch.zeros_like(best.met)
    origin = images[index]
    w = ((2 * best.images[index].where(each(best.met[index]), origin) - 1) * EDGE).atanh()
    m, v = torch.zeros_like(w), torch.zeros_like(w)
    lowest = last_look = torch.full_like(c[index], torch.inf)
    halvings = torch.zeros_like(lowest)
    for step in range(1, steps + 1):
        tanh = w.tanh()
        x = (tanh / (2 * EDGE) + 0.5).clamp_(0, 1)
        gap, _, gradient = ascent(model, x, goal[index], margin)
        delta, met = x - origin, gap >= kappa
        squared = length(delta, "l2").square()
        best.offer(index, x, -squared.where(met, torch.inf), met)
        won[index] |= met
        lowest = lowest.fmin(squared + c[index] * (kappa - gap).clamp(min=0))
        gradient = delta.addcmul_(gradient.nan_to_num_(), each(c[index] * ~met), value=-0.5)
        gradient.mul_(1 - tanh.square_())
        m.lerp_(gradient, 0.1)
        v.lerp_(gradient.square_(), 0.001)
        size = rate[index] / 2**halvings * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        w.addcdiv_(m * each(size), v.sqrt().add_(1e-12), value=-1)
        if step % PATIENCE == 0:
            halvings, last_look = halvings + (lowest > (1 - GAIN) * last_look), lowest
            going = halvings <= HALVINGS
            index, origin, w, m, v, lowest, last_look, halvings = (
                t[going] for t in (index, origin, w, m, v, lowest, last_look, halvings)
            )
            if not len(index):
                break
    return won
