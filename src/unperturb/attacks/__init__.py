"""Attacks: functions `(model, images, labels, *, settings) -> images`.

With `targeted=True`, `labels` are the classes to reach. The caller's model and tensors are left
as they were.
"""

from unperturb.attacks._apgd import apgd
from unperturb.attacks._carlini_wagner import carlini_wagner
from unperturb.attacks._deepfool import deepfool
from unperturb.attacks._fgsm import fgsm
from unperturb.attacks._noise import noise
from unperturb.attacks._pgd import bim, pgd
from unperturb.attacks._square import square
from unperturb.attacks.contract import AttackFailed, Verdict, verify
from unperturb.attacks.table import ATTACKS
from unperturb.attacks.wrappers import BPDA, EOT

__all__ = [
    "ATTACKS",
    "BPDA",
    "EOT",
    "AttackFailed",
    "Verdict",
    "apgd",
    "bim",
    "carlini_wagner",
    "deepfool",
    "fgsm",
    "noise",
    "pgd",
    "square",
    "verify",
]
