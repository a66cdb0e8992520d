"""The second paper's three data sets, with the networks and examples that its experiments need.

Whatever is trained or attacked is kept in the work folder, so each is made once.
"""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from common import cached, cached_images, loaded
from torch import Tensor, nn

import unperturb
from unperturb.attacks import apgd
from unperturb.classifiers import Classifier
from unperturb.evaluation.attacker import Attacker
from unperturb.evaluation.routes import routes
from unperturb.hardware import pick_device
from unperturb.modules import predict
from unperturb.seeds import seeded

EPS = {"mnist": 0.3, "fashion-mnist": 0.1, "cifar10": 0.01}
CW = "carlini_wagner:steps=30,searches=3 then carlini_wagner"
IMAGENET = "timm/resnet50.tv_in1k"
CLASSIFIERS: dict[str, dict[str, Any]] = {
    "resnet50": {"architecture": "resnet50", "start": IMAGENET, "steps": 200},
    "resnet101": {"architecture": "resnet101", "start": IMAGENET, "steps": 90, "batch_size": 64},
    "googlenet": {"architecture": "googlenet", "steps": 250},
    "lenet": {"architecture": "lenet", "steps": 1200},
    "fgsm-trained": {"adversarial": "fgsm", "eps": 0.1, "steps": 900},
}


@dataclass(frozen=True)
class SmallSet:
    name: str
    data: Path
    work: Path
    count: int
    device: str

    @property
    def eps(self) -> float:
        return EPS[self.name]

    @property
    def spec(self) -> str:
        return f"restore:weights={self.name}"

    def source(self, split: str) -> Path | str:
        """A copy in the data folder, or else the name that torchvision downloads."""
        copies = self.data / f"{self.name}-{split}.npz", self.data / self.name
        return next((copy for copy in copies if copy.exists()), self.name)

    @functools.cached_property
    def test(self) -> tuple[Tensor, Tensor]:
        first = unperturb.load_dataset(self.source("test"), limit=self.count)
        images, labels = (t.to(pick_device(self.device)) for t in first.tensors(nn.Identity()))
        return images, labels

    def classifier(self, kind: str) -> Classifier:
        if kind == "shipped":
            return loaded(self.name, self.device)
        folder = self.work / self.name / kind
        if not (folder / "config.json").exists():
            settings = CLASSIFIERS[kind].copy()
            settings.update(holdout=0, seed=0, device=self.device)
            if self.name == "mnist" and "resnet" in kind:  # Digits are quickly learnt.
                settings["steps"] = settings["steps"] * 2 // 3
            unperturb.train_classifier(self.source("train"), folder, **settings)
        return loaded(folder, self.device)

    def purifier(self, kind: str, recipe: str, **settings: Any) -> str:
        """The spec of a purifier trained for the classifier of this `kind`."""
        name = "-".join(map(str, (kind, recipe, *settings.values())))
        if not ((folder := self.work / self.name / name) / "config.json").exists():
            model, source = self.classifier(kind), self.source("train")
            unperturb.train_purifier(
                model, source, folder, recipe=recipe, eps=self.eps, holdout=200, seed=0, **settings
            )
        return str(folder)

    def examples(self, kind: str, attack: str, eps: float | None = None) -> Tensor:
        """An unaware attacker's, in floating point. `clean` is no attack.

        In `A then B`, the costlier B gets the images on which A failed.
        """
        images, labels = self.test
        if attack == "clean":
            return images
        earlier, _, last = attack.rpartition(" then ")
        attacker, model = Attacker.of(last), self.classifier(kind)
        eps = (eps or self.eps) if attacker.bounded else None

        def make() -> Tensor:
            attacked, todo = images.clone(), torch.ones_like(labels, dtype=torch.bool)
            if earlier:
                attacked = self.examples(kind, earlier, eps).clone()
                todo = predict(model, attacked).argmax(1) == labels
            with seeded(0):
                attacked[todo] = attacker(model, images[todo], labels[todo], eps=eps)
            return attacked

        name = f"{kind}-{attack}-{eps or 0:.4g}-{self.count}"
        return cached_images(self.work / self.name / "examples" / name, make).to(images.device)

    def right(self, kind: str, defense: str, attack: str, eps: float | None = None) -> Tensor:
        """Whether each image is classified correctly."""

        def judge() -> list[bool]:
            logits = predict(defended, self.examples(kind, attack, eps))
            return (logits.argmax(1) == self.test[1]).tolist()

        defended = unperturb.defend(self.classifier(kind), defense)
        return self._kept(kind, defended, f"{attack}-{eps or self.eps:.4g}", judge)

    def robust(self, kind: str, defense: str, steps: int = 100) -> Tensor:
        """Right when clean, under FGSM and BIM, and under APGD through the defense, two ways."""
        images, labels = self.test

        def judge() -> list[bool]:
            standing = torch.stack([self.right(kind, defense, a) for a in ("clean", "fgsm", "bim")])
            standing = standing.all(0).to(images.device)
            ways = routes(defended)
            for route in ("own gradient", "smooth stand-in")[: 1 if defense == "none" else 2]:
                x, y = images[standing], labels[standing]
                with seeded(0):
                    attacked = apgd(ways[route], x, y, eps=self.eps, steps=steps)
                standing[standing.clone()] = predict(defended, attacked).argmax(1) == y
            return standing.tolist()

        defended = unperturb.defend(self.classifier(kind), defense)
        return self._kept(kind, defended, f"adaptive-{steps}", judge)

    def _kept(self, kind: str, defended: Any, case: str, judge: Any) -> Tensor:
        name = f"{kind}-{Path(defended.purifier.spec).name}-{case}-{self.count}.json"
        return torch.tensor(cached(self.work / self.name / "verdicts" / name, judge))
