"""On a linear classifier the best attack is known."""

import pytest
import torch
from helpers import Counting, Linear

from unperturb import attacks


@pytest.mark.parametrize(
    ("attack", "norm"),
    [(attacks.deepfool, "l2"), (attacks.deepfool, "linf"), (attacks.carlini_wagner, "l2")],
)
@pytest.mark.parametrize(("classes", "offset"), [(2, 0.0), (10, 0.0), (10, -50.0)])
def test_minimum_norm_attacks_come_within_a_tenth(attack, norm, classes, offset):
    model = Linear(classes, offset)
    assert (model.labels == classes - 1).any()
    settings = {"norm": norm} if attack is attacks.deepfool else {}
    attacked = attack(model, model.images, model.labels, **settings)
    distance = attacks.verify(model, model.images, attacked, model.labels, norm=norm).distance
    ratio = distance / model.least_distance(norm)
    assert ratio.min() > 0.999 and ratio.max() < 1.1


def test_deepfool_overshoots_once_and_takes_the_batch_together():
    model = Linear(classes=500)
    counted = Counting(model)
    attacked = attacks.deepfool(counted, model.images, model.labels, overshoot=0.5)
    distance = attacks.verify(model, model.images, attacked, model.labels).distance
    torch.testing.assert_close(distance, 1.5 * model.least_distance("l2"), rtol=0.02, atol=1e-4)
    assert counted.seen == [40, 40]


def test_carlini_wagner_reaches_the_confidence_asked_for(linear):
    logits = linear(attacks.carlini_wagner(linear, linear.images, linear.labels, confidence=2.0))
    lead = logits.amax(1) - logits.gather(1, linear.labels[:, None])[:, 0]
    assert lead.min() >= 2 and lead.median() < 2.2


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize(
    ("attack", "settings"),
    [
        (attacks.fgsm, {}),
        (attacks.bim, {}),
        (attacks.pgd, {}),
        (attacks.apgd, {}),
        (attacks.apgd, {"loss": "dlr"}),
    ],
)
def test_with_two_classes_every_breakable_image_breaks(attack, settings, norm):
    model = Linear(classes=2, count=200)
    least = model.least_distance(norm)
    eps = float(least.sort().values[99:101].mean())
    attacked = attack(model, model.images, model.labels, eps=eps, norm=norm, **settings)
    verdict = attacks.verify(model, model.images, attacked, model.labels, eps=eps, norm=norm)
    assert torch.equal(verdict.success, least < eps)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_targeted_dlr_finds_the_nearest_of_many_classes(norm, linear):
    least = linear.least_distance(norm)
    eps = float(least.sort().values[19:21].mean())
    attacked = attacks.apgd(
        linear, linear.images, linear.labels, eps=eps, norm=norm, loss="dlr", steps=30
    )
    assert torch.equal(linear(attacked).argmax(1) != linear.labels, least < eps)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_square_breaks_images_without_a_gradient(norm, linear):
    least = linear.least_distance(norm)
    eps = 4 * float(least.median())
    attacked = attacks.square(
        lambda x: linear(x).detach(), linear.images, linear.labels, eps=eps, norm=norm, queries=600
    )
    assert (linear(attacked).argmax(1) != linear.labels)[least < eps / 4].all()
