"""The table of attacks. A method's settings are its function's keyword-only parameters."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from unperturb.attacks._apgd import apgd
from unperturb.attacks._carlini_wagner import carlini_wagner
from unperturb.attacks._deepfool import deepfool
from unperturb.attacks._fgsm import fgsm
from unperturb.attacks._noise import noise
from unperturb.attacks._pgd import bim, pgd
from unperturb.attacks._square import square


@dataclass(frozen=True)
class Method:
    function: Callable[..., Tensor]
    summary: str
    gradients: bool = True
    iterative: bool = True
    passes: float = 2
    """Roughly how many classifier passes a step or query takes, for time estimates."""


ATTACKS = {
    "fgsm": Method(fgsm, "One gradient step", iterative=False),
    "bim": Method(bim, "Many small gradient steps"),
    "pgd": Method(pgd, "Gradient steps from a random start"),
    "apgd": Method(apgd, "PGD that tunes its own step size"),
    "deepfool": Method(deepfool, "The smallest perturbation, by linearising", passes=0.8),
    "carlini_wagner": Method(carlini_wagner, "The smallest L2 perturbation", passes=0.8),
    "square": Method(square, "Random search on the scores alone", gradients=False, passes=1),
    "noise": Method(noise, "Random noise", gradients=False, iterative=False, passes=0),
}
