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
        starts = torch.arange(pieces := len(self.rises), device=images.device)
        covered = (pieces * images[..., None] - starts).clamp(0, 1)
        return (covered * (GAIN * self.rises).softmax(0)).sum(-1)
