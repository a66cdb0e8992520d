"""The networks that `train classifier` offers, for any number of channels and classes."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
lazy import timm
lazy import torchvision

# The small network is made for images of about this size, and shrinks larger ones first.
SMALL_SIDE = 32


class SmallNet(nn.Sequential):
    """Six convolutions behind a fixed whitening of 2×2 patches, after Jordan's airbench (2024)."""

    def __init__(self, channels: int, classes: int, side: int) -> None:
        width = 32 if channels == 1 else 64
        layers: list[nn.Module] = [
            nn.AvgPool2d(shrink) if (shrink := side // SMALL_SIDE) > 1 else nn.Identity(),
            nn.Conv2d(channels, 8 * channels, 2),
            nn.GELU(),
        ]
        for before, after in (8 * channels, width), (width, 2 * width), (2 * width, 3 * width):
            layers += [
                nn.Conv2d(before, after, 3, padding=1, bias=False),
                nn.MaxPool2d(2),
                nn.BatchNorm2d(after),
                nn.GELU(),
                nn.Conv2d(after, after, 3, padding=1, bias=False),
                nn.BatchNorm2d(after),
                nn.GELU(),
            ]
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(after, classes))

    @torch.no_grad()
    def whiten(self, normalised: Tensor) -> None:
        """Set the first layer from a sample of the training images, and fix it."""
        shrink, stem, *_ = self
        assert isinstance(stem, nn.Conv2d)
        patches = F.unfold(shrink(normalised), 2).transpose(1, 2).flatten(0, 1)
        variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (axes / (variances.clamp(min=0) + 5e-4).sqrt()).T
        stem.weight.copy_(torch.cat([filters, -filters]).view(stem.weight.shape))
        stem.weight.requires_grad_(False)


def _lenet(channels: int, classes: int, side: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(channels, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.AdaptiveAvgPool2d(5), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, classes)),
    )


def _googlenet(channels: int, classes: int, side: int) -> nn.Module:
    network = torchvision.models.GoogLeNet(classes, aux_logits=False, init_weights=False)
    network.conv1.conv = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
    module: nn.Module = network
    return module


def _timm(name: str) -> Callable[[int, int, int], nn.Module]:
    return lambda channels, classes, side: timm.create_model(
        name, in_chans=channels, num_classes=classes
    )


ARCHITECTURES: dict[str, Callable[[int, int, int], nn.Module]] = {
    "small": SmallNet,
    "lenet": _lenet,
    "googlenet": _googlenet,
    "resnet50": _timm("resnet50"),
    "resnet101": _timm("resnet101"),
}
