"""Teaching a U-Net's encoder directly what an image shows (deep supervision; Lee et al., 2015).

A frozen classifier's gradients are mostly noise, so through them alone that takes far longer.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.modules import predict
from unperturb.training.examples import Quick, climbed, random_start
from unperturb.training.lesson import Lesson


class _Gist(nn.Module):
    """Logits from the coarsest features, by a fixed random map that is no part of the purifier."""

    def __init__(self, lesson: Lesson) -> None:
        super().__init__()
        self.restorer = lesson.restorer
        self.classes = predict(lesson.model, lesson.images[:1]).shape[1]

    def forward(self, images: Tensor) -> Tensor:
        features = self.restorer.coarsest(images).mean((2, 3))
        width, always = features.shape[1], torch.Generator().manual_seed(0)
        directions = torch.randn(width, self.classes, generator=always).to(images)
        return features @ directions / math.sqrt(width)


def gist_loss(lesson: Lesson, images: Tensor) -> Tensor:
    return F.cross_entropy(Quick(_Gist(lesson))(images), lesson.labels)


def under_attack(lesson: Lesson, eps: float) -> Tensor:
    """That loss after one step against it from a random start (Wong et al., 2020)."""
    gist, start = Quick(_Gist(lesson)), random_start(lesson.images, eps)
    attacked = climbed(gist, lesson.images, lesson.labels, eps, 1, reach=1.25, start=start)
    return F.cross_entropy(gist(attacked), lesson.labels)
