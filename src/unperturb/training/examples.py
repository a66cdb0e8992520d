"""Adversarial examples to learn from. They are data, not measurements, so they are made cheaply."""

import torch
from torch import Tensor, nn

from unperturb.attacks.goals import Goal, ascent, cross_entropy
from unperturb.attacks.norms import usable
from unperturb.hardware import fast_precision
from unperturb.modules import evaluating, predict
from unperturb.pixels import on_grid


class Quick(nn.Module):
    """A network in the fast precision."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        with fast_precision(images.device):
            output: Tensor = self.network(images)
        return output.float()


def gradient_of(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    with evaluating(model):
        return usable(ascent(model, images, Goal(labels), cross_entropy)[2], images, "linf")


def climbed(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    eps: float | Tensor,
    steps: int,
    *,
    reach: float = 2.0,
    start: Tensor | None = None,
    shrinking: bool = False,
) -> Tensor:
    """Signed steps within each image's `eps` that add up to `reach` times it, on the 8-bit grid."""
    low, high = (images - eps).clamp(min=0), (images + eps).clamp(max=1)
    x = images if start is None else start.clamp(low, high)
    for left in range(steps, 0, -1):
        size = reach * eps / steps * (2 * left / (steps + 1) if shrinking else 1)
        x = (x + size * gradient_of(model, x, labels).sign()).clamp(low, high)
    return on_grid(x)


def random_start(images: Tensor, eps: float | Tensor) -> Tensor:
    return images + eps * (2 * torch.rand_like(images) - 1)


def attacked_through(
    defended: nn.Module, images: Tensor, labels: Tensor, eps: float, steps: int
) -> Tensor:
    """PGD whose steps start long and end short, which finds in a few what even ones do in many."""
    start, reach = random_start(images, eps), 1.5 * steps**0.5
    return climbed(defended, images, labels, eps, steps, reach=reach, start=start, shrinking=True)


def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    return round(float((predict(model, images).argmax(1) == labels).double().mean()), 4)
