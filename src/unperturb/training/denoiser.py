"""The `denoiser` recipe, for `certify` (Salman et al., 2020)."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unperturb.defenses.smoothing import noisy
from unperturb.training.lesson import Lesson

# Pixels alone teach a great deal at first, and need no pass through the classifier.
PIXELS_ONLY = 0.2
# Larger images learn only pixels, from patches: the classifier's loss on a few is mostly noise.
PATCH = 64
# With sharp logits, or agreement from the start, it learns to blur until the classifier is unsure.
TEMPERATURE, CONSISTENCY, PIXELS = 3.0, 3.0, 0.5


def denoiser_network(channels: int, sigma: float) -> dict[str, Any]:
    return {"width": 48, "depth": 2, "halvings": 2, "sigma": sigma}


def _patches(images: Tensor) -> Tensor:
    top, left = (int(torch.randint(side - PATCH + 1, ())) for side in images.shape[-2:])
    return images[..., top : top + PATCH, left : left + PATCH]


def _denoised(lesson: Lesson, images: Tensor) -> tuple[Tensor, Tensor]:
    """The restoration of a noisy copy, and the loss on its pixels."""
    restored = lesson.restored(noisy(images, lesson.eps).clamp(0, 1))
    return restored, PIXELS * (F.mse_loss(restored, images) + 1e-6).log()


def denoiser(lesson: Lesson) -> Tensor:
    """A radius grows as the draws agree, so two are pulled together (Jeong and Shin, 2020)."""
    images, large = lesson.images, min(lesson.images.shape[-2:]) > PATCH
    if large or (lesson.fresh and lesson.done < PIXELS_ONLY):
        return _denoised(lesson, _patches(images) if large else images)[1]
    restored, pixels = _denoised(lesson, images.repeat(2, 1, 1, 1))
    draws = (lesson.model(restored.clamp(0, 1)) / TEMPERATURE).log_softmax(1)
    mean = torch.logaddexp(*draws.chunk(2)).repeat(2, 1) - math.log(2)
    apart = F.kl_div(draws, mean, reduction="batchmean", log_target=True)
    return pixels + F.nll_loss(draws, lesson.labels.repeat(2)) + CONSISTENCY * lesson.done * apart
