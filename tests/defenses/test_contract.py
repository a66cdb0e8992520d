import pytest
import torch
from helpers import photos
from torch import nn

from unperturb import UnperturbError, defend, load_classifier, purifier
from unperturb.defenses import DEFENSES, tiles

every_defense = pytest.mark.parametrize("name", DEFENSES)


def build(name):
    model = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.AdaptiveAvgPool1d(4))
    return purifier(name + ":max_steps=3" * DEFENSES[name].fits, model)


@every_defense
@pytest.mark.parametrize(
    "shape", [(2, 3, 17, 30), (1, 1, 28, 28), (2, 3, 1, 1), (1, 1, 2, 9), (0, 3, 8, 8)]
)
def test_shape_dtype_and_range_are_kept(name, shape):
    for dtype in torch.float32, torch.float64, torch.float16:
        images = torch.rand(shape).to(dtype)
        original, cleaned = images.clone(), build(name)(images)
        assert (cleaned.shape, cleaned.dtype) == (images.shape, dtype)
        assert ((cleaned >= 0) & (cleaned <= 1)).all() and torch.equal(images, original)


@every_defense
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_seed_repeats_it_whatever_the_mode(name, mode):
    images = torch.rand(2, 3, 16, 40)
    expected = (cleaner := build(name), torch.manual_seed(5), cleaner(images))[-1]
    with mode():
        cleaner = build(name)
        torch.manual_seed(5)
        assert torch.equal(cleaner(images.clone()), expected)
    assert torch.equal(expected, images) == (name in ("none", "views"))


@every_defense
def test_either_it_draws_afresh_or_the_batch_makes_no_difference(name):
    images, cleaner = photos(4) * 0.9 + 0.1 * torch.rand(4, 3, 32, 32), build(name)
    together, apart = cleaner(images), torch.cat([cleaner(x) for x in images.split(1)])
    random = name in ("dip", "dip-adaptive", "resize-pad")
    assert torch.equal(together, cleaner(images)) != random
    assert random or torch.allclose(together, apart, atol=1e-6)


@every_defense
def test_gradients_pass_through_a_chain_and_leave_the_value(name):
    images = torch.rand(1, 3, 16, 16, requires_grad=True)
    cleaner = purifier([build(name), "quantize:levels=32+jpeg"])
    torch.manual_seed(1)
    (cleaned := cleaner(images)).square().sum().backward()
    assert images.grad.isfinite().all() and images.grad.any()
    torch.manual_seed(1)
    assert torch.equal(cleaned, cleaner(images.detach()))


@pytest.mark.parametrize("tone", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("name", [*DEFENSES, "mnist-hardened", "fashion-mnist-hardened"])
def test_black_and_white_hide_no_gradient(name, tone, monkeypatch):
    monkeypatch.setattr(tiles, "TILE", 128)
    cleaner = build(name) if name in DEFENSES else purifier(f"restore:weights={name}")
    for size in (16, 16), (16, 130):
        images = torch.full((1, 1, *size), tone, requires_grad=True)
        (cleaner(images) * torch.rand(size)).sum().backward()
        assert (images.grad != 0).float().mean() > 0.5


@pytest.mark.parametrize("shape", [(3, 28, 28), (1, 56, 56)])
def test_nor_does_bringing_black_to_the_models_size(shape):
    images = torch.zeros(1, *shape, requires_grad=True)
    load_classifier("mnist")(images)[0, 0].backward()
    assert (images.grad != 0).float().mean() > 0.5


@every_defense
def test_pixels_out_of_range_are_refused_but_slack_is_not(name):
    with pytest.raises(UnperturbError, match="normalised"):
        build(name)(torch.randn(1, 3, 8, 8))
    assert build(name)(torch.full((1, 3, 8, 8), -3e-8)).min() >= 0


@every_defense
def test_the_full_spec_reads_back(name):
    cleaner = build(name)
    assert purifier(cleaner.spec, nn.Flatten()).spec == cleaner.spec


def test_chains_run_from_left_to_right():
    images = torch.rand(1, 3, 8, 8)
    expected = purifier("quantize:levels=2")(purifier("lowpass")(images))
    assert torch.equal(purifier("lowpass+quantize:levels=2")(images), expected)
    assert not torch.equal(purifier("quantize:levels=2+lowpass")(images), expected)


def test_defend_runs_the_defense_in_every_mode_and_leaves_the_model(linear):
    linear.eval()
    defended = defend(linear, lambda x: x.zero_().add_(0.5))
    assert not linear.training
    for mode in defended.train, defended.eval:
        assert not mode()(linear.images).any()
    assert linear(linear.images).any()


def test_default_is_stored_as_what_it_stands_for():
    assert purifier("default").spec.startswith("restore:weights=photos@")
    assert purifier("default:views=2+median").name == "restore+views+median"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("jpg", "Did you mean 'jpeg'"),
        ("jpeg:qualty=3", "Did you mean 'quality'"),
        ("jpeg:quality=high", "whole number"),
        ("jpeg:quality=0", "from 1 to 100"),
        ("jpeg:quality", "quality=VALUE"),
        ("jpeg+", "Unknown defense ''"),
        ("tv:weight=nan", "a number"),
        ("lowpass:kernel=4", "odd"),
        ("dip:mode=5", "1, 2, 3 or 4"),
        ("dip:alpha=0.1", "both alpha and beta"),
        ("dip-adaptive", "give it the model"),
        ("dip-fast@0123456789abcdef", "other weights"),
    ],
)
def test_a_wrong_spec_is_refused_with_a_hint(spec, message):
    with pytest.raises(UnperturbError, match=message):
        purifier(spec)


@pytest.mark.parametrize("spec", ["median", "lowpass:kernel=13", "jpeg", "tv:steps=10"])
def test_tiles_leave_no_seam(spec, monkeypatch):
    images = torch.rand(1, 3, 193, 300)
    whole = purifier(spec)(images)
    monkeypatch.setattr(tiles, "TILE", 128)
    torch.testing.assert_close(purifier(spec)(images), whole, atol=1e-5, rtol=0)


@pytest.mark.parametrize("spec", ["median", "jpeg", "restore"])
def test_a_long_batch_in_runs_has_the_same_values_and_gradient(spec, monkeypatch):
    def run():
        cleaned = purifier(spec)(images)
        return cleaned, torch.autograd.grad(cleaned.square().sum(), images)

    images = torch.rand(5, 3, 16, 16, requires_grad=True)
    at_once = run()
    monkeypatch.setattr(tiles, "RUN_SAMPLES", 2 * images[0].numel())
    torch.testing.assert_close(run(), at_once, atol=0.02, rtol=0.02)


def test_tiles_of_any_size_blend_back_to_the_image(monkeypatch):
    monkeypatch.setattr(tiles, "TILE", 192)
    for height, width in torch.randint(1, 600, (20, 2)).tolist():
        images = torch.rand(1, 1, height, width)
        torch.testing.assert_close(tiles.in_tiles(torch.clone, images), images)
