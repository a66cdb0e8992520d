"""The box filter."""

import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.errors import UnperturbError


def box_filter(images: Tensor, kernel: int) -> Tensor:
    """The mean over a `kernel`×`kernel` window, with the edges repeated."""
    padded = F.pad(images, [kernel // 2] * 4, "replicate")
    for dim in -1, -2:
        size = images.shape[dim]
        total = padded.narrow(dim, 0, size).clone()
        for shift in range(1, kernel):
            total += padded.narrow(dim, shift, size)
        padded = total
    return padded / kernel**2


class Lowpass(nn.Module):
    def __init__(self, *, kernel: int = 5) -> None:
        super().__init__()
        if kernel % 2 == 0 or not 1 <= kernel <= 31:
            raise UnperturbError(f"kernel must be odd and from 1 to 31, not {kernel}.")
        self.kernel = kernel

    def forward(self, images: Tensor) -> Tensor:
        return box_filter(images, self.kernel)
