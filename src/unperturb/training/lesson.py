"""What a recipe is given at each step."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.defenses.restore.restorer import Restorer
from unperturb.hardware import fast_precision


@dataclass(frozen=True)
class Lesson:
    restorer: Restorer
    model: nn.Module
    """The frozen classifier."""
    classes: int
    images: Tensor
    labels: Tensor
    eps: float
    done: float
    """The share of the training that lies behind."""
    fresh: bool
    """Whether it started from random weights."""

    def restored(self, images: Tensor) -> Tensor:
        with fast_precision(images.device):
            return self.restorer.restore(self.restorer.compress(images))

    def pixel_error(self, restored: Tensor) -> Tensor:
        return F.mse_loss(restored, self.images)
