"""DIPDefend (Dai et al.): one fit of the reference network, stopped by one rule."""

import torch
from torch import Tensor, nn

from unperturb.defenses.dip.fit import MAX_STEPS, Fit
from unperturb.defenses.dip.groups import in_groups
from unperturb.defenses.dip.stopping import Rule, mode_rule
from unperturb.defenses.gradients import with_gradient
from unperturb.defenses.lowpass import box_filter
from unperturb.errors import UnperturbError
from unperturb.specs import within


class Dip(nn.Module):
    """Give a `mode`, or `alpha` and `beta`. With neither, it is mode 4, the most accurate."""

    def __init__(
        self,
        *,
        mode: int | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        max_steps: int = MAX_STEPS,
    ) -> None:
        super().__init__()
        within("max_steps", max_steps, 1)
        if alpha is None and beta is None:
            self.rule = mode_rule(4 if mode is None else mode)
        elif mode is None and alpha is not None and beta is not None:
            self.rule = Rule(alpha, beta)
        else:
            raise UnperturbError("Give dip either a mode, or both alpha and beta.")
        self.max_steps = max_steps

    def forward(self, images: Tensor) -> Tensor:
        return with_gradient(lambda x: in_groups(self._fit, x), images)

    def _fit(self, group: Tensor, seed: int) -> Tensor:
        stops = Fit(group, [self.rule], seed, self.max_steps).until(self.rule)
        return torch.stack([stop.image for stop in stops])

    def stand_in(self, images: Tensor) -> Tensor:
        return box_filter(images, 3)
