"""Scoring a purifier on held-out images."""

import torch
from torch import Tensor, nn

from unperturb.defenses.restore.restorer import Restorer
from unperturb.pixels import psnr
from unperturb.training.examples import Quick, accuracy, climbed
from unperturb.training.loop import Figures


class Validation:
    """An unaware attacker's examples don't depend on the purifier, so they are made once."""

    def __init__(self, model: nn.Module, images: Tensor, labels: Tensor, eps: float) -> None:
        self.model, self.images, self.labels = model, images, labels
        self.sets = {
            "clean": images,
            "fgsm": climbed(model, images, labels, eps, 1, reach=1),
            "bim": climbed(model, images, labels, eps, 10, reach=1.5),
        }

    @torch.no_grad()
    def __call__(self, restorer: Restorer) -> Figures:
        outputs = {name: Quick(restorer)(images) for name, images in self.sets.items()}
        figures = {name: accuracy(self.model, x, self.labels) for name, x in outputs.items()}
        return figures | {"psnr": round(float(psnr(outputs["clean"], self.images).mean()), 2)}


def score(figures: Figures) -> float:
    """Clean images count as much as all the attacked ones together."""
    attacked = [value for name, value in figures.items() if name not in ("clean", "psnr")]
    return figures["clean"] + sum(attacked) / len(attacked)
