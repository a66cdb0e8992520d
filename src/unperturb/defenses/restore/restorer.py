"""The purifier that `train purifier` makes: a lossy step, then a network that restores."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.defenses.gradients import with_gradient
from unperturb.defenses.quantize import Quantize
from unperturb.defenses.restore.curve import ToneCurve
from unperturb.defenses.restore.edsr import Edsr
from unperturb.defenses.tiles import in_tiles
from unperturb.errors import UnperturbError
from unperturb.modules import passes
from unperturb.pixels import checked, clipped
from unperturb.stored import Stored

SCALES = (1, 2, 4)
# The network only corrects its input, so its output is scaled down.
SMALL = 0.1
GATE_GAIN = 2.0
# ComDefend adds noise this large before its sigmoid, which drives the code towards 0 and 1.
CODE_NOISE = 20.0


class Restorer(Stored):
    """The lossy step rounds to `levels`, is ComDefend's binary code of `bits` for each pixel, or is
    a tone curve of `curve` pieces. A denoiser has none, and expects Gaussian noise of `sigma`.

    With `blurs`, the network sees the sharp image but its change is added to a blurred one, so fine
    detail reaches the output only through the network.

    A `gated` network also makes a bolder change, in proportion to how attacked the image looks.
    """

    kind = "purifier"

    def __init__(
        self,
        channels: int,
        levels: int | None = None,
        bits: int = 0,
        scale: int = 1,
        width: int = 48,
        depth: int = 3,
        block: int = 2,
        gated: bool = False,
        halvings: int = 0,
        curve: int = 0,
        blurs: int = 0,
        sigma: float | None = None,
    ) -> None:
        super().__init__()
        self.settings = {"channels": channels, "levels": levels, "bits": bits, "scale": scale}
        self.settings |= {"width": width, "depth": depth, "block": block, "gated": gated}
        self.settings |= {"halvings": halvings, "curve": curve, "blurs": blurs, "sigma": sigma}
        self.use_levels(levels)
        self.curve = ToneCurve(curve) if curve else None
        self.encoder = Edsr(channels, bits, width, depth, block) if bits else None
        outputs = 2 * channels + 1 if gated else channels
        self.network = Edsr(bits or channels, outputs, width, depth, block, scale, halvings)
        for weight in self.network.tail.parameters():
            nn.init.zeros_(weight)

    def use_levels(self, levels: int | None) -> None:
        self.settings["levels"] = levels
        self.quantize = None if levels is None else Quantize(levels=levels)

    def double_scale(self) -> None:
        self.network.double_scale()
        self.settings["scale"] = self.network.scale

    def compress(self, images: Tensor, softly: bool = False) -> Tensor:
        """What the network restores from. `softly` gives a smooth likeness of it."""
        if self.encoder:
            scores: Tensor = CODE_NOISE * self.encoder(_centred(images))
            if self.training:
                return (scores + CODE_NOISE * torch.randn_like(scores)).sigmoid()
            return _soft_bits(scores) if softly else with_gradient(_bits, scores, _soft_bits)
        if self.quantize:
            return self.quantize.stand_in(images) if softly else self.quantize.forward(images)
        return self.curve.forward(images) if self.curve else images

    def pieces(self, compressed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The plain restoration, the bold change and its gate's logit, at the input's size."""
        change = self.network(_centred(compressed))
        if (scale := self.network.scale) > 1:
            change = F.avg_pool2d(change, scale)
        channels = self.settings["channels"]
        base = 0.5 if self.encoder else _blurred(compressed, self.settings["blurs"])
        plain = base + SMALL * change[:, :channels]
        return plain, SMALL * change[:, channels:-1], GATE_GAIN * change[:, -1:].mean((2, 3), True)

    def coarsest(self, images: Tensor) -> Tensor:
        return self.network.coarsest(_centred(self.compress(images)))

    def restore(self, compressed: Tensor) -> Tensor:
        """Not yet clamped."""
        plain, bold, gate = self.pieces(compressed)
        return plain + gate.sigmoid() * bold if self.settings["gated"] else plain

    def forward(self, images: Tensor, softly: bool = False) -> Tensor:
        if (given := checked(images).shape[1]) != (wanted := self.settings["channels"]):
            raise UnperturbError(
                f"These weights are for {_kind(wanted)} images, but the images are {_kind(given)}. "
                "Convert the images, or train weights for them with `unperturb train purifier`."
            )

        def clean(tile: Tensor) -> Tensor:
            parts = (self.restore(self.compress(tile[part], softly)) for part in passes(tile))
            return torch.cat([clipped(part) for part in parts])

        return in_tiles(clean, images)

    def stand_in(self, images: Tensor) -> Tensor:
        return self.forward(images, softly=True)


def _centred(values: Tensor) -> Tensor:
    """From [0, 1] to the range that the networks take."""
    return 4 * values - 2


def _blurred(images: Tensor, times: int) -> Tensor:
    """By the binomial filter [1 2 1]/4, down and across. Sums of slices are faster than pooling."""
    for _ in range(times):
        images = F.pad(images / 16, (1,) * 4, "replicate")
        for _ in range(2):
            images = images[..., 1:, :] + images[..., :-1, :]
            images = images[..., 1:] + images[..., :-1]
    return images


def _bits(scores: Tensor) -> Tensor:
    return (scores > 0).to(scores.dtype)


def _soft_bits(scores: Tensor) -> Tensor:
    return (scores / CODE_NOISE).sigmoid()


def _kind(channels: int) -> str:
    return {1: "grey (1 channel)", 3: "colour (3 channels)"}.get(channels, f"{channels}-channel")
