"""A classifier behind a purifier."""

from dataclasses import replace

from torch import Tensor, nn

from unperturb import defaults
from unperturb.classifiers import model_input
from unperturb.defenses.chain import Defense, Purifier, purifier
from unperturb.defenses.view import Shifted
from unperturb.pixels import checked


class Defended(nn.Module):
    """Called like its `model`: brings images to the model's size, purifies, then classifies."""

    def __init__(self, model: nn.Module, purifier: Purifier) -> None:
        super().__init__()
        self.purifier = purifier
        self.classifier = Shifted(model, max(step.shift for step in purifier.steps))
        self.training = getattr(model, "training", False)

    @property
    def model(self) -> nn.Module:
        return self.classifier.model

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.purifier(model_input(self.model, checked(images))))
        return logits

    @property
    def stages(self) -> list[Defended]:
        """For a defense that chooses among stages, the model behind each of them. Else empty."""
        steps, found = self.purifier.steps, []
        for i, step in enumerate(steps):
            for n, stage in enumerate(getattr(step.transform, "stages", ()), 1):
                method = step.method and replace(step.method, consults=False, tiled=True)
                fixed = replace(step, spec=f"{step.spec}[{n}]", transform=stage, method=method)
                found.append(Defended(self.model, Purifier([*steps[:i], fixed, *steps[i + 1 :]])))
        return found


def defend(model: nn.Module, defense: Defense = defaults.DEFENSE) -> Defended:
    """Put a spec's purifier, or your own, in front of `model`, which is not changed."""
    return Defended(model, purifier(defense, model))
