"""The same model, images and budget as foolbox and AutoAttack. Small; the benchmark is larger."""

import foolbox
import pytest
import torch
from helpers import accuracy
from pyautoattack.autopgd_base import APGDAttack

from unperturb import attacks

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def theirs(attack, model, images, labels, eps=None):
    return attack(foolbox.PyTorchModel(model, (0, 1), "cpu"), images, labels, epsilons=eps)[1]


def test_fgsm_is_foolboxs(digits):
    same = (
        attacks.fgsm(*digits, eps=0.1) - theirs(foolbox.attacks.FGSM(), *digits, 0.1)
    ).abs() < 1e-6
    assert same.float().mean() > 0.99


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.1), ("l2", 1.5)])
def test_pgd_and_apgd_are_as_strong(digits, norm, eps):
    model, _, labels = digits
    pgd = (foolbox.attacks.LinfPGD if norm == "linf" else foolbox.attacks.L2PGD)(steps=30)
    apgd = APGDAttack(model, n_iter=30, norm=norm.capitalize(), eps=eps, seed=0, device="cpu")
    for ours, peer in (
        (attacks.pgd, theirs(pgd, *digits, eps)),
        (attacks.apgd, apgd.perturb(*digits[1:])),
    ):
        left = accuracy(model, ours(*digits, eps=eps, norm=norm, steps=30), labels)
        assert 0.05 < left <= accuracy(model, peer, labels) + 0.0101


@pytest.mark.parametrize(
    ("ours", "peer"),
    [
        (attacks.deepfool, foolbox.attacks.L2DeepFoolAttack()),
        (
            attacks.carlini_wagner,
            foolbox.attacks.L2CarliniWagnerAttack(5, 200, 0.1, initial_const=0.1),
        ),
    ],
)
def test_minimum_norm_attacks_get_as_close(digits, ours, peer):
    model, images, labels = digits[0], digits[1][:20], digits[2][:20]
    a, b = (
        attacks.verify(model, images, x, labels).distance.median()
        for x in (ours(model, images, labels), theirs(peer, model, images, labels))
    )
    assert a <= 1.05 * b < torch.inf
