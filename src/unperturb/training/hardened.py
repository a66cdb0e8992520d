"""The `hardened` recipe: adversarial training of the purifier alone, through the classifier."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.defenses.quantize import Quantize
from unperturb.pixels import psnr
from unperturb.training.examples import Quick, attacked_through
from unperturb.training.lesson import Lesson

# The attack reaches its full ε after this share of the training, and takes more steps throughout.
RAMP, FEWEST_STEPS, MOST_STEPS = 0.15, 3, 10
CURVE_PIECES = 20
TEMPERATURE, AGREEMENT, ATTACKED = 2.0, 3.0, 0.5
# Clean images are kept this many decibels more faithful than rounding them would be.
FIDELITY, FIDELITY_MARGIN = 0.4, 0.3


def hardened_network(channels: int, eps: float) -> dict[str, Any]:
    """A tone curve helps only where a perturbation spans one of its pieces."""
    curve = CURVE_PIECES if eps * CURVE_PIECES >= 1 else 0
    return {"width": 64, "depth": 2, "halvings": 2, "curve": curve}


def least_psnr(images: Tensor, eps: float) -> Tensor:
    """That of rounding to four levels or, if ε could carry a pixel to the next of those, to two."""
    return psnr(Quantize(levels=4 if eps < 1 / 6 else 2)(images), images).mean()


def hardened(lesson: Lesson) -> Tensor:
    """The classifier's loss, its agreement under attack (Zhang et al., 2019), and fidelity."""
    images, labels = lesson.images, lesson.labels
    attacked = attacked_through(
        nn.Sequential(Quick(lesson.restorer), lesson.model),
        images,
        labels,
        lesson.eps * min(1, lesson.done / RAMP),
        round(FEWEST_STEPS + (MOST_STEPS - FEWEST_STEPS) * lesson.done),
    )
    restored = lesson.restored(torch.cat([images, attacked]))
    logits = lesson.model(restored.clamp(0, 1)) / TEMPERATURE
    calm, shaken = logits.log_softmax(1).chunk(2)
    clean, cleaned = restored.chunk(2)
    wanted = least_psnr(images, lesson.eps) + FIDELITY_MARGIN
    return (
        F.nll_loss(calm.lerp(shaken, ATTACKED), labels)
        + AGREEMENT * F.kl_div(shaken, calm, reduction="batchmean", log_target=True)
        + FIDELITY * F.softplus(wanted - psnr(clean.clamp(0, 1), images).mean(), beta=2)
        + 0.03 * (lesson.pixel_error(cleaned) + 1e-6).log()
    )
