"""Teaching a U-Net's encoder directly what an image shows (deep supervision; Lee et al., 2015).

A frozen classifier's gradients are mostly noise, so through them alone that takes far longer.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.training.examples import Quick, climbed, random_start
from unperturb.training.lesson import Lesson


def _logits(coarsest: Tensor, classes: int) -> Tensor:
    """By a fixed random map that is no part of the purifier."""
    features = coarsest.mean((2, 3)).float()
    width, always = features.shape[1], torch.Generator().manual_seed(0)
    directions = torch.randn(width, classes, generator=always).to(features)
    return features @ directions / math.sqrt(width)


class _Gist(nn.Module):
    def __init__(self, lesson: Lesson) -> None:
        super().__init__()
        self.restorer, self.classes = lesson.restorer, lesson.classes

    def forward(self, images: Tensor) -> Tensor:
        return _logits(self.restorer.coarsest(images), self.classes)


def gist_of(lesson: Lesson, images: Tensor) -> Tensor:
    """The encoder's logits."""
    return Quick(_Gist(lesson)).forward(images)


def restored_with_gist(lesson: Lesson, images: Tensor) -> tuple[Tensor, Tensor]:
    """The restoration and those logits, from one pass."""
    seen: list[Tensor] = []
    with lesson.restorer.network.bottom.register_forward_hook(lambda _, __, y: seen.append(y)):
        return lesson.restored(images), _logits(seen[0], lesson.classes)


def under_attack(lesson: Lesson, eps: float) -> Tensor:
    """The encoder's loss after one step against it from a random start (Wong et al., 2020)."""
    gist, start = Quick(_Gist(lesson)), random_start(lesson.images, eps)
    attacked = climbed(gist, lesson.images, lesson.labels, eps, 1, reach=1.25, start=start)
    return F.cross_entropy(gist(attacked), lesson.labels)
