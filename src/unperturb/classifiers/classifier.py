"""A network together with what it expects of its input, and the names of its classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.pixels import clipped, on_grid, with_channels

MAX_ASPECT = 16


@dataclass(frozen=True)
class Input:
    """How a network's images were brought to its size when it was validated. 0 stands for any."""

    channels: int
    height: int
    width: int
    crop: float = 1.0
    """The share of the resized image's side that the central crop keeps."""
    squash: bool = False
    """Whether resizing ignores the aspect ratio."""
    interpolation: str = "bilinear"

    def prepare(self, images: Tensor) -> Tensor:
        """Resize and crop, unless the images have the size already. Gradients pass through."""
        height, width = images.shape[-2:]
        if self.height and (height, width) != (self.height, self.width):
            down, across = (
                int(self.height / self.crop) / height,
                int(self.width / self.crop) / width,
            )
            if not self.squash:
                down = across = max(down, across)
            # Enlarging all of a long, thin strip only to crop it would take gigabytes.
            longest = MAX_ASPECT * min(height, width)
            if max(height, width) > longest and not self.squash:
                return self.prepare(_centre(images, longest, longest))
            size = int(height * down + 1e-6), int(width * across + 1e-6)
            resized = F.interpolate(images, size, mode=self.interpolation, antialias=True)
            images = clipped(_centre(resized, self.height, self.width))
        return with_channels(images, self.channels) if self.channels else images


def _centre(images: Tensor, height: int, width: int) -> Tensor:
    top = max(0, round((images.shape[-2] - height) / 2))
    left = max(0, round((images.shape[-1] - width) / 2))
    return images[..., top : top + height, left : left + width]


class Classifier(nn.Module):
    """Pixels in [0, 1] to logits: resizes if it must, normalises, and runs `network`."""

    mean: Tensor
    std: Tensor
    tuned = False
    """Whether the network is known to run with its channels last, and in bfloat16."""

    def __init__(
        self,
        network: nn.Module,
        input: Input,
        mean: Sequence[float],
        std: Sequence[float],
        class_names: Sequence[str],
        class_ids: Sequence[str] = (),
        name: str = "",
    ) -> None:
        super().__init__()
        self.network, self.input, self.name = network, input, name
        self.class_names = list(class_names)
        self.class_ids = list(class_ids)  # WordNet ids, where the classes have them.
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    @property
    def input_size(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        return self.input.channels, self.input.height, self.input.width

    def forward(self, images: Tensor) -> Tensor:
        normalised = (self.input.prepare(images) - self.mean) / self.std
        if self.tuned:
            normalised = normalised.contiguous(memory_format=torch.channels_last)
        logits: Tensor = self.network(normalised)
        return logits


def model_input(model: nn.Module, images: Tensor) -> Tensor:
    """The images at the size that `model` takes. A model that doesn't say gets them as they are."""
    return model.input.prepare(images) if isinstance(model, Classifier) else images


def as_shown(model: nn.Module, image: Tensor) -> Tensor:
    """One image at the model's input size. A resized one goes back on the 8-bit grid."""
    prepared = model_input(model, given := image[None])
    return (prepared if prepared is given else on_grid(prepared))[0]


def class_name(model: nn.Module, label: int) -> str:
    """The first name of a class, or its index if the model has no names."""
    names = model.class_names if isinstance(model, Classifier) else []
    return names[label].split(", ")[0] if names else str(label)
