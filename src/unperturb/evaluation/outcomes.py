"""Judging one batch of images against one defense."""

import base64
import time
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unperturb.defenses import Defended
from unperturb.defenses.detector import disagreement
from unperturb.images import encode
from unperturb.modules import predict
from unperturb.pixels import psnr, to_bytes

THUMBNAIL = 224

type Outcome = dict[str, Any]
"""Lists with an entry for each image, named in `PER_IMAGE`, and notes on the batch."""

PER_IMAGE = ("correct", "predicted", "bare_correct", "score", "psnr", "distance", "route")


@dataclass(frozen=True)
class Batch:
    images: Tensor
    labels: Tensor


def is_random(defended: Defended, images: Tensor) -> bool:
    """Whether the defended model draws random numbers, PyTorch's or anyone's."""
    state = torch.get_rng_state()
    first = predict(defended, images)
    if not torch.equal(state, torch.get_rng_state()):
        return True
    return not torch.allclose(first, predict(defended, images), 1e-4, 1e-5, equal_nan=True)


def judge(defended: Defended, draws: int, batch: Batch, attacked: Tensor, bare: Tensor) -> Outcome:
    """How the defense does on `attacked`, for which the bare model's logits are `bare`."""
    start = time.perf_counter()
    with torch.no_grad():
        cleaned = defended.purifier(attacked)
        logits = predict(defended.classifier, cleaned)
    right = (logits.argmax(1) == batch.labels).int().cpu()
    seconds = time.perf_counter() - start
    for _ in range(draws - 1):
        right += (predict(defended, attacked).argmax(1) == batch.labels).cpu()
    comparable = cleaned.shape == batch.images.shape
    return {
        "correct": (right.double() / draws).tolist(),
        "predicted": logits.argmax(1).tolist(),
        "bare_correct": (bare.argmax(1) == batch.labels).tolist(),
        "score": _rounded(disagreement(bare, logits)),
        "psnr": _rounded(psnr(cleaned, batch.images)) if comparable else [None] * len(right),
        "distance": [0.0] * len(right),
        "route": [None] * len(right),
        "seconds": seconds,
    }


def _rounded(values: Tensor) -> list[float]:
    return [float(f"{value:.5g}") for value in values.nan_to_num().tolist()]


def pictures(defended: Defended, clean: Tensor, attacked: Tensor) -> list[dict[str, str]]:
    """One image: clean, attacked, and after each step of the defense."""
    with torch.no_grad():
        steps = [(name, x[0]) for name, x in defended.purifier.each_step(attacked[None])]
    shown = [("clean", clean), ("attacked", attacked), *(s for s in steps if s[0] != "none")]
    return [{"caption": name, "webp": _thumbnail(x)} for name, x in shown]


def _thumbnail(image: Tensor) -> str:
    if (scale := THUMBNAIL / max(image.shape[-2:])) < 1:
        size = [max(1, round(side * scale)) for side in image.shape[-2:]]
        image = F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]
    samples = to_bytes(image if len(image) == 3 else image[:1])
    file = encode(samples, "WEBP", quality=92, lossless=max(image.shape) <= 64)
    return base64.b64encode(file.read()).decode()
