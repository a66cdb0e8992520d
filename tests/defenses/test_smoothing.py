import json
import math

import pytest
import scipy.stats
import torch
from helpers import Counting, Linear, photos
from torch import nn

import unperturb
from unperturb import UnperturbError, certify
from unperturb.defenses.smoothing import Smoothing, least_probability
from unperturb.evaluation.plan import STANDARD_EPS
from unperturb.images import read_picture


class Halfplane(nn.Module):
    """Class 1 where the first pixel is above a half: the true radius is the distance from that."""

    def forward(self, images):
        gap = images[:, 0, 0, 0] - 0.5
        return torch.stack([-gap, gap], 1)


def at(distance, count=1):
    return torch.full((count, 1, 1, 1), 0.5 + distance)


@pytest.mark.parametrize("distance", [0.001, 0.1, 0.4])
def test_a_radius_exceeds_the_truth_no_more_often_than_allowed(distance):
    trials, failure = 1500, 0.1
    found = certify(
        Halfplane(), at(distance, trials), "none", sigma=0.25, samples=100, failure=failure, seed=0
    )
    too_far = sum(c.label == 1 and c.radius > distance for c in found)
    wrong = sum(c.label == 0 for c in found)
    assert too_far + wrong <= scipy.stats.binom.ppf(0.999, trials, failure)
    assert too_far > trials * failure / 4  # The bound isn't loose either.


@pytest.mark.parametrize("distance", [0.001, 0.1, 0.3])
def test_stopping_early_keeps_the_guarantee(distance):
    """The hardest case: it is asked for the true radius, so every stop on success is a failure."""
    trials, failure = 1000, 0.1
    settings = {"sigma": 0.25, "samples": 400, "failure": failure, "enough": distance, "seed": 0}
    found = certify(Halfplane(), at(distance, trials), "none", **settings)
    failures = sum(c.label == 0 or c.radius > distance for c in found)
    assert trials * failure / 5 < failures <= trials * failure


@pytest.mark.parametrize(
    ("distance", "proven", "samples"), [(0.5, True, 10 + 63), (0.01, False, 100 + 63)]
)
def test_a_clear_case_stops_at_the_first_look(distance, proven, samples):
    model = Counting(Halfplane())
    (found,) = certify(model, at(distance), "none", sigma=0.1, enough=0.1, seed=0)
    assert (found.radius > 0.1) == proven
    assert 10 + 63 <= sum(model.seen) <= samples


def test_stopping_early_proves_nearly_as_many():
    images = at(0, 300) + torch.linspace(0, 0.5, 300).view(-1, 1, 1, 1)
    full, early = (
        sum(c.radius > 0.25 for c in certify(Halfplane(), images, "none", sigma=0.25, **more))
        for more in ({"seed": 0}, {"seed": 0, "enough": 0.25})
    )
    assert full > 100 and abs(early - full) <= 8


def test_on_a_linear_classifier_it_nears_the_true_radius():
    two = Linear(classes=2)
    truth = two.least_distance("l2")
    found = certify(two, two.images, "none", sigma=float(truth.max()), samples=20_000, seed=0)
    radii = torch.tensor([c.radius for c in found])
    assert (radii <= truth).all()
    clear = truth > 0.3 * truth.max()  # Nearer the boundary, it may choose wrongly and abstain.
    assert (radii >= truth - 0.07 * truth.max())[clear].all()
    assert all(c.label in (None, label) for c, label in zip(found, two.labels.tolist()))


def test_the_bound_is_clopper_and_pearsons():
    for hits in 1, 500, 990, 1000:
        test = scipy.stats.binomtest(hits, 1000, alternative="greater")
        assert least_probability(hits, 1000, 0.001) == pytest.approx(test.proportion_ci(0.999).low)
    assert least_probability(0, 1000, 0.001) == 0


