"""Using a caller's module without changing it."""

import itertools
from collections.abc import Generator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from unperturb.errors import UnperturbError
from unperturb.workers import checkpoint

# Pixels in one pass through a model. On a CPU, small passes stay in the cache and run faster.
PASS_PIXELS = {"cpu": 4 * 224 * 224}
ACCELERATOR_PASS_PIXELS = 64 * 224 * 224


@contextmanager
def evaluating(model: object) -> Generator[None]:
    """Hold `model` in evaluation mode, then give each of its parts its own mode back."""
    parts = model.modules() if isinstance(model, nn.Module) else ()
    training = [part for part in parts if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


def device_of(model: nn.Module) -> torch.device:
    tensors = itertools.chain(model.parameters(), model.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def beside[M: nn.Module](network: M, images: Tensor) -> M:
    """One of the package's own networks, moved to the images' device, in float32."""
    weight = next(network.parameters())
    if (weight.device, weight.dtype) != (images.device, torch.float32):
        with torch.inference_mode(False):
            network.to(images.device, torch.float32)
    return network


def passes(images: Tensor, copies: int = 1) -> list[slice]:
    """Cut a batch into parts that fit one pass, if each image is held `copies` times in it."""
    if torch.compiler.is_exporting():
        return [slice(None)]
    budget = PASS_PIXELS.get(images.device.type, ACCELERATOR_PASS_PIXELS)
    size = max(1, budget // (copies * images.shape[-2] * images.shape[-1]))
    return [slice(start, start + size) for start in range(0, max(1, len(images)), size)]


def logits_of(model: nn.Module, images: Tensor) -> Tensor:
    """One pass through `model`, with a clear error if what comes out isn't a score per class."""
    checkpoint()
    logits = model(images)
    if not isinstance(logits, Tensor) or logits.ndim != 2 or logits.shape[1] < 2:
        got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise UnperturbError(f"A classifier must return N×classes logits, not {got}.")
    return logits.float()


@torch.no_grad()
def predict(model: nn.Module, images: Tensor) -> Tensor:
    """The logits for any number of images, in bounded memory and without gradients."""
    return torch.cat([logits_of(model, images[part]) for part in passes(images)])
