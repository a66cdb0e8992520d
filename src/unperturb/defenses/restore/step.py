"""`restore`: a trained purifier as a step of a spec."""

import torch
from torch import Tensor, nn

from unperturb.defenses.restore.photos import PhotoRestorer
from unperturb.defenses.restore.restorer import Restorer
from unperturb.modules import beside, device_of
from unperturb.stored import Stored, load


class Restore(nn.Module):
    """`weights` is a shipped name, a folder or a hub name."""

    def __init__(self, *, weights: str = "photos") -> None:
        super().__init__()
        self.restorer: Stored = load(weights, Restorer, PhotoRestorer)

    def forward(self, images: Tensor) -> Tensor:
        cleaned: Tensor = beside(self.restorer, images).eval()(images)
        return cleaned

    def stand_in(self, images: Tensor) -> Tensor:
        restorer = beside(self.restorer, images).eval()
        return restorer.stand_in(images) if isinstance(restorer, Restorer) else self.forward(images)

    def before_resize(self, images: Tensor) -> Tensor:
        """Undo an attack that was made through the resize, which would blur it past finding."""
        if not isinstance(restorer := self.restorer, PhotoRestorer):
            return images
        pixels = images.to(device_of(restorer), torch.float32)
        return beside(restorer, pixels).with_coarse_change(pixels, pixels).to(images)
