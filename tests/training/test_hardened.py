"""The hardened and denoiser recipes' parts. What they achieve is tested on the shipped weights."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from helpers import Counting, photos

from unperturb import Restorer, load_classifier, train_purifier
from unperturb.datasets import as_dataset
from unperturb.seeds import seeded
from unperturb.training import hardened
from unperturb.training.feed import Feed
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


def test_a_recipes_pace_scales_its_steps(train, monkeypatch):
    def moved(name, share):
        paced = replace(RECIPES["hardened"], pace=lambda *_: share)
        monkeypatch.setitem(RECIPES, "hardened", paced)
        return train(name, eps=0.1, steps=1).network.tail.weight.abs().max().item()

    assert moved("slow", 0.25) == pytest.approx(moved("full", 1) / 4, rel=0.01)


def test_a_denoiser_opens_with_the_encoder_and_then_meets_the_classifier(linear, tmp_path):
    def run(name, steps, **more):
        model, data = Counting(linear), (linear.images, linear.labels)
        settings = {"recipe": "denoiser", "batch_size": 7, "holdout": 2, "seed": 0} | more
        made = train_purifier(model, data, tmp_path / name, steps=steps, **settings)
        return made.network.tail.weight.any(), model.seen.count(7)

    assert run("a", 1) == (False, 0)
    assert run("b", 4) == (True, 1)
    assert run("c", 1, start=tmp_path / "a") == (True, 1)


def test_a_large_images_denoiser_learns_patches_and_then_the_clean_logits():
    images, seen = photos(2, 80), []

    def loss(done, gain):
        def model(given):
            seen.append(given)
            return gain * given.mean((2, 3))

        with seeded(0):
            lesson = Lesson(Restorer(3, width=8), model, 3, images, torch.zeros(2), 0.2, done, True)
            return float(RECIPES["denoiser"].loss(lesson).detach())

    assert loss(0.5, 1) == loss(0.5, 100) and not seen
    assert loss(0.6, 1) < loss(0.6, 100)
    assert [torch.equal(given, images) for given in seen] == [False, True] * 2


def test_a_run_with_another_seed_holds_out_the_same_images(linear):
    data = as_dataset(linear.images, linear, need_labels=False)
    first, second = (Feed(data, linear, seed, 8, False, print) for seed in (1, 2))
    assert torch.equal(*(feed.read(feed.held_out)[0] for feed in (first, second)))
    assert not torch.equal(first.batch(0, 8)[0], second.batch(0, 8)[0])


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
