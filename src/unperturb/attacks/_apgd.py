"""Auto-PGD (Croce and Hein, 2020): PGD with momentum, and a step size that halves when stuck."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from unperturb.attacks.best import Best
from unperturb.attacks.contract import attack
from unperturb.attacks.goals import Goal, Loss, ascent, cross_entropy, dlr
from unperturb.attacks.norms import check_eps, each, project, random_point, steepest, usable
from unperturb.errors import unknown
from unperturb.modules import predict
from unperturb.specs import within

LOSSES: dict[str, Loss] = {"ce": cross_entropy, "dlr": dlr}
ALPHA = 0.75
RHO = 0.75


@attack
def apgd(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    eps: float,
    norm: str = "linf",
    targeted: bool = False,
    loss: str = "ce",
    steps: int = 100,
    restarts: int = 1,
    targets: int = 9,
    early_stop: bool = True,
) -> Tensor:
    """With `loss="dlr"`, it steers to each of the `targets` likeliest wrong classes in turn."""
    check_eps(eps, norm)
    if loss not in LOSSES:
        raise unknown("loss", loss, LOSSES)
    for name, value in ("steps", steps), ("restarts", restarts), ("targets", targets):
        within(name, value, 1)
    goal = Goal(labels, targeted)
    best = Best(images)
    logits = predict(model, images)
    best.met = goal.met(logits)
    goals = [goal]
    if loss == "dlr" and not targeted:
        rivals = goal.split(logits)[1].topk(min(targets, logits.shape[1] - 1)).indices
        goals = [replace(goal, toward=rival) for rival in rivals.T]
    for aim in goals * restarts:
        if len(index := best.unfinished(early_stop)):
            _run(model, images, index, aim, LOSSES[loss], eps, norm, steps, early_stop, best)
    return best.images


def _checkpoints(steps: int) -> dict[int, int]:
    """The steps at which progress is judged, each with the number of steps since the last."""
    points, step, gap = {}, 0, max(int(0.22 * steps), 1)
    while (step := step + gap) < steps:
        points[step] = gap
        gap = max(gap - max(int(0.03 * steps), 1), int(0.06 * steps), 1)
    return points


def _run(
    model: nn.Module,
    images: Tensor,
    index: Tensor,
    goal: Goal,
    loss: Loss,
    eps: float,
    norm: str,
    steps: int,
    early_stop: bool,
    best: Best,
) -> None:
    origin = images[index]
    x = x_before = x_max = gradient_max = random_point(origin, eps, norm)
    eta = origin.new_full((len(index),), 2 * eps)
    f_before = f_max = f_checked = torch.full_like(eta, -torch.inf)
    rises = torch.zeros_like(eta)
    halved = torch.ones_like(eta, dtype=torch.bool)
    checkpoints = _checkpoints(steps)
    for k in range(steps + 1):
        f, met, gradient = ascent(model, x, goal[index], loss)
        best.offer(index, x, f, met)
        gradient = usable(gradient, x, norm)
        record = f > f_max
        f_max = f.where(record, f_max)
        x_max, gradient_max = (
            x.where(each(record), x_max),
            gradient.where(each(record), gradient_max),
        )
        rises, f_before = rises + ((f > f_before) & (k > 0)), f
        if k in checkpoints:
            halved = (rises <= RHO * checkpoints[k]) | (~halved & (f_max <= f_checked))
            eta = eta.where(~halved, eta / 2)
            x, gradient = x_max.where(each(halved), x), gradient_max.where(each(halved), gradient)
            rises, f_checked = torch.zeros_like(rises), f_max
        z = project(x.addcmul(each(eta), steepest(gradient, norm)), origin, eps, norm)
        alpha = ALPHA if k else 1.0
        x, x_before = (
            project(x.lerp(z, alpha).add_(x - x_before, alpha=1 - alpha), origin, eps, norm),
            x,
        )
        if early_stop and met.any():
            if met.all():
                return
            index, origin, x, x_before, x_max, gradient_max = (
                t[~met] for t in (index, origin, x, x_before, x_max, gradient_max)
            )
            eta, f_before, f_max, f_checked, rises, halved = (
                t[~met] for t in (eta, f_before, f_max, f_checked, rises, halved)
            )
