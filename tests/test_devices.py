"""The whole product on each device that this machine has, against its results on the CPU."""

import sys

import pytest
import torch
from helpers import accuracy, photos

import unperturb
from unperturb import graphs
from unperturb.attacks import ATTACKS
from unperturb.defenses import DEFENSES
from unperturb.evaluation.attacker import Attacker
from unperturb.hardware import pick_device
from unperturb.pixels import psnr
from unperturb.seeds import seeded
from unperturb.training.recipes import RECIPES

pytestmark = pytest.mark.parametrize("device", list(dict.fromkeys(["cpu", pick_device().type])))


@pytest.mark.parametrize("name", [*DEFENSES, "default"])
def test_each_defense_stays_on_the_device_and_repeats(name, device):
    spec = name + ":max_steps=6" * (name in ("dip", "dip-adaptive"))
    model, images = unperturb.load_classifier("cifar10", device), photos(3).to(device)
    defended = unperturb.defend(model, spec)
    outputs = []
    for _ in range(2):
        with seeded(1):
            outputs.append(defended.purifier(images))
    assert outputs[0].device == images.device
    assert torch.equal(*outputs)
    (gradient,) = torch.autograd.grad(defended(images.requires_grad_())[:, 0].sum(), images)
    assert gradient.isfinite().all()
    assert gradient.any()
    if name not in ("dip", "dip-adaptive", "resize-pad"):
        on_cpu = unperturb.purifier(spec, model.cpu())(images.detach().cpu())
        assert psnr(outputs[0].cpu(), on_cpu).min() > 38


def test_a_replayed_fit_is_the_same_fit(device, monkeypatch):
    def fit():
        with seeded(0):
            return unperturb.purifier("dip:max_steps=12")(photos(2).to(device))

    replayed = fit()
    monkeypatch.setattr(graphs, "WARM_UP", sys.maxsize)
    assert psnr(replayed, fit()).min() > 50


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("name", [name for name in ATTACKS if name != "noise"])
def test_each_attack_breaks_a_linear_model(name, norm, linear, device):
    images, labels = linear.images[:6].to(device), linear.labels[:6].to(device)
    eps = 3 * float(linear.least_distance(norm)[:6].max())
    attacked = Attacker.of(name)(linear.to(device), images, labels, eps=eps, norm=norm)
    assert attacked.device == images.device
    assert accuracy(linear, attacked, labels) <= 1 / 6


@pytest.mark.parametrize("recipe", RECIPES)
def test_what_is_trained_there_opens_on_the_cpu(recipe, linear, device, tmp_path):
    images, model = linear.images, linear.to(device)
    trained = unperturb.train_purifier(model, images, tmp_path, recipe=recipe, steps=4, seed=0)
    there = trained(images.to(device)).cpu()
    assert psnr(there, unperturb.purifier(tmp_path)(images)).min() > 40


def test_an_evaluation_finds_what_the_closed_form_says(linear, device):
    distances, data = linear.least_distance("l2"), (linear.images, linear.labels)
    eps = float(distances.sort().values[19:21].mean())
    results = unperturb.evaluate(
        linear.to(device),
        data,
        "none",
        "apgd:loss=dlr,steps=20",
        eps,
        threats=["adaptive", "certified"],
        sigma=eps,
        seed=0,
    )
    (bare,) = results["defenses"]
    assert bare["worst_cases"][0]["correct"] == (distances > eps).tolist()
    radii = torch.tensor(bare["certified"]["radii"])
    assert (radii <= distances).all()
    assert radii.any()
