"""Algorithm 1 of adaptive DIPDefend: guess the label from ever stronger low-pass filters."""

import torch
from torch import Tensor, nn

from unperturb.defenses.lowpass import Lowpass, box_filter
from unperturb.modules import evaluating, predict

KERNELS = (3, 5, 7, 9, 11, 13)


def guess(model: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """The first label that differs from the weakest filter's, or else that one, and its kernel."""
    with evaluating(model):
        labels = predict(model, box_filter(images.detach(), KERNELS[0])).argmax(1)
        kernels = torch.full_like(labels, KERNELS[0])
        same = torch.arange(len(images), device=images.device)
        for kernel in KERNELS[1:]:
            new = predict(model, box_filter(images.detach()[same], kernel)).argmax(1)
            changed = new != labels[same]
            labels[same[changed]], kernels[same[changed]] = new[changed], kernel
            if not len(same := same[~changed]):
                break
    return labels, kernels


class LowpassVote(nn.Module):
    """Each image under the filter that gave its guess."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.stages = nn.ModuleList(Lowpass(kernel=kernel) for kernel in KERNELS)

    def forward(self, images: Tensor) -> Tensor:
        kernels = guess(self.model, images)[1].tolist()
        return torch.cat(list(map(box_filter, images.split(1), kernels)))
