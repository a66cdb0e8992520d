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
CONSISTENCY, PIXELS = 5.0, 0.5


def denoiser_network(channels: int, sigma: float) -> dict[str, Any]:
    return {"width": 32 if channels == 1 else 64, "depth": 2, "halvings": 2, "sigma": sigma}


def denoiser(lesson: Lesson) -> Tensor:
    """A radius grows as the draws agree, so two are pulled together (Jeong and Shin, 2020)."""
    twice = lesson.images.repeat(2, 1, 1, 1)
    restored = lesson.restored(noisy(twice, lesson.eps).clamp(0, 1))
    pixels = PIXELS * (F.mse_loss(restored, twice) + 1e-6).log()
    if lesson.done < PIXELS_ONLY:
        return pixels
    draws = lesson.model(restored.clamp(0, 1)).log_softmax(1)
    mean = torch.logaddexp(*draws.chunk(2)).repeat(2, 1) - math.log(2)
    apart = F.kl_div(draws, mean, reduction="batchmean", log_target=True)
    return pixels + F.nll_loss(draws, lesson.labels.repeat(2)) + CONSISTENCY * apart
