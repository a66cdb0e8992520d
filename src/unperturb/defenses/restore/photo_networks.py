"""The two networks of the restorer for photos."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.defenses.restore.edsr import Edsr
from unperturb.defenses.tv import smoothed
from unperturb.hardware import fast_precision

BLOCK = 2
# A perturbation is a few grey levels. These bring it, and the detail it hides in, to order one.
UNIT, DETAIL_GAIN = 4 / 255, 32.0
# Only part of a perturbation can be told from texture, so that part is taken out several times.
OVERSHOOT = 3
SMOOTHING, MOST_SMOOTHING = 2 / 255, 0.04
# Orthonormal luma and two chromas.
OPPONENT = ((3**-0.5,) * 3, (2**-0.5, 0, -(2**-0.5)), (-(6**-0.5), 2 * 6**-0.5, -(6**-0.5)))


def opponent(maps: Tensor, back: bool = False) -> Tensor:
    """RGB as luma and chroma, or `back` again."""
    matrix = maps.new_tensor(OPPONENT)
    return ((matrix.T if back else matrix) @ maps.flatten(2)).view(maps.shape)


def blurred(maps: Tensor) -> Tensor:
    """The filter (1, 2, 1)/4, down and across."""
    x = F.pad(maps, (1,) * 4, "replicate")
    x = (x[..., :-2, :] + x[..., 2:, :]).add_(x[..., 1:-1, :], alpha=2)
    return (x[..., :-2] + x[..., 2:]).add_(x[..., 1:-1], alpha=2).div_(16)


class Estimate(NamedTuple):
    perturbation: Tensor
    """As luma and chroma, in `UNIT`s."""
    levels: Tensor
    """Its size in each image, in grey levels."""
    features: Tensor

    def subtracted_from(self, images: Tensor) -> Tensor:
        return images - OVERSHOOT * UNIT * opponent(self.perturbation, back=True)

    def restore(self, images: Tensor) -> Tensor:
        """What subtraction leaves hides in faint texture, which a little smoothing removes."""
        weight = (SMOOTHING * self.levels.detach()).clamp(1e-3, MOST_SMOOTHING)
        return smoothed(self.subtracted_from(images), weight, steps=10)


class Estimator(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.network = Edsr(6, 3, width, depth, BLOCK)
        self.strength = nn.Conv2d(width, 1, 1)
        nn.init.zeros_(self.network.tail.weight)

    def forward(self, images: Tensor, fast: bool = True) -> Estimate:
        colours = opponent(images - 0.5)
        # Photos have almost no fine detail in their chroma, and perturbations have plenty.
        gains = DETAIL_GAIN * images.new_tensor([0.5, 1.5, 1.5]).view(3, 1, 1)
        detail = (gains * (colours - blurred(colours))).asinh()
        with fast_precision(images.device, fast):
            features = self.network.features(torch.cat([2 * colours, detail], 1))
            perturbation, sizes = self.network.output(features, images), self.strength(features)
        return Estimate(perturbation, sizes.float().mean((1, 2, 3), True), features)


class Gate(nn.Module):
    """The log odds that an image is attacked, from how lively the estimator's features are."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, 2 * width, 1)
        self.second = nn.Conv2d(2 * width, 2 * width, 1)
        self.verdict = nn.Sequential(
            nn.Conv2d(2 * width, width, 1), nn.GELU(), nn.Conv2d(width, 1, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        mixed = F.avg_pool2d(self.first(features.float()).abs(), min(4, *features.shape[-2:]))
        local = F.gelu(self.second((mixed + 0.01).log()))
        odds: Tensor = self.verdict(local.mean((2, 3), True))
        return odds
