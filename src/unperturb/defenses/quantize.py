"""Colour-depth reduction (Xu, Evans and Qi, 2018)."""

from torch import Tensor, nn

from unperturb.defenses.gradients import soft_round, with_gradient
from unperturb.specs import within


class Quantize(nn.Module):
    def __init__(self, *, levels: int = 8) -> None:
        super().__init__()
        within("levels", levels, 2, 256)
        self.top = float(levels - 1)

    def forward(self, images: Tensor) -> Tensor:
        return with_gradient(lambda x: (x * self.top).round_().div_(self.top), images)

    def stand_in(self, images: Tensor) -> Tensor:
        return soft_round(images * self.top) / self.top
