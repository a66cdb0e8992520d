import pytest
import torch
import torch.nn.functional as F
from helpers import accuracy
from torch import nn

from unperturb import UnperturbError, attacks, defend
from unperturb.attacks.goals import Goal
from unperturb.attacks.grid import grid_eps, snap_smallest, snap_within
from unperturb.pixels import on_grid


def in_numpy(images):
    return torch.from_numpy((images.detach().numpy() * 31).round() / 31)


def test_bpda_gets_through_a_users_own_defense(linear):
    defended = defend(linear, in_numpy)
    with pytest.raises(UnperturbError, match="BPDA"):
        attacks.pgd(defended, linear.images, linear.labels, eps=0.1)
    for wrapped in attacks.BPDA(defended), defend(linear, attacks.BPDA(in_numpy)):
        assert torch.equal(wrapped(linear.images), defended(linear.images))
        attacked = attacks.pgd(wrapped, linear.images, linear.labels, eps=0.1)
        assert accuracy(defended, attacked, linear.labels) == 0


def test_bpda_takes_the_stand_ins_gradient():
    images = torch.rand(2, 3, 4, 4, requires_grad=True)
    attacks.BPDA(in_numpy, torch.square)(images).sum().backward()
    torch.testing.assert_close(images.grad, 2 * images.detach())


def test_bpda_follows_a_change_of_shape_or_refuses(linear):
    large = F.interpolate(linear.images, scale_factor=2)
    defended = defend(linear, lambda x: in_numpy(F.avg_pool2d(x, 2)))
    attacked = attacks.pgd(attacks.BPDA(defended), large, linear.labels, eps=0.1)
    assert accuracy(defended, attacked, linear.labels) == 0
    with pytest.raises(UnperturbError, match="stand-in gives shape"):
        attacks.fgsm(attacks.BPDA(nn.Sequential(linear)), linear.images, linear.labels, eps=0.1)


def test_eot_averages_the_gradient_over_fresh_draws():
    images = torch.rand(2, 3, 4, 4, requires_grad=True)
    attacks.EOT(lambda x: x.flatten(1) * torch.rand(()), draws=400)(images).sum().backward()
    assert abs(images.grad.mean() - 0.5) < 0.04


@pytest.mark.parametrize(("norm", "eps"), [("linf", 2.7 / 255), ("l2", 0.02), ("l2", 0.3)])
def test_snapping_keeps_to_the_grid_and_uses_the_ball(norm, eps, linear):
    eps = grid_eps(eps, norm)
    attacked = attacks.fgsm(linear, linear.images, linear.labels, eps=eps, norm=norm)
    snapped = snap_within(attacked, linear.images, eps, norm)
    size = (snapped - linear.images).flatten(1).norm(p=2 if norm == "l2" else torch.inf, dim=1)
    assert torch.equal(snapped, on_grid(snapped))
    assert size.min() > 0.9 * eps and size.max() <= eps + 1e-6


def test_rounding_does_not_undo_a_minimal_example(linear):
    attacked = attacks.deepfool(linear, linear.images, linear.labels)
    assert accuracy(linear, on_grid(attacked), linear.labels) > 0
    snapped = snap_smallest(linear, attacked, linear.images, Goal(linear.labels))
    assert accuracy(linear, on_grid(snapped), linear.labels) == 0
