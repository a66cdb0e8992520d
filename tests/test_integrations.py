import sys

import foolbox
import numpy as np
import pytest
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier
from helpers import accuracy, photos
from onnx.reference import ReferenceEvaluator
from pyautoattack import AutoAttack
from torchvision import tv_tensors
from torchvision.transforms import v2

from unperturb import UnperturbError, defend, purifier
from unperturb.errors import extra
from unperturb.images import from_pil, to_pil
from unperturb.integrations.art import Preprocessor
from unperturb.integrations.torchvision import Purify
from unperturb.pixels import to_bytes


def rounding(images):
    return torch.from_numpy(np.round(images.numpy() * 31) / 31)


@pytest.mark.parametrize("defense", ["jpeg:quality=95", "default", rounding])
def test_art_predicts_and_attacks_through_a_defense(defense, linear):
    loss, defences = torch.nn.CrossEntropyLoss(), [Preprocessor(defense)]
    classifier = PyTorchClassifier(
        linear, loss, (3, 8, 8), 10, clip_values=(0, 1), preprocessing_defences=defences
    )
    defended = defend(linear, defense)
    with torch.no_grad():
        logits = defended(linear.images)
    np.testing.assert_allclose(classifier.predict(linear.images.numpy()), logits, atol=1e-5)
    attack = ProjectedGradientDescent(classifier, eps=0.1, eps_step=0.02, max_iter=8, verbose=False)
    attacked = torch.from_numpy(attack.generate(linear.images.numpy()))
    assert accuracy(defended, attacked, logits.argmax(1)) < 0.1


def test_art_may_have_its_channels_last():
    images = photos(2)
    cleaned, _ = Preprocessor("median", channels_first=False)(images.permute(0, 2, 3, 1).numpy())
    assert torch.equal(torch.from_numpy(cleaned).permute(0, 3, 1, 2), purifier("median")(images))


@pytest.mark.parametrize("spec", ["quantize:levels=32", "default"])
def test_foolbox_and_autoattack_take_a_defended_model(spec, linear):
    defended, images = defend(linear.eval(), spec), linear.images[:8]
    labels = defended(images).argmax(1)
    attack = foolbox.attacks.LinfPGD(steps=20)
    assert attack(foolbox.PyTorchModel(defended, (0, 1)), images, labels, epsilons=0.1)[2].all()
    attacked, _ = AutoAttack(defended, eps=0.1, seed=0, device="cpu").run_standard_evaluation(
        images, labels
    )
    assert accuracy(defended, attacked, labels) == 0


def test_the_transform_keeps_each_kind_of_input():
    (image,), transform = photos(1), Purify("median")
    expected = purifier("median")(image[None])[0]
    assert torch.equal(transform(image), expected)
    assert torch.equal(from_pil(transform(to_pil(to_bytes(image)))), to_bytes(expected))
    mask = tv_tensors.Mask(torch.randint(2, (32, 32)))
    sample = transform({"image": tv_tensors.Image(to_bytes(image)), "mask": mask, "label": 3})
    assert isinstance(sample["image"], tv_tensors.Image) and sample["mask"] is mask
    assert torch.equal(sample["image"], to_bytes(expected)) and sample["label"] == 3


def test_the_transform_runs_in_data_loader_workers():
    images = photos(4, side=64) * 0.9 + 0.1 * torch.rand(4, 3, 64, 64)
    chain = v2.Compose([Purify("default+median"), v2.Normalize([0.5] * 3, [0.5] * 3)])
    loader = torch.utils.data.DataLoader(images, batch_size=None, collate_fn=chain, num_workers=2)
    expected = 2 * purifier("default+median")(images) - 1
    torch.testing.assert_close(torch.stack(list(loader)), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    "spec", ["restore", "restore:weights=cifar10", "quantize+median+lowpass+tv:steps=2"]
)
def test_feed_forward_purifiers_export(spec):
    cleaner, shapes = purifier(spec), ({0: torch.export.Dim("batch")},)
    images = photos(3, side=64) * 0.95 + 0.05 * torch.rand(3, 3, 64, 64)
    program = torch.export.export(cleaner, (images[:2],), dynamic_shapes=shapes)
    torch.testing.assert_close(program.module()(images), cleaner(images), atol=0.02, rtol=0)
    graph = torch.onnx.export(program, verbose=False).model_proto
    (output,) = ReferenceEvaluator(graph).run(None, {graph.graph.input[0].name: images[:1].numpy()})
    np.testing.assert_allclose(output, program.module()(images[:1]), atol=1e-4)


def test_a_missing_extra_names_the_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    code, _, err = cli("serve")
    assert code == 2 and 'pip install "unperturb[serve]"' in err
    with pytest.raises(UnperturbError, match=r"\[art\]"):
        extra("absent_module", "art")
