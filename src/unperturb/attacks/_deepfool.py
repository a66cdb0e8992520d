"""DeepFool (Moosavi-Dezfooli et al., 2016): step to the nearest linearised boundary."""

import torch
from torch import Tensor, nn

from unperturb.attacks.contract import attack, report_failures
from unperturb.attacks.goals import Goal, input_gradient
from unperturb.attacks.norms import TINY, check_norm, each, steepest, unblocked
from unperturb.modules import logits_of, passes
from unperturb.specs import within

# Added to each logit gap, so that a point on the boundary moves off it.
NUDGE = 1e-4


@attack
def deepfool(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    norm: str = "l2",
    steps: int = 50,
    candidates: int = 10,
    overshoot: float = 0.02,
) -> Tensor:
    """The smallest perturbation that it can find, among the `candidates` likeliest classes."""
    check_norm(norm)
    within("steps", steps, 1)
    within("candidates", candidates, 2)
    within("overshoot", overshoot, 0)
    attacked = images.clone()
    found = torch.zeros_like(labels, dtype=torch.bool)
    index = torch.arange(len(images), device=images.device)
    total = torch.zeros_like(images)
    for step in range(steps + 1):
        for part in passes(images[index], getattr(model, "draws", 1)):
            own = index[part]
            x = images[own].add(total[own], alpha=1 + overshoot).clamp_(0, 1)
            fooled, move = _look(model, x, Goal(labels[own]), norm, candidates * (step < steps))
            attacked[own[fooled]] = x[fooled]
            found[own] = fooled
            total[own] = (images[own] + total[own] + move).clamp_(0, 1) - images[own]
        if not len(index := index[~found[index]]):
            break
    report_failures(found)
    return attacked


@torch.enable_grad()
def _look(
    model: nn.Module, x: Tensor, goal: Goal, norm: str, candidates: int
) -> tuple[Tensor, Tensor]:
    """Which images are fooled at `x`, and the others' moves to their nearest boundaries."""
    point = x.detach().requires_grad_()
    logits = logits_of(model, point)
    fooled = goal.met(logits)
    move = torch.zeros_like(x)
    if fooled.all() or not candidates:
        return fooled, move
    own, others = goal.split(logits)
    gaps = others.topk(min(candidates, logits.shape[1]) - 1).values - own[:, None]
    nearest = x.new_full((len(x),), torch.inf)
    for gap in gaps.T:
        w = unblocked(input_gradient(gap, point, keep_graph=True).nan_to_num_(), x)
        direction = steepest(w, norm)
        slope = (w * direction).sum((1, 2, 3))
        distance = (gap.detach().abs() + NUDGE) / slope
        closer = (distance < nearest) & (slope > TINY)
        nearest = distance.where(closer, nearest)
        move = (each(distance) * direction).where(each(closer), move)
    return fooled, move
