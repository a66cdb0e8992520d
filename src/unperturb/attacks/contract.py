"""What every attack guarantees, and the re-check of what one returns."""

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate, cast

import torch
from torch import Tensor, nn

from unperturb.attacks.goals import Goal
from unperturb.attacks.norms import length
from unperturb.errors import UnperturbError
from unperturb.modules import evaluating, predict
from unperturb.pixels import checked, checked_labels

type Attack[**P] = Callable[Concatenate[nn.Module, Tensor, Tensor, P], Tensor]


class AttackFailed(UserWarning):
    """A minimum-norm attack found no example for some images, and returned them unchanged."""


def attack[**P](method: Attack[P]) -> Attack[P]:
    """Check an attack's input, and run it on copies, in float32, with the model in eval mode."""

    @functools.wraps(method)
    def run(
        model: nn.Module, images: Tensor, labels: Tensor, *args: P.args, **settings: P.kwargs
    ) -> Tensor:
        images = checked(images)
        if not len(images):
            return images.clone()
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast(images.device.type, enabled=False),
            evaluating(model),
        ):
            exact = torch.promote_types(images.dtype, torch.float32)
            copies = images.detach().to(exact, copy=True, memory_format=torch.contiguous_format)
            return method(model, copies, checked_labels(labels, images), *args, **settings)

    return cast("Attack[P]", run)


def report_failures(found: Tensor) -> None:
    if failed := int((~found).sum()):
        warnings.warn(
            f"No adversarial example was found for {failed} of {len(found)} images, which are "
            "returned unchanged. unperturb.attacks.verify says which.",
            AttackFailed,
            stacklevel=4,
        )


@dataclass(frozen=True)
class Verdict:
    """For each image: whether the attack worked, and the distance, infinite where it didn't."""

    success: Tensor
    distance: Tensor


def check_examples(attacked: Tensor, images: Tensor, eps: float | None, norm: str) -> Tensor:
    """Each example's distance. Refuses examples that break the rules of the threat model."""
    if not isinstance(attacked, Tensor) or attacked.shape != images.shape:
        raise UnperturbError("The attack didn't return images of the shape that it was given.")
    try:
        checked(attacked)
    except UnperturbError as error:
        raise UnperturbError(f"The attack returned invalid images. {error}") from None
    distance = length(attacked.detach() - images, norm)
    if eps is not None and (distance > eps * (1 + 1e-4) + 1e-6).any():
        raise UnperturbError(
            f"The attack moved an image by {float(distance.max()):.4g} ({norm}), "
            f"beyond eps = {eps:.4g}."
        )
    return distance


def verify(
    model: nn.Module,
    images: Tensor,
    attacked: Tensor,
    labels: Tensor,
    *,
    eps: float | None = None,
    norm: str = "l2",
    targeted: bool = False,
) -> Verdict:
    """Re-check examples outside the attack: inside the ball, inside [0, 1], and misclassified."""
    distance = check_examples(attacked, images, eps, norm)
    with evaluating(model):
        success = Goal(checked_labels(labels, images), targeted).met(predict(model, attacked))
    return Verdict(success, distance.where(success, math.inf))
