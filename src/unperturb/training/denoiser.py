"""The `denoiser` recipe, for `certify` (Salman et al., 2020)."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unperturb.defenses.restore.restorer import Restorer
from unperturb.defenses.smoothing import noisy
from unperturb.modules import predict
from unperturb.training.gist import gist_of, restored_with_gist
from unperturb.training.lesson import Lesson

# Larger images open with the pixels of patches, since their labels are too few to teach an encoder.
PATCH = 64
# The encoder learns alone up to the first share, and the classifier joins at the second.
OPENING, JOINING = 0.52, 0.55
CONSISTENCY, ENTROPY, LIKENESS = 10.0, 0.5, 0.3
# With sharp logits, it learns to blur until the classifier is unsure.
TEMPERATURE, SHARPNESS, PIXELS = 3.0, 4.0, 0.3


def denoiser_network(channels: int, sigma: float) -> dict[str, Any]:
    return {"width": 48, "depth": 2, "halvings": 2, "sigma": sigma}


def denoiser_pace(restorer: Restorer, done: float, fresh: bool) -> float:
    """At the full rate, a trained denoiser gets worse."""
    return 1 if fresh else 0.2


def denoiser(lesson: Lesson) -> Tensor:
    loss = _for_large if min(lesson.images.shape[-2:]) > PATCH else _for_small
    return loss(lesson, lesson.done if lesson.fresh else 1)


def _for_large(lesson: Lesson, done: float) -> Tensor:
    """The clean logits teach a thousand numbers an image, where a label would teach one."""
    images = lesson.images
    if done < JOINING:
        patches = _patches(images)
        return _pixels(lesson.restored(_drawn(lesson, patches)), patches)
    restored = lesson.restored(_drawn(lesson, images))
    apart = F.mse_loss(lesson.model(restored.clamp(0, 1)), predict(lesson.model, images))
    return _pixels(restored, images) + LIKENESS * (apart + 1e-6).log()


def _for_small(lesson: Lesson, done: float) -> Tensor:
    twice = lesson.images.repeat(2, 1, 1, 1)
    if done < OPENING:
        return _steady(gist_of(lesson, _drawn(lesson, twice)), lesson.labels, done / OPENING)
    restored, gist = restored_with_gist(lesson, _drawn(lesson, twice))
    loss = _steady(gist, lesson.labels, 1) + _pixels(restored, twice)
    if done < JOINING:
        return loss
    wanted = (SHARPNESS * gist.detach().unflatten(0, (2, -1)).mean(0)).softmax(1)
    logits = lesson.model(restored[: len(wanted)].clamp(0, 1))
    return loss + F.cross_entropy(logits / TEMPERATURE, wanted)


def _patches(images: Tensor) -> Tensor:
    top, left = (int(torch.randint(side - PATCH + 1, ())) for side in images.shape[-2:])
    return images[..., top : top + PATCH, left : left + PATCH]


def _drawn(lesson: Lesson, images: Tensor) -> Tensor:
    return noisy(images, lesson.eps).clamp(0, 1)


def _pixels(restored: Tensor, images: Tensor) -> Tensor:
    return PIXELS * (F.mse_loss(restored, images) + 1e-6).log()


def _steady(logits: Tensor, labels: Tensor, strictness: float) -> Tensor:
    """A radius grows as the draws agree, so two are pulled together (Jeong and Shin, 2020)."""
    draws = logits.log_softmax(1)
    mean = torch.logaddexp(*draws.chunk(2)).repeat(2, 1) - math.log(2)
    apart = F.kl_div(draws, mean, reduction="batchmean", log_target=True)
    unsure = -(mean.exp() * mean).sum(1).mean()
    steadiness = CONSISTENCY * apart + ENTROPY * unsure
    return F.nll_loss(draws, labels.repeat(2)) + strictness * steadiness
