import pytest
import torch
from helpers import CLASS_NAMES, accuracy, photos
from PIL import Image

import unperturb
from unperturb import UnperturbError, attacks, load_classifier, train_classifier
from unperturb.labels import NewClasses
from unperturb.training.optimizers import _orthogonal


@pytest.mark.parametrize("architecture", ["small", "lenet", "googlenet", "resnet50"])
def test_each_architecture_trains_and_loads_back(architecture, tmp_path):
    images = photos(6, side=20, channels=1)
    model = train_classifier(
        (images, torch.arange(6) % 3), tmp_path, architecture=architecture, steps=1
    )
    loaded = load_classifier(tmp_path)
    assert loaded.input_size == (1, 20, 20) and torch.equal(loaded(images), model(images))


def test_smoothing_and_adversaries_do_what_they_are_for(digits, data, tmp_path):
    _, images, labels = digits
    training = unperturb.load_dataset(data / "mnist-train.npz", limit=3000)
    plain, smoothed, hardened = (
        train_classifier(
            training,
            tmp_path / str(i),
            architecture="lenet",
            steps=250,
            batch_size=32,
            seed=0,
            **more,
        )
        for i, more in enumerate(
            [{}, {"label_smoothing": 0.3}, {"adversarial": "fgsm", "eps": 0.15}]
        )
    )
    assert min(accuracy(model, images, labels) for model in (plain, smoothed, hardened)) > 0.8
    sure, unsure = (model(images).softmax(1).amax(1).median() for model in (plain, smoothed))
    assert unsure < 0.8 < sure
    weak, strong = (
        accuracy(m, attacks.pgd(m, images, labels, eps=0.15), labels) for m in (plain, hardened)
    )
    assert strong > weak + 0.1


def test_classes_and_size_come_from_a_folder(cli, tmp_path):
    for name, colour in ("sea lion", "blue"), ("Cat", "red"):
        (tmp_path / "in" / name).mkdir(parents=True)
        for side in range(30, 36):
            Image.new("RGB", (side, 40), colour).save(tmp_path / "in" / name / f"{side}.png")
    arguments = "--steps", 30, "--adversarial", "pgd", "--eps", "1/255", "--architecture", "lenet"
    assert cli("train", "classifier", "in", *arguments, "--seed", 0)[0] == 0
    assert load_classifier("classifier").input_size == (3, 35, 35)
    out = cli("classify", "in", "--model", "classifier", "--defense", "none")[1]
    assert [line.split("\t")[2] for line in out.splitlines()] == ["Cat"] * 6 + ["sea lion"] * 6


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["dog", "Cat", "cat"], ["Cat", "dog"]),
        (["10", "2", "2.0"], [str(i) for i in range(11)]),
        (["b", "1", "a"], ["a", "1", "b"]),
    ],
)
def test_a_number_always_keeps_its_index(labels, names):
    classes = NewClasses()
    for label in labels:
        classes.index(label)
    assert classes.found() == names


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architecture": "resnet"}, "Did you mean 'resnet50'"),
        ({"adversarial": "pgd"}, "needs both"),
        ({"classes": CLASS_NAMES[:2]}, "has label 2"),
        ({"holdout": 6}, "too few"),
        ({"size": 8}, "at least 16"),
        ({"architecture": "lenet", "start": "cifar10"}, "is not a lenet"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_written(settings, message, tmp_path):
    with pytest.raises(UnperturbError, match=message):
        train_classifier((photos(6), torch.arange(6) % 3), tmp_path / "out", steps=1, **settings)
    assert not (tmp_path / "out").exists()


def test_muons_update_is_near_the_polar_factor():
    for shape in (24, 200), (200, 24):
        u, _, vh = torch.linalg.svd(matrix := torch.randn(shape), full_matrices=False)
        assert torch.linalg.matrix_norm(_orthogonal(matrix).float() - u @ vh, 2) < 0.4
