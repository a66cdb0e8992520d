import io

import numpy as np
import pytest
import scipy.ndimage
import scipy.optimize
import torch
from helpers import photos
from PIL import Image

from unperturb import Detector, UnperturbError, attacks, purifier
from unperturb.defenses.detector import threshold_for
from unperturb.defenses.soft_jpeg import soft_jpeg
from unperturb.pixels import on_grid, psnr


@pytest.mark.parametrize(
    ("name", "reference", "kernel"),
    [("median", scipy.ndimage.median_filter, k) for k in (2, 3, 5)]
    + [("lowpass", scipy.ndimage.uniform_filter, k) for k in (3, 13)],
)
def test_filters_match_scipy(name, reference, kernel):
    images = torch.rand(2, 3, 11, 14)
    expected = reference(images.numpy(), (1, 1, kernel, kernel), mode="nearest")
    np.testing.assert_allclose(purifier(f"{name}:kernel={kernel}")(images), expected, atol=1e-6)


def test_quantize_rounds_to_even_levels():
    images = torch.tensor([0, 0.16, 0.17, 0.51, 0.84]).view(1, 1, 1, 5)
    assert (3 * purifier("quantize:levels=4")(images)).flatten().tolist() == [0, 0, 1, 2, 3]


@pytest.mark.parametrize("channels", [1, 3])
def test_jpeg_is_a_real_jpeg_in_a_batch_of_any_size(channels):
    images = on_grid(torch.rand(300, channels, 30, 40))
    file = io.BytesIO()
    array = (images[-1].permute(1, 2, 0).squeeze() * 255).round().byte().numpy()
    Image.fromarray(array).save(file, "JPEG", quality=30)
    cleaned = purifier("jpeg:quality=30")(images)[-1].permute(1, 2, 0).squeeze()
    np.testing.assert_allclose(cleaned * 255, np.array(Image.open(file)), atol=1e-3)


@pytest.mark.parametrize("codec", ["jpeg", "webp", "avif"])
def test_higher_quality_stays_closer(codec):
    images = photos(2, 64)
    low, high = (psnr(purifier(f"{codec}:quality={q}")(images), images).mean() for q in (5, 95))
    assert high > max(35, low + 3)


def test_soft_jpeg_is_nearer_to_jpeg_than_the_input_is():
    images = on_grid(photos(2, 40) + 0.1 * torch.randn(2, 3, 40, 40))
    real = purifier("jpeg:quality=25")(images)
    assert (psnr(soft_jpeg(images, 25), real) > psnr(images, real) + 6).all()


def test_tv_reaches_the_minimum_that_a_general_solver_finds():
    x = torch.rand(1, 1, 5, 6, dtype=torch.float64)

    def energy(u):
        u = np.reshape(u, (5, 6))
        edges = np.concatenate([np.diff(u, axis=axis).ravel() for axis in (0, 1)])
        return ((u - x[0, 0].numpy()) ** 2).sum() / 2 + 0.1 * np.sqrt(edges**2 + 1e-9).sum()

    best = scipy.optimize.minimize(energy, x.flatten().numpy())
    assert energy(purifier("tv:weight=0.1,steps=300")(x).numpy()) == pytest.approx(
        best.fun, rel=1e-3
    )
    assert energy(purifier("tv:weight=0.1")(x).numpy()) < 1.02 * best.fun


def test_resize_pad_moves_each_image_its_own_way():
    cleaned = purifier("resize-pad:smallest=0.5")(torch.ones(20, 1, 40, 40))
    areas = cleaned.mean((1, 2, 3))
    assert areas.min() >= 0.25 and areas.max() <= 1 and len(areas.unique()) > 8


def test_the_threshold_keeps_its_false_alarm_rate():
    trials = torch.rand(4000, 30)
    alarms = [row[-1] > threshold_for(row[:-1], 0.1) for row in trials]
    assert 0.085 < np.mean(alarms) < 0.112
    with pytest.raises(UnperturbError, match="at least 19 clean"):
        threshold_for(torch.rand(18), 0.05)


def test_the_detector_flags_attacked_digits(digits):
    model, images, labels = digits
    detector = Detector(model, "quantize:levels=2")
    with pytest.raises(UnperturbError, match="calibrate"):
        detector(images)
    detector.calibrate(images[:50], false_alarms=0.1)
    attacked = attacks.pgd(model, images[50:], labels[50:], eps=0.2)
    assert detector(images[50:]).float().mean() < 0.25 and detector(attacked).float().mean() > 0.8
