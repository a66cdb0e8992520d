"""Denoised randomised smoothing (Cohen et al., 2019; Salman et al., 2020).

The smoothed classifier gives the label that the model most often gives to the image with Gaussian
noise added and then removed. If that label has a probability of at least p > 1/2, it is the same
for every image within an L2 distance of σ·Φ⁻¹(p).
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
lazy import scipy.special

from unperturb import defaults
from unperturb.classifiers import model_input
from unperturb.defenses.chain import Defense, Purifier
from unperturb.defenses.defended import Defended, defend
from unperturb.defenses.restore.step import Restore
from unperturb.errors import UnperturbError
from unperturb.hardware import fast_precision
from unperturb.hub import shipped
from unperturb.modules import evaluating, passes, predict
from unperturb.pixels import checked
from unperturb.seeds import seeded
from unperturb.specs import within

# To stop early, it looks this often, each time at twice the samples. The looks share the failure.
LOOKS = 5
# Neither bears on the proof: the lead that chooses a label, and the chance at which it gives up.
LEAD, HOPE = 10, 0.02


@dataclass(frozen=True)
class Certificate:
    label: int | None
    """None where it abstains."""
    radius: float
    """In L2, round the image at the model's input size, with pixels in [0, 1]."""


ABSTAINED = Certificate(None, 0.0)


def noisy(images: Tensor, sigma: float) -> Tensor:
    return torch.randn_like(images).mul_(sigma).add_(images)


def least_probability(hits: int, samples: int, failure: float) -> float:
    """Clopper and Pearson's lower bound, which is too high with at most that probability."""
    return float(scipy.special.betaincinv(hits, samples - hits + 1, failure)) if hits else 0.0


def denoiser_for(model: nn.Module) -> str:
    """The spec of the denoiser that ships with a shipped classifier, or else of that for photos."""
    own = f"{getattr(model, 'name', '')}-denoiser"
    return f"restore:weights={own if own in shipped('purifier') else 'photos-denoiser'}"


def trained_sigma(purifier: Purifier) -> float | None:
    first = purifier.steps[0].transform
    return first.restorer.settings.get("sigma") if isinstance(first, Restore) else None


@dataclass(frozen=True)
class Smoothing:
    sigma: float
    samples: int = defaults.SAMPLES
    failure: float = defaults.FAILURE
    enough: float | None = None
    """With a radius here, it stops once that is proven, or seems out of reach."""

    def __post_init__(self) -> None:
        within("samples", self.samples, 1)
        if not 0 < self.sigma < math.inf:
            raise UnperturbError(f"sigma must be a number above 0, not {self.sigma}.")
        if not 0 < self.failure < 1:
            raise UnperturbError(f"failure must lie between 0 and 1, not {self.failure}.")
        if self.largest_radius <= 0:
            raise UnperturbError(
                f"{self.samples} samples can prove nothing with a failure probability of "
                f"{self.failure:g}: that takes {math.floor(-math.log2(self._risk)) + 1} or more."
            )
        if self.enough is not None:
            within("enough", self.enough, 0)
            self.check_reach(self.enough)

    def check_reach(self, radius: float) -> None:
        if radius >= self.largest_radius:
            raise UnperturbError(
                f"With σ = {self.sigma:g} and {self.samples:,} samples, no radius reaches "
                f"{radius:g}: the largest is {self.largest_radius:.3f}. Ask for less, or raise "
                "sigma or samples."
            )

    @classmethod
    def of(cls, purifiers: list[Purifier], sigma: float | None, *settings: Any) -> Smoothing:
        """Without a `sigma`, it is the one that the first denoiser among these was trained for."""
        if sigma is None and not (sigma := next(filter(None, map(trained_sigma, purifiers)), None)):
            raise UnperturbError(
                f"{purifiers[0].name} is not a trained denoiser, so say how much noise to add: "
                "give a sigma, such as 0.25."
            )
        return cls(sigma, *settings)

    @property
    def _looks(self) -> list[int]:
        halvings = range(1 if self.enough is None else LOOKS)
        return sorted({math.ceil(self.samples / 2**n) for n in halvings})

    @property
    def _risk(self) -> float:
        return self.failure / len(self._looks)

    def _radius(self, hits: int, samples: int, risk: float) -> float:
        return self.sigma * float(scipy.special.ndtri(least_probability(hits, samples, risk)))

    @property
    def largest_radius(self) -> float:
        return self._radius(self.samples, self.samples, self._risk)

    @torch.no_grad()
    def certify(self, defended: Defended, image: Tensor, only: int | None = None) -> Certificate:
        """For one image at the model's size. It abstains early on any label but `only`."""
        label = self._choice(defended, image)
        if only not in (None, label):
            return ABSTAINED
        # Fresh samples: those that chose the label are biased towards it.
        hits, radius = 0, 0.0
        for before, count in itertools.pairwise([0, *self._looks]):
            drawn = self._labels(defended, image, count - before)
            hits += int(sum((found == label).sum() for found in drawn))
            radius = max(radius, self._radius(hits, count, self._risk))
            at_best = -self._radius(count - hits, count, HOPE)
            if self.enough is not None and not radius <= self.enough < at_best:
                break
        return Certificate(label, radius) if radius > 0 else ABSTAINED

    def _choice(self, defended: Defended, image: Tensor) -> int:
        most, votes = min(self.samples, defaults.CHOOSING_SAMPLES), Counter[int]()
        while (left := most - votes.total()) > 0:
            count = left if self.enough is None else min(left, LEAD)
            votes.update(torch.cat(list(self._labels(defended, image, count))).tolist())
            first, second, *_ = *sorted(votes.values(), reverse=True), 0
            if first - second >= LEAD:
                break
        return votes.most_common(1)[0][0]

    def _labels(self, defended: Defended, image: Tensor, count: int) -> Iterator[Tensor]:
        """The proof holds for any function of the noisy image, clipping and rounding included."""
        purifier, copies = defended.purifier, image.expand(count, *image.shape)
        own = bool(trained_sigma(purifier)) and len(purifier.steps) == 1
        for part in passes(copies):
            draws = noisy(copies[part], self.sigma)
            # A model that was trained on noise expects it unclipped.
            if purifier.name != "none":
                with fast_precision(image.device, own):
                    draws = purifier(draws.clamp_(0, 1))
            if (logits := predict(defended.classifier, draws)).isnan().any():
                raise UnperturbError("The model's logits are NaN, so nothing can be certified.")
            yield logits.argmax(1)


def certify(
    model: nn.Module,
    images: Tensor,
    defense: Defense | None = None,
    *,
    sigma: float | None = None,
    samples: int = defaults.SAMPLES,
    failure: float = defaults.FAILURE,
    enough: float | None = None,
    seed: int | None = None,
) -> list[Certificate]:
    """Each image's smoothed label and radius, which are wrong with a probability of `failure`.

    `defense` is by default a shipped denoiser, and `sigma` the noise that it was trained for.
    If a radius is `enough`, far fewer samples are drawn.
    """
    defended = defend(model, denoiser_for(model) if defense is None else defense)
    smoothing = Smoothing.of([defended.purifier], sigma, samples, failure, enough)
    shown = model_input(model, checked(images).float())
    with evaluating(defended), nullcontext() if seed is None else seeded(seed):
        return [smoothing.certify(defended, image) for image in shown]
