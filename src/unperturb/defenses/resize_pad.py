"""Random resizing and padding (Xie et al., 2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.pixels import clipped
from unperturb.specs import within


class ResizePad(nn.Module):
    """Shrinks each image and pads it with black. The paper enlarges; a purifier keeps the size."""

    def __init__(self, *, smallest: float = 0.9) -> None:
        super().__init__()
        within("smallest", smallest, 0.1, 1)
        self.smallest = smallest

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        results = torch.zeros_like(images)
        for i, (size, down, across) in enumerate(torch.rand(len(images), 3).tolist()):
            scale = self.smallest + (1 - self.smallest) * size
            h, w = max(1, round(height * scale)), max(1, round(width * scale))
            top, left = int(down * (height - h + 1)), int(across * (width - w + 1))
            small = F.interpolate(images[i : i + 1], (h, w), mode="bilinear")
            results[i, :, top : top + h, left : left + w] = small[0]
        return clipped(results, in_place=True)
