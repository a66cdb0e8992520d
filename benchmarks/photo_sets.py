"""The reporting photos under an unaware attacker, on the 8-bit grid, and verdicts on them."""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from common import TUNING_ROWS, cached, cached_images, loaded
from torch import Tensor, nn

import unperturb
from unperturb import attacks, defaults
from unperturb.classifiers import Classifier
from unperturb.modules import device_of, predict
from unperturb.pixels import on_grid
from unperturb.seeds import seeded
from unperturb.training.examples import Quick

PGD_STEPS = 10
CHUNK = 50


@dataclass(frozen=True)
class Photos:
    data: Path
    work: Path
    device: str
    count: int = 400
    model_name: str = defaults.MODEL
    skip: int = TUNING_ROWS
    quick: bool = False
    """Whether verdicts and PGD's gradients are in bfloat16, where the hardware has it."""

    @property
    def model(self) -> Classifier:
        return loaded(self.model_name, self.device)

    @property
    def judge(self) -> nn.Module:
        return Quick(self.model) if self.quick else self.model

    @functools.cached_property
    def clean(self) -> tuple[Tensor, Tensor]:
        source = self.data / "photos-test"
        photos = unperturb.load_dataset(source, skip=self.skip, limit=self.count)
        images, labels = (t.to(device_of(self.model)) for t in photos.tensors(self.model))
        return images, labels

    def _attacked(self, name: str, attack: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        chunks = []
        for i, (x, y) in enumerate(zip(*(t.split(CHUNK) for t in self.clean), strict=True)):
            first = self.skip + i * CHUNK
            path = self.work / "examples" / f"{Path(self.model_name).name}-{name}-{first}-{len(x)}"
            with seeded(0, first):
                chunks.append(cached_images(path, functools.partial(attack, x, y)))
        return torch.cat(chunks).to(self.clean[0].device)

    def examples(self, attack: str, levels: int = 0) -> Tensor:
        """`attack` is clean, fgsm or pgd, and its strength is in grey levels."""
        images, eps = self.clean[0], levels / 255
        if attack == "pgd":
            pgd = functools.partial(attacks.pgd, self.judge, eps=eps, steps=PGD_STEPS)
            return on_grid(self._attacked(f"pgd{levels}{'-quick' * self.quick}", pgd))
        if attack == "fgsm":  # Its direction is the same at every strength.
            step = self._attacked("fgsm", functools.partial(attacks.fgsm, self.model, eps=1 / 255))
            return on_grid(images + eps * (step - images).sign())
        return images

    def right(self, name: str, defended: nn.Module, attack: str, levels: int = 0) -> Tensor:
        """Whether each photo is classified correctly. `name` must say all that `defended` is."""

        def verdicts() -> list[bool]:
            with seeded(0):
                logits = predict(defended, self.examples(attack, levels))
            return (logits.argmax(1) == self.clean[1]).tolist()

        key = hashlib.sha256(
            repr((self.model_name, name, self.skip, self.count, self.quick)).encode()
        )
        path = self.work / "verdicts" / f"{key.hexdigest()[:16]}-{attack}{levels}.json"
        return torch.tensor(cached(path, verdicts))

    def behind(self, spec: str, attack: str, levels: int = 0) -> Tensor:
        defended = unperturb.defend(self.judge, spec)
        return self.right(defended.purifier.spec, defended, attack, levels)
