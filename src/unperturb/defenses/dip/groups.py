"""Fitting several images at once, in whichever way is fastest on the device."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from unperturb.seeds import draw_seed
from unperturb.workers import across_cores

# Pixels fitted in one grouped network. On a CPU that pays only for thumbnails, whose steps are
# mostly overhead; a photo does better with a core to itself.
GROUP_PIXELS = {"cpu": 16 * 32 * 32}
ACCELERATOR_GROUP_PIXELS = 32 * 224 * 224


def in_groups(fit: Callable[[Tensor, int], Tensor], images: Tensor) -> Tensor:
    """Run `fit(group, seed)` over the images, with gradients on whatever the caller's mode."""
    budget = GROUP_PIXELS.get(images.device.type, ACCELERATOR_GROUP_PIXELS)
    size = max(1, budget // math.prod(images.shape[-2:]))
    jobs = [(group, draw_seed()) for group in images.split(size)]
    return torch.cat(list(across_cores(lambda job: fit(*job), jobs, images.device)))
