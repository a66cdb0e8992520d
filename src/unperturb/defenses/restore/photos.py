"""The restorer for photos. It cleans an image that looks attacked, and leaves others alone."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from unperturb.defenses.gradients import with_gradient
from unperturb.defenses.restore.photo_networks import Estimator, Gate
from unperturb.defenses.tiles import in_tiles
from unperturb.modules import passes
from unperturb.pixels import checked, clipped, with_channels
from unperturb.stored import Stored

# The gate opens between these log odds.
SHUT, OPEN = -2.5, 0.0
# Less of a faint perturbation is found, so its estimate is raised: fully up to one size in grey
# levels, and not at all from the other.
BOOST, FAINT, PLAIN = 0.4, 1.5, 3.5
# Most classifiers shrink a photo to about this side, and an attack on a large one shows only there.
MODEL_SIDE, LARGE_SIDE = 256, 320
# Picked pixels of a clean photo are rough too. So a very large one is first averaged down to this
# many times the model's side, and the gate asks for more evidence.
PICKED_FROM, COARSE_DOUBT = 3, 2.5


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
        return self.with_coarse_change(self._tiled(images), images)

    def _tiled(self, images: Tensor, doubt: float = 0) -> Tensor:
        fast = functools.partial(self._cleaned, doubt=doubt)
        exact = functools.partial(fast, fast=False)  # An attacker's gradient is taken in float32.

        def clean(tile: Tensor) -> Tensor:
            parts = (tile[part] for part in passes(tile, copies=4))
            return torch.cat([with_gradient(fast, part, exact) for part in parts])

        return in_tiles(clean, images)

    def _cleaned(self, images: Tensor, fast: bool = True, doubt: float = 0) -> Tensor:
        colour = with_channels(images, 3)
        estimate = self.estimator(colour, fast)
        opening = ((self.gate(estimate.features) - doubt - SHUT) / (OPEN - SHUT)).clamp(0, 1)
        if fast and not opening.any():
            return images
        boost = 1 + BOOST * ((PLAIN - estimate.levels) / (PLAIN - FAINT)).clamp(0, 1)
        estimate = estimate._replace(perturbation=boost * estimate.perturbation)
        return images.lerp(with_channels(estimate.restore(colour), images.shape[1]), opening)

    def with_coarse_change(self, target: Tensor, images: Tensor) -> Tensor:
        """Add to `target` what undoes an attack made on large `images` through a model's resize.

        Such an attack comes in patches. Picking single pixels keeps their sharp pattern, by which
        the network knows them; averaging would blur it away.
        """
        size = images.shape[-2:]
        if min(size) < LARGE_SIDE:
            return target
        small = [side * MODEL_SIDE // min(size) for side in size]
        if min(size) > PICKED_FROM * MODEL_SIDE:
            middling = [PICKED_FROM * side for side in small]
            images = clipped(F.interpolate(images, middling, mode="bilinear", antialias=True))
        picked = F.interpolate(images, small, mode="nearest-exact")
        if not (change := self._tiled(picked, COARSE_DOUBT) - picked).any():
            return target
        return clipped(F.interpolate(change, size, mode="bicubic").add_(target), in_place=True)
