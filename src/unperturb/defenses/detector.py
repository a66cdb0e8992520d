"""Feature squeezing's detector (Xu, Evans and Qi, 2018): does the defense change the prediction?"""

import math

from torch import Tensor, nn

from unperturb import defaults
from unperturb.defenses.chain import Defense
from unperturb.defenses.defended import defend
from unperturb.errors import UnperturbError
from unperturb.modules import evaluating, predict
from unperturb.pixels import checked


def disagreement(bare: Tensor, defended: Tensor) -> Tensor:
    """The L1 distance between two predictions' probabilities, from 0 to 2."""
    return (bare.cpu().double().softmax(1) - defended.cpu().double().softmax(1)).abs().sum(1)


def threshold_for(clean_scores: Tensor, false_alarms: float) -> float:
    """The threshold that a new clean image exceeds with probability at most `false_alarms`."""
    if not 0 < false_alarms < 1:
        raise UnperturbError(f"The false-alarm rate must lie between 0 and 1, not {false_alarms}.")
    # A new image is as likely to take any of the n + 1 ranks among n like it.
    rank = math.ceil((len(clean_scores) + 1) * (1 - false_alarms) - 1e-9)
    if rank > len(clean_scores):
        raise UnperturbError(
            f"A false-alarm rate of {false_alarms:g} needs at least "
            f"{math.ceil(1 / false_alarms - 1 - 1e-9)} clean images, not {len(clean_scores)}."
        )
    return float(clean_scores.kthvalue(max(1, rank)).values)


class Detector:
    """Flags images on which the bare and the defended model disagree more than on clean ones."""

    def __init__(
        self, model: nn.Module, defense: Defense = defaults.DEFENSE, threshold: float | None = None
    ) -> None:
        self.defended, self.threshold = defend(model, defense), threshold

    def score(self, images: Tensor) -> Tensor:
        with evaluating(self.defended):
            bare = predict(self.defended.model, checked(images))
            return disagreement(bare, predict(self.defended, images))

    def calibrate(self, clean: Tensor, false_alarms: float = defaults.FALSE_ALARMS) -> float:
        """Set the threshold from clean images like those to come, and return it."""
        self.threshold = threshold_for(self.score(clean), false_alarms)
        return self.threshold

    def __call__(self, images: Tensor) -> Tensor:
        """Whether each image is suspicious."""
        if self.threshold is None:
            raise UnperturbError("The detector has no threshold: call calibrate on clean images.")
        return self.score(images) > self.threshold
