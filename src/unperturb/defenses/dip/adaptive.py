"""Algorithm 2 of adaptive DIPDefend: go through the modes until one agrees with the guess."""

import threading

import torch
from torch import Tensor, nn

from unperturb.defenses.dip.fit import MAX_STEPS, Fit
from unperturb.defenses.dip.groups import in_groups
from unperturb.defenses.dip.reference import Dip
from unperturb.defenses.dip.stopping import mode_rule
from unperturb.defenses.gradients import with_gradient
from unperturb.defenses.lowpass import box_filter
from unperturb.defenses.tiles import Tiles
from unperturb.defenses.vote import guess
from unperturb.modules import evaluating, predict

# Fits run in threads, and a user's model needn't be safe to call from two at once.
_consulting = threading.Lock()


class DipAdaptive(nn.Module):
    """All modes share one fit. `restarts` fits anew for each, as published, to the same answer."""

    def __init__(
        self,
        model: nn.Module,
        *,
        modes: str = "1-2-3-4",
        restarts: bool = False,
        max_steps: int = MAX_STEPS,
    ) -> None:
        super().__init__()
        self.model, self.restarts, self.max_steps = model, restarts, max_steps
        self.rules = [mode_rule(mode) for mode in modes.split("-")]
        self.stages = nn.ModuleList(
            Dip(alpha=rule.alpha, beta=rule.beta, max_steps=max_steps) for rule in self.rules
        )

    def forward(self, images: Tensor) -> Tensor:
        with evaluating(self.model):
            return with_gradient(lambda x: in_groups(self._fit, x), images)

    def _fit(self, group: Tensor, seed: int) -> Tensor:
        with _consulting:
            guesses = guess(self.model, group)[0]
        tiles, answers = Tiles(group), group.clone()
        waiting = torch.arange(len(group), device=group.device)
        fits: list[Fit] = []
        for rule in self.rules:
            if self.restarts or not fits:
                fits = [Fit(part, self.rules, seed, self.max_steps) for part in tiles.parts]
            answers[waiting] = tiles.stitch(
                torch.stack([stop.image for stop in fit.until(rule, waiting.tolist())])
                for fit in fits
            )
            with _consulting:
                labels = predict(self.model, answers[waiting]).argmax(1)
            if not len(waiting := waiting[labels != guesses[waiting]]):
                break
        return answers

    def stand_in(self, images: Tensor) -> Tensor:
        return box_filter(images, 3)
