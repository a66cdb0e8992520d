"""One image attacked and then defended, for the demo and the server's page."""

import time
from dataclasses import dataclass

import torch
from torch import Tensor

from unperturb.attacks import fgsm
from unperturb.defenses import Defended
from unperturb.modules import predict
from unperturb.pixels import on_grid


@dataclass(frozen=True)
class Demonstration:
    images: Tensor
    """The original, the attacked and the cleaned image."""
    logits: Tensor
    seconds: float
    """That the cleaning took."""


@torch.no_grad()
def demonstrate(defended: Defended, original: Tensor, eps: float) -> Demonstration:
    """The attacker is unaware, and takes one FGSM step away from the model's own label."""
    before = predict(defended.model, original)
    attacked = on_grid(fgsm(defended.model, original, before.argmax(1), eps=eps))
    start = time.perf_counter()
    cleaned = on_grid(defended.purifier(attacked))
    seconds = time.perf_counter() - start
    logits = before, predict(defended.model, attacked), predict(defended.classifier, cleaned)
    return Demonstration(torch.cat([original, attacked, cleaned]), torch.cat(logits), seconds)
