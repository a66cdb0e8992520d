"""Train the shipped CIFAR-10 purifier: python recipes/cifar10.py [TRAINING_SPLIT]

An attack of one grey level on a weak classifier can't be told from the picture, so it can't be
subtracted. A U-Net that is trained through unlike classifiers learns to outweigh it instead.
"""

import argparse
from pathlib import Path
from typing import Any

from torch import Tensor, nn

import unperturb
from unperturb.seeds import seeded
from unperturb.training.examples import Quick

OTHERS: dict[str, dict[str, Any]] = {
    "brief": {"steps": 120},
    "sturdy": {"adversarial": "fgsm", "eps": 8 / 255, "steps": 600},
    "lenet": {"architecture": "lenet", "steps": 2000},
}


class InTurn(nn.Module):
    """Each classifier takes every n-th image of a batch."""

    def __init__(self, models: list[nn.Module]) -> None:
        super().__init__()
        self.models, self.name = nn.ModuleList(map(Quick, models)), "cifar10 and three others"

    def forward(self, images: Tensor) -> Tensor:
        count, logits = len(self.models), images.new_empty(len(images), 10)
        for i, model in enumerate(self.models[: len(images)]):
            logits[i::count] = model(images[i::count])
        return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="cifar10")
    parser.add_argument("--work", type=Path, default=Path("runs/cifar10"))
    parser.add_argument("--steps", type=int, default=3000)
    a = parser.parse_args()
    data = unperturb.load_dataset(a.data, split="train")
    for name, settings in OTHERS.items():
        if not (a.work / name / "config.json").exists():
            unperturb.train_classifier(data, a.work / name, holdout=0, seed=1, **settings)
    with seeded(0):
        first = unperturb.Restorer(3, 256, depth=2, gated=True, halvings=2)
    first.save_pretrained(a.work / "start")
    names = "cifar10", *(a.work / name for name in OTHERS)
    victims = InTurn([unperturb.load_classifier(name, "auto") for name in names])
    restorer = unperturb.train_purifier(
        victims,
        data,
        a.work / "restorer",
        eps=0.01,
        start=a.work / "start",
        flip=True,
        steps=a.steps,
        batch_size=512,
        seed=0,
    )
    print(restorer.record["validation"])


if __name__ == "__main__":
    main()
