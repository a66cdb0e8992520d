"""Projected gradient ascent: BIM (Kurakin et al., 2017) and PGD (Madry et al., 2018)."""

import math

from torch import Tensor, nn

from unperturb.attacks.best import Best
from unperturb.attacks.contract import attack
from unperturb.attacks.goals import Goal, ascent, cross_entropy
from unperturb.attacks.norms import check_eps, project, random_point, steepest, usable
from unperturb.modules import predict
from unperturb.specs import within


@attack
def bim(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    eps: float,
    norm: str = "linf",
    targeted: bool = False,
    steps: int | None = None,
    step_size: float | None = None,
    early_stop: bool = False,
) -> Tensor:
    """Small steps from the image itself: by default, of one grey level or a quarter of `eps`."""
    check_eps(eps, norm)
    size = _bim_step(eps, norm) if step_size is None else step_size
    steps = bim_steps(eps, norm, step_size) if steps is None else steps
    return _climb(model, images, Goal(labels, targeted), eps, norm, steps, size, 0, early_stop)


def _bim_step(eps: float, norm: str) -> float:
    return min(1 / 255, eps / 4) if norm == "linf" else eps / 8


def bim_steps(eps: float, norm: str, step_size: float | None = None) -> int:
    """Enough steps to cover 1.25 `eps`, and at least ten."""
    size = step_size or _bim_step(eps, norm)
    return max(10, math.ceil(1.25 * eps / size)) if size else 1


@attack
def pgd(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    eps: float,
    norm: str = "linf",
    targeted: bool = False,
    steps: int = 40,
    step_size: float | None = None,
    restarts: int = 1,
    early_stop: bool = False,
) -> Tensor:
    """Steps from a random point in the ball: by default, they add up to 2.5 `eps` or more."""
    check_eps(eps, norm)
    within("restarts", restarts, 1)
    size = eps * max(2.5 / max(steps, 1), 0.25 if norm == "l2" else 0.1)
    size = size if step_size is None else step_size
    goal = Goal(labels, targeted)
    return _climb(model, images, goal, eps, norm, steps, size, restarts, early_stop)


def _climb(
    model: nn.Module,
    images: Tensor,
    goal: Goal,
    eps: float,
    norm: str,
    steps: int,
    step_size: float,
    random_starts: int,
    early_stop: bool,
) -> Tensor:
    within("steps", steps, 1)
    within("step_size", step_size, 0)
    best = Best(images)
    for _ in range(max(1, random_starts)):
        index = best.unfinished(early_stop)
        origin = images[index]
        x = random_point(origin, eps, norm) if random_starts else origin
        for _ in range(steps):
            loss, met, gradient = ascent(model, x, goal[index], cross_entropy)
            best.offer(index, x, loss, met)
            if early_stop and met.any():
                index, origin, x, gradient = (t[~met] for t in (index, origin, x, gradient))
                if not len(index):
                    break
            gradient = usable(gradient, x, norm)
            x = project(x.add(steepest(gradient, norm), alpha=step_size), origin, eps, norm)
        else:
            logits = predict(model, x)
            best.offer(index, x, cross_entropy(logits, goal[index]), goal[index].met(logits))
        if not len(best.unfinished(early_stop)):
            break
    return best.images
