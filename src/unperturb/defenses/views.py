"""Showing the classifier a cleaned image slightly moved, in one way or in several.

An attack is fitted to where the classifier's strides fall, so what is left of it does less harm a
few pixels away. The purifier's own output stays in place.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.modules import passes
from unperturb.specs import within

type Shift = tuple[int, int]
"""Pixels up and to the left."""

# Each is out of step with strides of 2, 4, 8 and 16, and with the others.
SHIFTS = ((5, 3), (-3, -6), (-6, 5), (10, -5), (-11, -11), (3, 10), (-10, 3), (6, -10))
# In a smaller image, a few pixels are a real part of the picture.
SMALLEST_SIDE = 128


class Views(nn.Identity):
    """Changes no image: `defend` shows the classifier up to `count` views of it.

    It stops early for an image whose label has a probability of `sure`.
    """

    def __init__(self, *, count: int = 4, sure: float = 0.7) -> None:
        super().__init__()
        within("count", count, 1, len(SHIFTS))
        within("sure", sure, 0, 1)
        self.shifts, self.sure = SHIFTS[:count], sure


def moved(images: Tensor, shift: Shift) -> Tensor:
    """The edges are repeated to fill the gap."""
    up, left = shift
    (height, width), top, start = images.shape[-2:], max(up, 0), max(left, 0)
    padded = F.pad(images, (start - left, start, top - up, top), "replicate")
    return padded[..., top : top + height, start : start + width]


class Viewed(nn.Module):
    """`model`'s logits, averaged over the views that each image needed."""

    def __init__(self, model: nn.Module, shifts: tuple[Shift, ...] = (), sure: float = 1) -> None:
        super().__init__()
        self.model, self.shifts, self.sure = model, shifts, sure
        self.training = False

    def forward(self, images: Tensor) -> Tensor:
        if not self.shifts or min(images.shape[-2:]) < SMALLEST_SIDE:
            logits: Tensor = self.model(images)
            return logits
        return torch.cat([self._averaged(images[part]) for part in passes(images)])

    def _averaged(self, images: Tensor) -> Tensor:
        mean: Tensor = self.model(moved(images, self.shifts[0]))
        going = torch.arange(len(images), device=images.device)
        for count, shift in enumerate(self.shifts[1:], 2):
            if not len(going := going[~(mean[going].softmax(1).amax(1) > self.sure)]):
                break
            view = self.model(moved(images[going], shift))
            mean = mean.index_copy(0, going, mean[going].lerp(view, 1 / count))
        return mean
