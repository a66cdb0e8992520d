"""What an image tensor is: float N×C×H×W in [0, 1]."""

import torch
from torch import Tensor

from unperturb.errors import UnperturbError

# Covers rounding in resampling and in half precision, and is a quarter of a grey level.
SLACK = 1e-3
PSNR_CEILING = 100.0


def checked(images: Tensor) -> Tensor:
    """The images, less any rounding slack. Refuses what is not pixels, naming the likely cause."""
    if not isinstance(images, Tensor):
        raise UnperturbError(f"Images must be a torch.Tensor, not {type(images).__name__}.")
    if images.ndim != 4 or 0 in images.shape[1:]:
        hint = " For one image, use images[None]." if images.ndim == 3 else ""
        raise UnperturbError(f"Images must be N×C×H×W, not {tuple(images.shape)}.{hint}")
    if not images.is_floating_point():
        raise UnperturbError(
            f"Images must be floats in [0, 1], not {images.dtype}. Divide 8-bit values by 255."
        )
    if images.shape[1] > 4 and images.shape[3] <= 4:
        raise UnperturbError(
            f"Images of shape {tuple(images.shape)} seem to have their channels last. "
            "Use images.permute(0, 3, 1, 2)."
        )
    if torch.compiler.is_exporting() or not len(images):  # A graph can't look at its values.
        return images
    low, high = map(float, images.detach().aminmax())
    if low >= 0 and high <= 1:
        return images
    if low >= -SLACK and high <= 1 + SLACK:
        return clipped(images)
    if not images.isfinite().all():
        raise UnperturbError("Images contain NaN or infinity.")
    cause = (
        "They seem to be normalised already: pass plain pixels, and normalise inside the model."
        if low < -SLACK
        else "If they run from 0 to 255, divide by 255; after adding noise, clamp them."
    )
    raise UnperturbError(f"Pixels must lie in [0, 1], but span [{low:.4g}, {high:.4g}]. {cause}")


def clipped(images: Tensor, in_place: bool = False) -> Tensor:
    """Into [0, 1]. `clamp` alone has no gradient at exactly 0 or 1, which hides black and white."""
    if not images.requires_grad:
        return images.clamp_(0, 1) if in_place else images.clamp(0, 1)
    return images.where(images == (bounded := images.clamp(0, 1)), bounded)


def checked_labels(labels: Tensor, images: Tensor) -> Tensor:
    labels = torch.as_tensor(labels, device=images.device)
    if labels.shape != (len(images),) or labels.is_floating_point() or (labels < 0).any():
        raise UnperturbError(
            f"Labels must be {len(images)} class indices, one for each image and none negative; "
            f"these are {labels.dtype} of shape {tuple(labels.shape)}."
        )
    return labels.to(torch.long, copy=True)


def to_bytes(images: Tensor) -> Tensor:
    """The nearest 8-bit values."""
    return images.detach().float().mul(255).round_().clamp_(0, 255).to(torch.uint8)


def on_grid(images: Tensor) -> Tensor:
    """The images as they read after being saved in a lossless 8-bit file."""
    return (to_bytes(images) / 255).to(images.dtype)


def decibels(mean_squared_error: Tensor) -> Tensor:
    """PSNR from a mean squared error. It has a ceiling, so that identical images stay finite."""
    return (-10 * mean_squared_error.clamp(min=1e-12).log10()).clamp(max=PSNR_CEILING)


def psnr(images: Tensor, reference: Tensor) -> Tensor:
    """Each image's peak signal-to-noise ratio."""
    return decibels((images - reference).square().mean((1, 2, 3)))


def with_channels(images: Tensor, channels: int) -> Tensor:
    """Grey as colour, or colour as grey (ITU-R 601 luma, as Pillow has it)."""
    match images.shape[1], channels:
        case have, want if have == want:
            return images
        case 1, _:
            return images.expand(-1, channels, -1, -1)
        case 3, 1:
            luma = images.new_tensor([0.299, 0.587, 0.114]).view(3, 1, 1)
            return clipped((images * luma).sum(1, keepdim=True))
    raise UnperturbError(f"Images have {images.shape[1]} channels, where {channels} are needed.")


def is_flat(images: Tensor) -> Tensor:
    """Whether each image is all of one colour."""
    return (images == images[..., :1, :1]).flatten(1).all(1)
