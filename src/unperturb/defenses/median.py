"""The median filter (Xu, Evans and Qi, 2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.defenses.lowpass import box_filter
from unperturb.modules import passes
from unperturb.specs import within


class Median(nn.Module):
    """An even window takes the upper of its two middle values, as SciPy's does."""

    def __init__(self, *, kernel: int = 3) -> None:
        super().__init__()
        within("kernel", kernel, 1, 15)
        self.kernel = kernel

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([self._filter(images[part]) for part in passes(images, self.kernel)])

    def _filter(self, images: Tensor) -> Tensor:
        k = self.kernel
        padded = F.pad(images, [k // 2, (k - 1) // 2] * 2, "replicate")
        if k == 3:
            return _median_of_nine(padded)
        windows = padded.unfold(2, k, 1).unfold(3, k, 1).flatten(-2)
        return windows.kthvalue(k * k // 2 + 1).values

    def stand_in(self, images: Tensor) -> Tensor:
        return box_filter(images, self.kernel | 1)


def _median_of_nine(padded: Tensor) -> Tensor:
    """Sort each column of three once, and share it among the three windows that hold it."""

    def thirds(x: Tensor, dim: int) -> list[Tensor]:
        return [x.narrow(dim, start, x.shape[dim] - 2) for start in range(3)]

    def middle(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        return a.minimum(b).maximum(a.maximum(b).minimum(c))

    a, b, c = thirds(padded, -2)
    low, high = a.minimum(b), a.maximum(b)
    lows, middles, highs = (
        thirds(x, -1) for x in (low.minimum(c), low.maximum(high.minimum(c)), high.maximum(c))
    )
    return middle(
        lows[0].maximum(lows[1]).maximum(lows[2]),
        middle(*middles),
        highs[0].minimum(highs[1]).minimum(highs[2]),
    )
