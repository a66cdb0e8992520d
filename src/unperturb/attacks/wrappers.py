"""BPDA and EOT (Athalye, Carlini and Wagner, 2018). They wrap what is attacked, not the attack."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb import defaults
from unperturb.errors import UnperturbError
from unperturb.pixels import with_channels
from unperturb.specs import within

type Function = Callable[[Tensor], Tensor]


class BPDA(nn.Module):
    """Gives the values of `exact` and the gradients of `stand_in`: by default, the identity.

    `exact` is a purifier, or a defended model, whose purifier is then the part stood in for. It can
    be any other function of the images too, if `stand_in` returns the same shape.
    """

    def __init__(self, exact: Any, stand_in: Function | None = None) -> None:
        super().__init__()
        whole = hasattr(exact, "purifier") and hasattr(exact, "classifier")
        self.exact: Function = exact.purifier if whole else exact
        self.then: Function = exact.classifier if whole else nn.Identity()
        self.stand_in = stand_in or nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            value = self.exact(images.detach().clone())
        if images.requires_grad and torch.is_grad_enabled():
            smooth = _shaped(self.stand_in(images), value)
            value = value.detach() + (smooth - smooth.detach())
        return self.then(value)


def _shaped(smooth: Tensor, value: Tensor) -> Tensor:
    if smooth.shape == value.shape:
        return smooth
    if smooth.ndim == value.ndim == 4:
        return with_channels(
            F.interpolate(smooth, value.shape[2:], mode="bilinear"), value.shape[1]
        )
    raise UnperturbError(
        f"BPDA's stand-in gives shape {tuple(smooth.shape)}, but the defense gives "
        f"{tuple(value.shape)}. Wrap only the purifier, or pass a stand_in of the same shape."
    )


class EOT(nn.Module):
    """A random model's logits, and so its gradients, averaged over `draws` calls."""

    def __init__(self, model: Function, draws: int = defaults.EOT_DRAWS) -> None:
        super().__init__()
        within("draws", draws, 1)
        self.model, self.draws = model, draws

    def forward(self, images: Tensor) -> Tensor:
        # Separate calls, since a defense may draw once for a whole batch.
        return torch.stack([self.model(images) for _ in range(self.draws)]).mean(0)
