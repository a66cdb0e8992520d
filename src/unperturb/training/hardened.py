"""The `hardened` recipe: adversarial training of the purifier alone, through the classifier."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.defenses.quantize import Quantize
from unperturb.defenses.restore.restorer import Restorer
from unperturb.pixels import psnr
from unperturb.training.examples import Quick, attacked_through
from unperturb.training.gist import restored_with_gist, under_attack
from unperturb.training.lesson import Lesson

CURVE_PIECES, BLURS = 20, 3
# A strong attack reaches its full ε after this share of the training.
RAMP = 0.15
# Against a faint one, the encoder learns alone for this share, at a fifth of the cost a step.
OPENING = 0.6
SLOWING, SLOW_PACE = 0.25, 0.3
TEMPERATURE, AGREEMENT = 2.5, 5.0
# Clean images are kept this many decibels more faithful than rounding them would be.
FIDELITY, FIDELITY_MARGIN = 0.4, 0.3


def hardened_network(channels: int, eps: float) -> dict[str, Any]:
    """A tone curve helps only where a perturbation spans one of its pieces."""
    lossy = {"curve": CURVE_PIECES} if eps * CURVE_PIECES >= 1 else {"blurs": BLURS}
    return {"width": 32 if channels == 1 else 48, "depth": 2, "halvings": 2} | lossy


def hardened_pace(restorer: Restorer, done: float, fresh: bool) -> float:
    """Against a faint attack, the loss soon stops falling at the full rate."""
    return 1 if restorer.curve or (fresh and done < SLOWING) else SLOW_PACE


def least_psnr(images: Tensor, eps: float) -> Tensor:
    """That of rounding to four levels or, if ε could carry a pixel to the next of those, to two."""
    return psnr(Quantize(levels=4 if eps < 1 / 6 else 2)(images), images).mean()


def hardened(lesson: Lesson) -> Tensor:
    return _against_strong(lesson) if lesson.restorer.curve else _against_faint(lesson)


def _against_strong(lesson: Lesson) -> Tensor:
    """The classifier's loss, and its agreement under attack (Zhang et al., 2019)."""
    eps = lesson.eps * (min(1, lesson.done / RAMP) if lesson.fresh else 1)
    attacked = _attacked(lesson, eps, 2, 7)
    restored = lesson.restored(torch.cat([lesson.images, attacked]))
    calm, shaken = _log_probabilities(lesson, restored).chunk(2)
    return (
        F.nll_loss((calm + shaken) / 2, lesson.labels)
        + AGREEMENT * F.kl_div(shaken, calm, reduction="batchmean", log_target=True)
        + _infidelity(lesson, *restored.chunk(2))
    )


def _against_faint(lesson: Lesson) -> Tensor:
    """Attacked images look clean, so they alone teach. Agreement would only make it unsure."""
    if lesson.done < OPENING and lesson.fresh:
        return under_attack(lesson, lesson.eps * min(1, lesson.done / OPENING / RAMP))
    restored, gist = restored_with_gist(lesson, _attacked(lesson, lesson.eps, -2, 3))
    return (
        F.nll_loss(_log_probabilities(lesson, restored), lesson.labels)
        + F.cross_entropy(gist, lesson.labels)
        + _infidelity(lesson, restored, restored)
    )


def _attacked(lesson: Lesson, eps: float, first: int, last: int) -> Tensor:
    """Its steps rise from `first` to `last` over the training, but it always takes one."""
    steps = max(1, round(first + (last - first) * lesson.done))
    defended = nn.Sequential(Quick(lesson.restorer), lesson.model)
    return attacked_through(defended, lesson.images, lesson.labels, eps, steps)


def _log_probabilities(lesson: Lesson, restored: Tensor) -> Tensor:
    logits: Tensor = lesson.model(restored.clamp(0, 1))
    return (logits / TEMPERATURE).log_softmax(1)


def _infidelity(lesson: Lesson, from_clean: Tensor, from_attacked: Tensor) -> Tensor:
    wanted = least_psnr(lesson.images, lesson.eps) + FIDELITY_MARGIN
    shortfall = wanted - psnr(from_clean.clamp(0, 1), lesson.images).mean()
    pixels = (lesson.pixel_error(from_attacked) + 1e-6).log()
    return FIDELITY * F.softplus(shortfall, beta=6) + 0.03 * pixels
