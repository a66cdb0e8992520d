"""What an attacker wants, as losses to maximise, and their gradients through a model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from unperturb.errors import UnperturbError
from unperturb.modules import logits_of, passes


@dataclass(frozen=True)
class Goal:
    """Leave each image's label or, if `targeted`, reach it."""

    labels: Tensor
    targeted: bool = False
    toward: Tensor | None = None
    """Classes that the DLR loss steers to, though any wrong one meets the goal."""

    def __getitem__(self, which: Tensor | slice) -> Self:
        toward = None if self.toward is None else self.toward[which]
        return replace(self, labels=self.labels[which], toward=toward)

    def met(self, logits: Tensor) -> Tensor:
        self.check(logits)
        return (logits.argmax(1) == self.labels) == self.targeted

    def check(self, logits: Tensor) -> None:
        if len(self.labels) and int(self.labels.max()) >= logits.shape[1]:
            raise UnperturbError(
                f"Label {int(self.labels.max())} is out of range: the model has "
                f"{logits.shape[1]} classes, counted from 0."
            )

    def split(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The label's logit, and the logits with the label's taken out."""
        self.check(logits)
        labels = self.labels[:, None]
        return logits.gather(1, labels)[:, 0], logits.scatter(1, labels, -math.inf)


type Loss = Callable[[Tensor, Goal], Tensor]


def cross_entropy(logits: Tensor, goal: Goal) -> Tensor:
    """Cross-entropy, as the log odds against the label.

    That has the same gradient direction and the same order, but doesn't round to zero when the
    model is very sure, which would stop an attack dead.
    """
    own, others = goal.split(logits)
    odds = others.logsumexp(1) - own
    return -odds if goal.targeted else odds


def margin(logits: Tensor, goal: Goal) -> Tensor:
    """The gap in logits that is positive once the goal is met."""
    own, others = goal.split(logits)
    gap = others.amax(1) - own
    return -gap if goal.targeted else gap


def dlr(logits: Tensor, goal: Goal) -> Tensor:
    """Croce and Hein's targeted difference of logits ratio. Below four classes, its numerator."""
    if goal.toward is None:
        gap = margin(logits, goal)
    else:
        gap = logits.gather(1, goal.toward[:, None])[:, 0] - goal.split(logits)[0]
    if logits.shape[1] < 4:
        return gap
    top = logits.topk(4).values
    return gap / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12)


def input_gradient(value: Tensor, images: Tensor, keep_graph: bool = False) -> Tensor:
    """The gradient of `value`'s sum. It leaves every parameter's `.grad` alone."""
    if value.requires_grad:
        (gradient,) = torch.autograd.grad(
            value.sum(), images, retain_graph=keep_graph, allow_unused=True
        )
        if gradient is not None:
            return gradient
    raise UnperturbError(
        "No gradient reaches the images through this model. Wrap the step that blocks it in "
        "unperturb.attacks.BPDA, or use the square attack, which needs none."
    )


def ascent(
    model: nn.Module, images: Tensor, goal: Goal, loss: Loss
) -> tuple[Tensor, Tensor, Tensor]:
    """Each image's loss, whether its goal is met, and the loss's gradient."""
    results = []
    for part in passes(images, getattr(model, "draws", 1)):
        point = images[part].detach().requires_grad_()
        with torch.enable_grad():
            logits = logits_of(model, point)
            value = loss(logits, goal[part])
            gradient = input_gradient(value, point)
        results.append((value.detach(), goal[part].met(logits), gradient))
    values, met, gradients = map(torch.cat, zip(*results, strict=True))
    return values, met, gradients
