"""The table of defenses. A method's settings are its constructor's keyword-only parameters."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from unperturb.defenses.codecs import Avif, Jpeg, Webp
from unperturb.defenses.dip.adaptive import DipAdaptive
from unperturb.defenses.dip.fast import DipFast
from unperturb.defenses.dip.reference import Dip
from unperturb.defenses.lowpass import Lowpass
from unperturb.defenses.median import Median
from unperturb.defenses.quantize import Quantize
from unperturb.defenses.resize_pad import ResizePad
from unperturb.defenses.restore.step import Restore
from unperturb.defenses.tv import TotalVariation
from unperturb.defenses.views import Views
from unperturb.defenses.vote import LowpassVote


def default(*, views: int = 4) -> str:
    """What `default` stands for. More views take longer, and are more accurate."""
    return f"restore+views:count={views}"


@dataclass(frozen=True)
class Method:
    build: Callable[..., nn.Module]
    summary: str
    consults: bool = False
    """It takes the classifier as its first argument."""
    tiled: bool = True
    """A large image may be cleaned tile by tile."""
    fits: bool = False
    """It fits a network to each image, and so has a trace."""
    views: bool = False
    """It has `shifts` and `sure`, which say how `defend` shows images to the classifier."""
    slow: bool = False
    """It takes minutes on a photo."""


DEFENSES = {
    "none": Method(nn.Identity, "No defense", tiled=False),
    "restore": Method(Restore, "Compress, then restore, with trained weights", tiled=False),
    "views": Method(Views, "Averages the classifier over shifts", tiled=False, views=True),
    "dip-fast": Method(DipFast, "A deep image prior from a learnt start", fits=True, views=True),
    "dip": Method(Dip, "DIPDefend, as published", fits=True, slow=True),
    "dip-adaptive": Method(
        DipAdaptive, "Adaptive DIPDefend", consults=True, tiled=False, fits=True, slow=True
    ),
    "lowpass": Method(Lowpass, "A box filter"),
    "lowpass-vote": Method(
        LowpassVote, "The first box filter to change the label", consults=True, tiled=False
    ),
    "quantize": Method(Quantize, "Colour-depth reduction", tiled=False),
    "median": Method(Median, "A median filter"),
    "jpeg": Method(Jpeg, "JPEG compression"),
    "webp": Method(Webp, "WebP compression"),
    "avif": Method(Avif, "AVIF compression"),
    "tv": Method(TotalVariation, "Total-variation denoising"),
    "resize-pad": Method(ResizePad, "Random shrinking and padding", tiled=False),
}
