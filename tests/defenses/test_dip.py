import pytest
import torch
import torch.nn.functional as F
from helpers import accuracy, photos
from torch import nn

from unperturb import attacks, defend, load_dataset, purifier
from unperturb.defenses import tiles
from unperturb.defenses.dip import stopping
from unperturb.defenses.dip.fit import Fit
from unperturb.defenses.dip.layers import reflect, upsample
from unperturb.defenses.dip.network import SkipNetwork
from unperturb.defenses.dip.stopping import MODES, Rule, Tracker
from unperturb.defenses.dip.trace import tracing
from unperturb.defenses.lowpass import box_filter
from unperturb.defenses.vote import KERNELS, guess
from unperturb.pixels import on_grid, psnr

QUICK = {1: Rule(0.5, 0.5), 2: Rule(0.2, 0.3), 3: Rule(0.1, 0.2), 4: Rule(0.05, 0.1)}


class Script(nn.Module):
    """Gives the listed labels, one list a call."""

    def __init__(self, *calls):
        super().__init__()
        self.calls = iter(calls)

    def forward(self, images):
        return F.one_hot(torch.tensor(next(self.calls)), 10).float()


@pytest.mark.parametrize("size", [(2, 2), (3, 5), (8, 7)])
def test_the_fast_layers_are_pytorchs(size):
    x = torch.rand(1, 4, *size, dtype=torch.float64, requires_grad=True)
    doubled = F.interpolate(x, scale_factor=2, mode="bilinear")
    for ours, theirs in (reflect(x), F.pad(x, [1] * 4, "reflect")), (upsample(x, doubled), doubled):
        weight = torch.rand_like(ours)
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(*(torch.autograd.grad(y, x, weight) for y in (ours, theirs)))


def test_the_rule_by_hand():
    # s: 0 → 5 → 8.75 → 6.5625, with b: 0 → 2.5 → 3.125.
    assert Rule(0.5, 0.5).curve([10, 10, 1.25]) == [5, 8.75, 6.5625]
    tracker = Tracker(Rule(0.5, 0.5))
    assert [tracker.falls(p) for p in (10, 10, 1.25)] == [False, False, True]


def test_the_modes_stop_near_the_papers_means_on_a_levelling_curve():
    curve = (25 + torch.arange(1.0, 5000).log() / 10).tolist()
    for tracker, paper in zip(map(Tracker, MODES.values()), (250, 583, 923, 2514), strict=True):
        stop = next(step for step, p in enumerate(curve, 1) if tracker.falls(p))
        assert stop == pytest.approx(paper, rel=0.35)


def test_a_fit_keeps_the_output_from_before_its_stop():
    image, rule = photos(1, 16), QUICK[3]
    with tracing() as traces:
        (stop,) = Fit(image, [rule], seed=0).until(rule)
    curve = torch.tensor(rule.curve(traces[0].psnr))
    assert len(curve) == stop.step and (curve.diff() < 0).nonzero().tolist() == [[stop.step - 2]]
    assert float(psnr(stop.image[None], image)) == pytest.approx(traces[0].psnr[-2], abs=1e-4)
    assert traces[0].psnr[-2] > traces[0].psnr[0] + 8


def test_images_in_a_group_have_their_own_weights_and_stops():
    images, rule = photos(3, 8), QUICK[1]
    first = Fit(images, [rule], seed=0).until(rule)
    second = Fit(torch.cat([images[:1], 1 - images[1:]]), [rule], seed=0).until(rule)
    assert first[0].step == second[0].step and torch.equal(first[0].image, second[0].image)
    assert len({stop.step for stop in first}) > 1


def test_the_network_has_the_published_widths():
    network = SkipNetwork(torch.Size([1, 3, 224, 224]), torch.Generator())
    strided = [m for m in network.modules() if isinstance(m, nn.Conv2d) and m.stride == (2, 2)]
    assert [m.out_channels for m in strided] == [16, 32, 64, 128, 128]
    assert network.noise.shape == (1, 3, 224, 224) and 0.099 < network.noise.max() <= 0.1


