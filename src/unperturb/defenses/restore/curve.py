"""A lossy step that is learnt, and that hides no gradient."""

import torch
from torch import Tensor, nn

# The slopes must move by orders of magnitude, at the pace of ordinary weights.
GAIN = 16.0


class ToneCurve(nn.Module):
    """Maps [0, 1] onto itself in straight pieces, which start out as the identity.

    Training flattens it where a change of tone means nothing, as in a dark background. It always
    rises, so a gradient keeps its sign through it, unlike through rounding.
    """

    def __init__(self, pieces: int) -> None:
        super().__init__()
        self.rises = nn.Parameter(torch.zeros(pieces))

    def forward(self, images: Tensor) -> Tensor:
        """A pixel where two pieces meet, or at either end, has the slope of one of them."""
        rises = (GAIN * self.rises).softmax(0)
        place = len(rises) * images
        piece = place.long().clamp(0, len(rises) - 1)
        return (rises.cumsum(0) - rises)[piece] + (place - piece) * rises[piece]
