"""Scoring a purifier on held-out images, against the attacker that its recipe is for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from unperturb.defenses.restore.restorer import Restorer
from unperturb.defenses.smoothing import noisy
from unperturb.pixels import psnr
from unperturb.training.examples import Quick, accuracy, attacked_through, climbed
from unperturb.training.loop import Figures

type Sets = dict[str, Tensor]


@dataclass
class Validation:
    model: nn.Module
    images: Tensor
    labels: Tensor
    eps: float
    threat: Callable[[Validation, nn.Module], Sets]
    """One of the three methods below, which is given the purifier."""

    @cached_property
    def _made_once(self) -> Sets:
        case = self.model, self.images, self.labels, self.eps
        return {"fgsm": climbed(*case, 1, reach=1), "bim": climbed(*case, 10, reach=1.5)}

    def unaware(self, purifier: nn.Module) -> Sets:
        return self._made_once

    def adaptive(self, purifier: nn.Module) -> Sets:
        defended = nn.Sequential(purifier, self.model)
        return {"adaptive": attacked_through(defended, self.images, self.labels, self.eps, 20)}

    def noise(self, purifier: nn.Module) -> Sets:
        return {"noisy": noisy(self.images, self.eps).clamp(0, 1)}

    @torch.no_grad()
    def __call__(self, restorer: Restorer) -> Figures:
        sets = {"clean": self.images} | self.threat(self, purifier := Quick(restorer))
        if "noisy" in sets:  # A denoiser never meets a clean image.
            del sets["clean"]
        outputs = {name: purifier(images) for name, images in sets.items()}
        figures = {name: accuracy(self.model, x, self.labels) for name, x in outputs.items()}
        calmest = next(iter(outputs.values()))
        return figures | {"psnr": round(float(psnr(calmest, self.images).mean()), 2)}


def score(figures: Figures) -> float:
    """Clean images count as much as all unaware attacks together, or a third of an adaptive one."""
    if "adaptive" in figures:
        return figures["clean"] + 3 * figures["adaptive"]
    attacked = [value for name, value in figures.items() if name not in ("clean", "psnr")]
    return figures["clean"] + sum(attacked) / len(attacked)