@pytest.mark.parametrize("spec", ["dip", "dip-fast"])
def test_a_flat_image_comes_back_as_it_is(spec):
    flat = torch.tensor([0.2, 0.4, 1.0]).view(1, 3, 1, 1).expand(2, 3, 9, 9)
    assert torch.equal(purifier(spec)(flat), flat)


def test_the_cap_ends_a_fit():
    assert Fit(photos(1, 8), [MODES[4]], 0, max_steps=4).until(MODES[4])[0].step == 4


def test_the_guess_is_the_first_label_that_differs():
    model = Script([1, 2, 3], [1, 7, 3], [1, 3], [1, 8], [1], [1])
    labels, kernels = guess(model, photos(3))
    assert (labels.tolist(), kernels.tolist()) == ([1, 7, 8], [3, 5, 9])


def test_lowpass_vote_answers_with_the_guess_and_exposes_its_stages(linear):
    defended = defend(linear, "lowpass-vote")
    assert torch.equal(defended(linear.images).argmax(1), guess(linear, linear.images)[0])
    for stage, kernel in zip(defended.stages, KERNELS, strict=True):
        assert torch.equal(stage(linear.images), linear(box_filter(linear.images, kernel)))


def test_one_shared_fit_gives_the_answer_of_the_published_restarts(monkeypatch):
    monkeypatch.setattr(stopping, "MODES", QUICK)
    images = photos(3, 8)

    def run(spec):
        # All three guesses are 5. The images agree with that in modes 1 and 3, and never.
        model = Script(*[[5, 5, 5]] * 6, [5, 0, 0], [0, 0], [5, 0], [0])
        torch.manual_seed(3)
        with tracing() as traces:
            return purifier(spec, model)(images), len(traces)

    (shared, one), (restarted, four) = run("dip-adaptive"), run("dip-adaptive:restarts=true")
    assert torch.equal(shared, restarted) and (one, four) == (1, 4)
    for i, mode in enumerate((1, 3, 4)):
        assert torch.equal(shared[i], run(f"dip:mode={mode}")[0][i])


def test_a_large_image_is_fitted_in_tiles_and_judged_whole(monkeypatch):
    monkeypatch.setattr(tiles, "TILE", 128)
    model = nn.Sequential(nn.Flatten(), nn.Linear(8 * 150, 3))
    with tracing() as traces:
        cleaned = purifier("dip-adaptive:max_steps=2", model)(torch.rand(1, 1, 8, 150))
    assert cleaned.shape == (1, 1, 8, 150) and len(traces) == 2


@pytest.fixture(scope="module")
def tuning(data, resnet):
    images, labels = load_dataset(data / "photos-test", resnet, limit=16).tensors(resnet)
    return images, on_grid(attacks.fgsm(resnet, images, labels, eps=2 / 255)), labels


def test_dip_fast_restores_labels_on_and_off_the_grid(tuning, resnet):
    _, attacked, labels = tuning
    off_grid = (attacked + (torch.rand_like(attacked) - 0.5) / 255).clamp(0, 1)
    on, off = (accuracy(defend(resnet, "dip-fast"), x, labels) for x in (attacked, off_grid))
    assert accuracy(resnet, attacked, labels) < 0.2 and min(on, off) > 0.5 and abs(on - off) < 0.15


def test_dip_fast_fits_clean_photos_further_than_attacked_ones(tuning):
    with tracing() as clean:
        purifier("dip-fast")(tuning[0][:4])
    with tracing() as attacked:
        purifier("dip-fast")(tuning[1][:4])
    assert sum(t.stops["stop"] for t in clean) > sum(t.stops["stop"] for t in attacked)
    assert all(t.psnr[-1] > t.psnr[0] for t in clean if len(t.psnr) > 3)


def test_the_classifier_alone_sees_dip_fasts_shift_and_only_on_large_images():
    for side, k in (128, 2), (64, 0):
        images = photos(1, side)
        cleaned, seen = purifier("dip-fast")(images), defend(nn.Identity(), "dip-fast")(images)
        assert psnr(cleaned, images) > 35
        assert torch.equal(seen[..., : side - k, : side - k], cleaned[..., k:, k:])