def test_it_abstains_on_the_boundary_and_samples_twice():
    model = Counting(Halfplane())
    (found,) = certify(model, at(0), "none", sigma=0.25, seed=0)
    assert (found.label, found.radius) == (None, 0)
    assert sum(model.seen) == 100 + 1000


def test_a_unanimous_vote_gives_the_largest_radius():
    (found,) = certify(Halfplane(), at(0.5), "none", sigma=0.01)
    assert found.radius == pytest.approx(0.01 * scipy.stats.norm.ppf(0.001 ** (1 / 1000)))


def test_the_purifier_runs_on_noisy_pixels():
    seen = []
    (found,) = certify(Halfplane(), at(0.4), lambda x: seen.append(x) or 1 - x, sigma=0.25)
    assert found.label == 0
    assert torch.cat(seen).aminmax()[1] == 1
    assert torch.cat(seen).std() > 0.15


def test_noise_is_fresh_unless_seeded():
    def radii(**seed):
        return [c.radius for c in certify(Halfplane(), at(0.2, 5), "none", sigma=0.25, **seed)]

    assert radii(seed=1) == radii(seed=1)
    assert radii() != radii()
    assert len(set(radii(seed=1))) > 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "give a sigma"),
        ({"sigma": 0}, "above 0"),
        ({"sigma": math.nan}, "above 0"),
        ({"sigma": 1, "failure": 1}, "between 0 and 1"),
        ({"sigma": 1, "samples": 9}, "takes 10 or more"),
    ],
)
def test_settings_that_prove_nothing_are_refused(settings, message):
    with pytest.raises(UnperturbError, match=message):
        certify(Halfplane(), at(0.1), "median", **settings)


def test_a_model_that_gives_nan_is_not_certified():
    with pytest.raises(UnperturbError, match="NaN"):
        certify(nn.Sequential(Halfplane(), nn.Threshold(9, math.nan)), at(0.1), "none", sigma=1)


def test_the_shipped_denoiser_certifies_real_images(data):
    model = unperturb.load_classifier("cifar10")
    source = unperturb.load_dataset(data / "cifar10-test-2000.npz", skip=1000, limit=12)
    images, labels = source.tensors(model)
    found = certify(model, images, samples=100, seed=0)
    assert sum(c.label == y and c.radius > 0.25 for c, y in zip(found, labels.tolist())) >= 4


def test_the_command_agrees_with_the_library_and_names_a_broken_file(cli, folder, tiny):
    (folder / "broken.png").write_bytes(b"no")
    files = folder / "0.png", folder / "broken.png"
    settings = "--model", tiny, "--defense", "none", "--sigma", 0.001, "--samples", 50
    code, out, err = cli("certify", *files, *settings, "--json")
    assert code == 1
    assert "broken.png" in err
    assert "model's input size" in err
    image = read_picture(files[0]).on_white()[None]
    (found,) = certify(unperturb.load_classifier(tiny), image, "none", sigma=0.001, samples=50)
    row = json.loads(out)
    assert (row["label"], row["radius"], row["size"]) == (0, found.radius, [3, 32, 32])
    assert cli("certify", files[0], *settings)[1] == f"{files[0]}\t0\tcat\t0.001\n"


def test_a_denoiser_brings_its_own_sigma(linear, tmp_path):
    unperturb.train_purifier(
        linear, photos(20, 8), tmp_path, recipe="denoiser", sigma=0.02, steps=2
    )
    given, own = (
        certify(linear, linear.images[:3], tmp_path, samples=50, seed=0, **more)
        for more in ({"sigma": 0.02}, {})
    )
    assert given == own
    assert any(c.radius for c in own)


@pytest.mark.parametrize("name", ["cifar10-denoiser", "photos-denoiser"])
def test_a_shipped_denoiser_can_prove_the_default_radius(name):
    smoothing = Smoothing.of([unperturb.purifier(f"restore:weights={name}")], None)
    assert smoothing.largest_radius > STANDARD_EPS["l2"]
