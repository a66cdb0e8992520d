"""The shipped weights, and the default that is built on them."""

import pytest
import torch
import torch.nn.functional as F
from helpers import Counting, accuracy, photos
from torch import nn

import unperturb
from unperturb import UnperturbError, attacks, defend, purifier
from unperturb.defenses.views import SHIFTS, moved
from unperturb.hub import shipped
from unperturb.images import read_picture
from unperturb.pixels import on_grid, psnr
from unperturb.seeds import seeded


@pytest.mark.parametrize(
    ("name", "file", "eps", "clean", "defended"),
    [
        ("mnist", "mnist-test.npz", 0.3, 0.97, 0.97),
        ("cifar10", "cifar10-test-2000.npz", 0.01, 0.85, 0.75),
    ],
)
def test_a_shipped_purifier_protects_its_classifier(name, file, eps, clean, defended, data):
    model = unperturb.load_classifier(name)
    images, labels = unperturb.load_dataset(data / file, limit=100).tensors(model)
    attacked, guarded = (
        attacks.bim(model, images, labels, eps=eps),
        defend(model, f"restore:weights={name}"),
    )
    assert (
        accuracy(model, attacked, labels) < 0.2 and accuracy(guarded, attacked, labels) >= defended
    )
    assert min(accuracy(m, images, labels) for m in (model, guarded, defend(model))) >= clean


@pytest.mark.parametrize(
    ("name", "file", "eps", "levels", "robust"),
    [
        ("mnist", "mnist-test.npz", 0.3, 2, 0.8),
        ("cifar10", "cifar10-test-2000.npz", 0.01, 4, 0.35),
    ],
)
def test_a_hardened_purifier_holds_and_stays_faithful(name, file, eps, levels, robust, data):
    model, spec = unperturb.load_classifier(name), f"restore:weights={name}-hardened"
    images, labels = unperturb.load_dataset(data / file, limit=32).tensors(model)
    fidelity, floor = (psnr(purifier(s)(images), images) for s in (spec, f"quantize:{levels=}"))
    assert fidelity.mean() > floor.mean()
    with seeded(0):
        hard, plain = (
            accuracy(m, attacks.apgd(m, images, labels, eps=eps, steps=20), labels)
            for m in (defend(model, spec), defend(model, f"restore:weights={name}"))
        )
    assert hard >= robust and plain < hard - 0.2


def test_every_shipped_folder_loads_and_has_a_card():
    folders = shipped("classifier") | {
        f"restore:weights={n}": f for n, f in shipped("purifier").items()
    }
    assert len(folders) == 12
    for name, folder in folders.items():
        (purifier if ":" in name else unperturb.load_classifier)(name)
        assert all(
            word in (folder / "README.md").read_text() for word in ("Data", "Terms", "recipes/")
        )


def test_the_wrong_number_of_channels_is_named(cli, folder):
    with pytest.raises(UnperturbError, match=r"are for colour .* images are grey"):
        purifier("restore:weights=cifar10")(photos(1, channels=1))
    code, _, err = cli("purify", folder, "-o", "out", "--defense", "restore:weights=mnist")
    assert code == 1 and err.count("are for grey") == 12
    with pytest.raises(UnperturbError, match="Did you mean 'cifar10'"):
        purifier("restore:weights=cifar")


@pytest.fixture(scope="module")
def real(data, resnet):
    return unperturb.load_dataset(data / "photos-test", resnet, limit=8).tensors(resnet)


def test_the_default_undoes_an_attack_and_leaves_most_clean_photos(resnet, real):
    images, labels = real
    attacked = on_grid(attacks.fgsm(resnet, images, labels, eps=2 / 255))
    assert accuracy(defend(resnet), attacked, labels) >= accuracy(resnet, attacked, labels) + 0.5
    assert psnr(purifier()(images), images).median() > 40
    cleaned = purifier()(attacked)
    assert psnr(cleaned, images).min() > 24 and (psnr(cleaned, attacked) < 45).all()
    # Values between the 8-bit ones mustn't be what it goes by.
    between = (attacked + (torch.rand_like(attacked) - 0.5) / 1000).clamp(0, 1)
    assert psnr(purifier()(between), cleaned).min() > 40


def test_an_attack_on_a_large_photo_is_found_at_the_models_size(resnet, real):
    large = on_grid(F.interpolate(real[0][:1], 700, mode="bicubic"))
    attacked = on_grid(attacks.fgsm(resnet, large, real[1][:1], eps=2 / 255))
    bare, *defended = (
        logits.log_softmax(1)[0, real[1][0]]
        for logits in (
            resnet(attacked),
            resnet(purifier()(attacked)),
            defend(resnet, "restore")(attacked),
        )
    )
    assert min(defended) > bare + 2


def test_large_clean_photos_are_left_nearly_as_they_are(data, real):
    photo = read_picture(data / "formats/exif/Landscape_1.jpg").colour[None]
    for image in photo[..., :450, :600], on_grid(F.interpolate(real[0][:1], 800, mode="bicubic")):
        assert psnr(purifier()(image), image) > 40


def test_a_view_is_the_image_moved_and_never_mirrored():
    images = torch.rand(1, 3, 130, 140)
    for up, left in SHIFTS:
        view = moved(images, (up, left))
        assert view.shape == images.shape
        assert torch.equal(
            view[..., 20:-20, 20:-20], images.roll((-up, -left), (2, 3))[..., 20:-20, 20:-20]
        )


def test_only_unsure_images_get_more_views():
    class Bright(nn.Module):
        def forward(self, x):
            return torch.stack([20 * x.mean((1, 2, 3)) - 10, x[:, 0, 60, 60]], 1)

    images = torch.rand(3, 3, 128, 128)
    images[1] = 1
    logits = defend(counted := Counting(Bright()), "views:count=3,sure=0.9")(images)
    assert counted.seen == [3, 2, 2]
    views = torch.stack([Bright()(moved(images, shift)) for shift in SHIFTS[:3]])
    torch.testing.assert_close(logits, views.mean(0))
    assert len(defend(Bright(), "default:views=3").stages) == 3
    small = images[..., :100, :100]
    assert torch.equal(defend(Bright(), "views")(small), Bright()(small))
