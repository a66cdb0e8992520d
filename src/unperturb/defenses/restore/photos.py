"""The restorer for photos. It cleans an image that looks attacked, and leaves others alone."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from unperturb.defenses.gradients import with_gradient
from unperturb.defenses.restore.photo_networks import Estimator, Gate
from unperturb.defenses.tiles import in_tiles
from unperturb.modules import passes
from unperturb.pixels import checked, with_channels
from unperturb.stored import Stored

# The gate opens between these log odds.
SHUT, OPEN = -1.5, 0.5
# Most classifiers shrink a photo to about this side, and an attack on a large one shows only there.
MODEL_SIDE, LARGE_SIDE = 256, 320


class PhotoRestorer(Stored):
    kind, variant = "purifier", "photos"

    def __init__(self, width: int = 48, depth: int = 4) -> None:
        super().__init__()
        self.settings = {"width": width, "depth": depth}
        self.estimator, self.gate = Estimator(width, depth), Gate(width)

    def forward(self, images: Tensor) -> Tensor:
        images = checked(images)
        if torch.compiler.is_exporting():
            return self._cleaned(images, fast=False)
        if min(images.shape[-2:]) >= LARGE_SIDE:
            return self._at_model_size(in_tiles(self._in_passes, images))
        return in_tiles(self._in_passes, images)

    def _in_passes(self, images: Tensor) -> Tensor:
        # An attacker's gradient is taken in float32.
        exact = functools.partial(self._cleaned, fast=False)
        parts = (images[part] for part in passes(images, copies=4))
        return torch.cat([with_gradient(self._cleaned, part, exact) for part in parts])

    def _cleaned(self, images: Tensor, fast: bool = True) -> Tensor:
        colour = with_channels(images, 3)
        estimate = self.estimator(colour, fast)
        opening = ((self.gate(estimate.features) - SHUT) / (OPEN - SHUT)).clamp(0, 1)
        if fast and not opening.any():
            return images
        return images.lerp(with_channels(estimate.restore(colour), images.shape[1]), opening)

    def _at_model_size(self, images: Tensor) -> Tensor:
        """Clean a shrunken copy, and change the large image until it shrinks to that."""
        size = images.shape[-2:]
        small_size = [side * MODEL_SIDE // min(size) for side in size]

        def shrunk(large: Tensor) -> Tensor:
            return F.interpolate(large, small_size, mode="bilinear", antialias=True)

        small = shrunk(images).clamp(0, 1)
        change = in_tiles(self._in_passes, small) - small
        if not change.any():
            return images
        # Enlarging and shrinking again blurs the change, so it is sharpened first.
        sharp = change
        for _ in range(3):
            sharp = sharp + change - shrunk(F.interpolate(sharp, scale_factor=2, mode="bilinear"))
        return F.interpolate(sharp, size, mode="bilinear").add_(images).clamp_(0, 1)
