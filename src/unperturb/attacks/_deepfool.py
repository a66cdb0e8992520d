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
# Each class costs a backward pass a step, and after the first only the nearest are in the race.
FINALISTS = 2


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
    attacked, reached = images.clone(), images.clone()
    found = torch.zeros_like(labels, dtype=torch.bool)
    finalists = labels.new_zeros(len(images), FINALISTS)
    index = torch.arange(len(images), device=images.device)
    for step in range(steps + 1):
        for part in passes(images[index], getattr(model, "draws", 1)):
            own = index[part]
            goal = Goal(labels[own])
            x = images[own].lerp(reached[own], 1 + overshoot).clamp_(0, 1).requires_grad_()
            with torch.enable_grad():
                logits = logits_of(model, x)
            found[own] = fooled = goal.met(logits)
            attacked[own[fooled]] = x[fooled]
            if fooled.all() or step == steps:
                continue
            likeliest = goal.split(logits)[1].topk(min(candidates, logits.shape[1]) - 1).indices
            rivals = finalists[own, : likeliest.shape[1]] if step else likeliest
            move, distances = _nearest(logits, x, goal, rivals, norm)
            order = distances.argsort(1)[:, :FINALISTS]
            finalists[own, : order.shape[1]] = rivals.gather(1, order)
            reached[own] = (reached[own] + move).clamp_(0, 1)
        if not len(index := index[~found[index]]):
            break
    report_failures(found)
    return attacked


def _nearest(
    logits: Tensor, x: Tensor, goal: Goal, rivals: Tensor, norm: str
) -> tuple[Tensor, Tensor]:
    """The move towards the nearest of the rivals' boundaries, and the distance to each."""
    with torch.enable_grad():
        gaps = (logits.gather(1, rivals) - goal.split(logits)[0][:, None]).unbind(1)
    move, distances = torch.zeros_like(x), [x.new_full((len(x),), torch.inf)]
    for gap in gaps:
        with torch.enable_grad():
            w = input_gradient(gap, x, keep_graph=True).nan_to_num_()
        free = unblocked(w, x)
        direction = steepest(free, norm)
        slope = (free * direction).sum((1, 2, 3))
        distance = ((gap.abs() + NUDGE) / slope).where(slope > TINY, torch.inf)
        closer = distance < torch.stack(distances).amin(0)
        # Where many pixels sit at 0 or 1, shorter steps follow the boundary's curve better.
        caution = slope / (w * steepest(w, norm)).sum((1, 2, 3))
        move = (each(distance * caution) * direction).where(each(closer), move)
        distances.append(distance)
    return move, torch.stack(distances[1:], 1)
