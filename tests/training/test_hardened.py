"""The hardened and denoiser recipes' parts. What they achieve is tested on the shipped weights."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from helpers import Counting, photos

from unperturb import Restorer, load_classifier, train_purifier
from unperturb.seeds import seeded
from unperturb.training import hardened
from unperturb.training.gist import gist_of, restored_with_gist
from unperturb.training.lesson import Lesson
from unperturb.training.recipes import RECIPES
from unperturb.training.validation import score


@pytest.fixture
def train(linear, tmp_path):
    def run(name, **settings):
        settings = {"recipe": "hardened", "steps": 3, "batch_size": 8, "seed": 0} | settings
        return train_purifier(linear, linear.images, tmp_path / name, **settings)

    return run


@pytest.mark.parametrize(("eps", "curve", "blurs"), [(0.04, False, True), (0.05, True, False)])
def test_the_lossy_step_suits_the_strength(eps, curve, blurs, train):
    settings = train("out", eps=eps).settings
    assert (bool(settings["curve"]), bool(settings["blurs"])) == (curve, blurs)


def test_only_a_fresh_run_opens_with_the_encoder_alone(train, tmp_path, monkeypatch):
    monkeypatch.setattr(hardened, "OPENING", 1)
    first, other = (train(name, eps=0.01, steps=n).network for name, n in (("a", 3), ("b", 1)))
    assert not first.tail.weight.any() and not torch.equal(first.head.weight, other.head.weight)
    assert train("c", eps=0.01, start=tmp_path / "a").network.tail.weight.any()


def test_a_denoiser_opens_with_the_encoder_and_then_meets_the_classifier(linear, tmp_path):
    def run(name, steps, **more):
        model, data = Counting(linear), (linear.images, linear.labels)
        settings = {"recipe": "denoiser", "batch_size": 7, "holdout": 2, "seed": 0} | more
        made = train_purifier(model, data, tmp_path / name, steps=steps, **settings)
        return made.network.tail.weight.any(), model.seen.count(7)

    assert run("a", 1) == (False, 0)
    assert run("b", 4) == (True, 1)
    assert run("c", 1, start=tmp_path / "a") == (True, 1)


@pytest.mark.parametrize("halvings", [0, 1, 2])
def test_one_pass_gives_the_restoration_and_the_encoders_logits(halvings, linear):
    with seeded(0):
        restorer, images = Restorer(3, width=8, halvings=halvings), photos(3)
    lesson = Lesson(restorer, linear, 5, images, torch.zeros(3), 0.1, 0, True)
    restored, logits = restored_with_gist(lesson, images)
    torch.testing.assert_close(restored, lesson.restored(images))
    torch.testing.assert_close(logits, gist_of(lesson, images), rtol=0.02, atol=0.01)


@pytest.mark.parametrize("shift", [True, False])
def test_images_are_moved_unless_told_not_to(shift, tmp_path, monkeypatch):
    images, seen = torch.rand(12, 1, 28, 28), []

    def loss(lesson):
        seen.append(lesson.images)
        return lesson.restored(lesson.images).sum()

    monkeypatch.setitem(RECIPES, "hardened", replace(RECIPES["hardened"], loss=loss))
    model = load_classifier("mnist")
    train_purifier(model, images, tmp_path, recipe="hardened", shift=shift, steps=1, seed=0)
    nearest = (seen[0][:, None] - images).abs().flatten(2).amax(2).amin(1)
    assert (nearest.max() > 0.1) == shift


def test_an_untrained_network_leaves_the_binomial_blur():
    images, taps = photos(2), torch.tensor([1.0, 4, 6, 4, 1]) / 16
    expected = F.conv2d(images, taps.outer(taps).expand(3, 1, 5, 5), groups=3)
    restorer = Restorer(3, blurs=2, halvings=2)
    torch.testing.assert_close(restorer(images)[..., 2:-2, 2:-2], expected)
    assert restorer(torch.rand(1, 3, 1, 1)).shape == (1, 3, 1, 1)


def test_a_checkpoint_that_protects_beats_one_that_does_nothing():
    idle, useful = ({"clean": c, "adaptive": a, "psnr": 30} for c, a in ((0.97, 0), (0.6, 0.3)))
    assert score(useful) > score(idle)
