"""The small network of `dip-fast`: a decoder on a lossy code, and an encoder that starts it off.

Both work on blocks of 4×4 pixels, where convolutions are wide enough to run at full speed.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.defenses.lowpass import box_filter
from unperturb.hardware import fast_precision

BLOCK = 4
BLOCK_VALUES = 3 * BLOCK**2
CODE = 16
WIDTH = 64
# A perturbation is a few grey levels. Fine detail is amplified so that it is of order one.
DETAIL_GAIN = 32.0
# The deep paths only correct the linear ones, so their outputs are scaled down.
SMALL = 0.125


def to_blocks(images: Tensor) -> Tensor:
    """N×3×H×W pixels as N×48×H/4×W/4, with the edges repeated up to a whole block."""
    height, width = images.shape[-2:]
    padded = F.pad(images, (0, -width % BLOCK, 0, -height % BLOCK), "replicate")
    return F.pixel_unshuffle(padded, BLOCK).contiguous(memory_format=torch.channels_last)


def from_blocks(blocks: Tensor, like: Tensor) -> Tensor:
    return F.pixel_shuffle(blocks, BLOCK)[..., : like.shape[-2], : like.shape[-1]].contiguous()


class _Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.second = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(x).relu_())
        return x + change


class Encoder(nn.Module):
    """An image to the code of its clean version, and a map of its perturbation's strength."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Conv2d(BLOCK_VALUES, CODE, 1)
        self.body = nn.Sequential(
            nn.Conv2d(2 * BLOCK_VALUES, WIDTH, 3, padding=1), _Residual(), _Residual(), _Residual()
        )
        self.correction = nn.Conv2d(WIDTH, CODE, 3, padding=1)
        self.strength = nn.Conv2d(WIDTH, 1, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The code, and each image's root-mean-square perturbation."""
        blocks = to_blocks(images) - 0.5
        red, green, blue = (images - box_filter(images, 3)).unbind(1)
        # Photos have almost no fine detail in their chroma, and perturbations have plenty.
        detail = torch.stack([(red + green + blue) / 3, red - blue, 2 * green - red - blue], 1)
        inputs = torch.cat([2 * blocks, to_blocks((DETAIL_GAIN * detail).tanh())], 1)
        with fast_precision(images.device):
            features = self.body(inputs)
            correction, strength = self.correction(features), self.strength(features)
        # The linear paths stay in float32: bfloat16 is coarser than a grey level.
        code = self.linear(blocks) + SMALL * correction.float()
        return code, strength.float().mean((1, 2, 3)) / 255


class Decoder(nn.Module):
    """A code to blocks of pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Conv2d(CODE, BLOCK_VALUES, 1)
        self.body = nn.Sequential(
            nn.Conv2d(CODE, WIDTH, 3, padding=1), _Residual(), nn.Conv2d(WIDTH, BLOCK_VALUES, 1)
        )

    def forward(self, code: Tensor) -> Tensor:
        with fast_precision(code.device):
            detail = self.body(code / SMALL)
        blocks: Tensor = self.linear(code) + SMALL**2 * detail.float() + 0.5
        return blocks


class Autoencoder(nn.Module):
    """The learnt start: where every fit begins."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(), Decoder()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The first output, not yet clamped, and each image's estimated perturbation."""
        code, strength = self.encoder(images)
        return from_blocks(self.decoder(code), images), strength
