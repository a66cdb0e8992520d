"""Showing the classifier a cleaned image slightly moved.

An attack is fitted to where the classifier's strides fall, so what is left of it does less harm a
few pixels away. The purifier's own output stays in place.
"""

import torch.nn.functional as F
from torch import Tensor, nn

# In a smaller image, a few pixels are a real part of the picture.
SMALLEST_SIDE = 128


class Shifted(nn.Module):
    """`model`, on images moved up and left by `pixels`, with the far edges repeated."""

    def __init__(self, model: nn.Module, pixels: int) -> None:
        super().__init__()
        self.model, self.pixels = model, pixels
        self.training = False

    def forward(self, images: Tensor) -> Tensor:
        if (k := self.pixels) and min(images.shape[-2:]) >= SMALLEST_SIDE:
            images = F.pad(images[..., k:, k:], (0, k, 0, k), "replicate")
        logits: Tensor = self.model(images)
        return logits
