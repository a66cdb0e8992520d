"""A classifier behind a purifier."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from unperturb import defaults
from unperturb.classifiers import Classifier, as_shown, model_input
from unperturb.defenses.chain import Defense, Purifier, purifier
from unperturb.defenses.restore.step import Restore
from unperturb.defenses.views import Viewed
from unperturb.pixels import checked


class Defended(nn.Module):
    """Called like its `model`: brings images to the model's size, purifies, then classifies."""

    def __init__(self, classifier: Viewed, purifier: Purifier) -> None:
        super().__init__()
        self.purifier, self.classifier, model = purifier, classifier, classifier.model
        self.training = getattr(model, "training", False)

    @property
    def model(self) -> nn.Module:
        return self.classifier.model

    def forward(self, images: Tensor) -> Tensor:
        shown = model_input(self.model, self.before_resize(checked(images)))
        logits: Tensor = self.classifier(self.purifier(shown))
        return logits

    def before_resize(self, images: Tensor) -> Tensor:
        """What the first step does to images that the model is about to shrink, if anything."""
        first, model = self.purifier.steps[0].transform, self.model
        resized = isinstance(model, Classifier) and 0 < model.input.height < images.shape[-2]
        return first.before_resize(images) if resized and isinstance(first, Restore) else images

    @torch.no_grad()
    def shown(self, image: Tensor) -> Tensor:
        """One image of a file, at the size at which it waits for its batch."""
        return as_shown(self.model, self.before_resize(image[None])[0])

    @property
    def stages(self) -> list[Defended]:
        """For a defense that chooses among stages, the model behind each of them. Else empty."""
        steps, found = self.purifier.steps, []
        for i, step in enumerate(steps):
            for n, stage in enumerate(getattr(step.transform, "stages", ()), 1):
                method = step.method and replace(step.method, consults=False, tiled=True)
                fixed = replace(step, spec=f"{step.spec}[{n}]", transform=stage, method=method)
                chain = Purifier([*steps[:i], fixed, *steps[i + 1 :]])
                found.append(Defended(self.classifier, chain))
        if len(shifts := self.classifier.shifts) > 1:
            counts = range(1, len(shifts) + 1)
            found += [Defended(Viewed(self.model, shifts[:n]), self.purifier) for n in counts]
        return found


def defend(model: nn.Module, defense: Defense = defaults.DEFENSE) -> Defended:
    """Put a spec's purifier, or your own, in front of `model`, which is not changed."""
    chain = purifier(defense, model)
    # The last step that asks for views gets them.
    askers: list[Any] = [s.transform for s in chain.steps if s.method and s.method.views]
    viewed = Viewed(model, askers[-1].shifts, askers[-1].sure) if askers else Viewed(model)
    return Defended(viewed, chain)
