"""The purifier's recipes. Each is a loss on a batch of clean images, and what to validate it on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.attacks.norms import each
from unperturb.defenses.restore.restorer import Restorer
from unperturb.hardware import fast_precision
from unperturb.pixels import on_grid
from unperturb.training.denoiser import denoiser, denoiser_network, denoiser_pace
from unperturb.training.examples import climbed, gradient_of
from unperturb.training.hardened import hardened, hardened_network, hardened_pace
from unperturb.training.lesson import Lesson
from unperturb.training.validation import Sets, Validation

# Softened logits let every image teach, where otherwise only the few near a boundary would.
TEMPERATURE = 4.0
# The gate is to be fully open for a perturbation of this share of ε.
FULLY_OPEN = 0.35


def paper(lesson: Lesson) -> Tensor:
    """Mean squared error, with half of the batch replaced by FGSM examples at the largest ε."""
    images, half = lesson.images.clone(), slice(len(lesson.images) // 2)
    images[half] = climbed(lesson.model, images[half], lesson.labels[half], lesson.eps, 1, reach=1)
    return lesson.pixel_error(lesson.restored(images))


def comdefend(lesson: Lesson) -> Tensor:
    """Mean squared error through the noisy code, on clean images, and a price on the code."""
    with fast_precision(lesson.images.device):
        code = lesson.restorer.compress(lesson.images)
        restored = lesson.restorer.restore(code)
    return lesson.pixel_error(restored) + 1e-4 * code.square().mean()


def default(lesson: Lesson) -> Tensor:
    """The plain restoration learns pixels, and the bold change learns the classifier's loss."""
    attacked = _assorted(lesson)
    with fast_precision(attacked.device):
        plain, bold, gate = lesson.restorer.pieces(lesson.restorer.compress(attacked))
    restored = plain.detach() + gate.detach().sigmoid() * bold
    logits = lesson.model(restored.clamp(0, 1))
    size = (attacked - lesson.images).square().mean((1, 2, 3), True).sqrt()
    opening = (size / (FULLY_OPEN * lesson.eps + 1e-9)).clamp(max=1)
    return (
        F.cross_entropy(logits / TEMPERATURE, lesson.labels)
        + 0.3 * F.binary_cross_entropy_with_logits(gate, opening)
        # As logarithms, pixel errors weigh the same whatever the data's contrast and the ε.
        + 0.3 * (lesson.pixel_error(plain) + 1e-6).log()
        + 0.04 * (lesson.pixel_error(restored) + 1e-6).log()
    )


def _assorted(lesson: Lesson) -> Tensor:
    """A quarter each: clean or noisy, FGSM, iterated, and the short steps that DeepFool takes."""
    images, model, quarter = lesson.images, lesson.model, max(1, len(lesson.images) // 4)
    kinds = torch.arange(len(images), device=images.device) // quarter
    eps = lesson.eps * each((1.6 * torch.rand_like(images[:, 0, 0, 0])).clamp(0.2, 1))
    result = images + eps * torch.randn_like(images).sign() * each(
        torch.rand_like(kinds.float()) < 0.3
    )
    attacked = slice(3 * quarter)
    gradient = gradient_of(model, images[attacked], lesson.labels[attacked])
    along = gradient / (gradient.square().mean((1, 2, 3), True).sqrt() + 1e-30)
    kind, radius = each(kinds[attacked]), eps[attacked]
    step = torch.where(kind == 2, 0.4 * along, gradient.sign() * torch.where(kind == 0, 0.4, 1.0))
    result[attacked] = images[attacked] + radius * step
    more = slice(quarter)
    result[more] = climbed(
        model, images[more], lesson.labels[more], eps[more], 3, reach=1.2, start=result[more]
    )
    return on_grid(result)


@dataclass(frozen=True)
class Recipe:
    loss: Callable[[Lesson], Tensor]
    network: Callable[[int, float], dict[str, Any]]
    """The restorer's settings, given the channels and the strength."""
    threat: Callable[[Validation, nn.Module], Sets] = Validation.unaware
    quantises: bool = False
    pace: Callable[[Restorer, float, bool], float] = lambda *_: 1
    """Its share of the learning rate, given a lesson's `restorer`, `done` and `fresh`."""


RECIPES = {
    "default": Recipe(default, lambda *_: {"gated": True}, quantises=True),
    "paper": Recipe(paper, lambda *_: {}, quantises=True),
    "comdefend": Recipe(comdefend, lambda channels, _: {"bits": 4 * channels}),
    "hardened": Recipe(hardened, hardened_network, Validation.adaptive, pace=hardened_pace),
    "denoiser": Recipe(denoiser, denoiser_network, Validation.noise, pace=denoiser_pace),
}
