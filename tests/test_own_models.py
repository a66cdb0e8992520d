import pytest
import torch
import transformers
from helpers import photos
from PIL import Image
from torch import nn

import unperturb
from unperturb import UnperturbError, load_classifier
from unperturb.images import read_picture


def network():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(16, 4)).eval()


VIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


@pytest.mark.parametrize(
    ("config", "processor"),
    [
        (
            lambda **k: transformers.ViTConfig(image_size=32, **VIT, **k),
            lambda: transformers.ViTImageProcessor(size={"height": 32, "width": 32}),
        ),
        (
            lambda **k: transformers.ResNetConfig(hidden_sizes=[8], depths=[1], **k),
            lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 56}),
        ),
        (
            lambda **k: transformers.ViTConfig(image_size=32, **VIT, **k),
            lambda: transformers.DeiTImageProcessor(size=40, crop_size=32),
        ),
    ],
)
def test_a_transformers_model_sees_what_its_processor_shows_it(config, processor, folder, tmp_path):
    kind = config(id2label=dict(enumerate("abcd")))
    theirs = transformers.AutoModelForImageClassification.from_config(kind).eval()
    for part in theirs, processor():
        part.save_pretrained(tmp_path / "model")
    Image.open(folder / "0.png").resize((144, 128)).save(path := tmp_path / "large.png")
    model, expected = (
        load_classifier(tmp_path / "model"),
        processor()(Image.open(path), return_tensors="pt"),
    )
    shown = model.input.prepare(read_picture(path).colour[None])
    assert ((shown - model.mean) / model.std - expected["pixel_values"]).abs().max() < 0.03
    torch.testing.assert_close(model(shown), theirs(**expected).logits, atol=0.02, rtol=0)
    assert model.class_names == list("abcd")


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_exported_model_takes_any_batch_and_gives_gradients(dynamic, cli, folder, tmp_path):
    original, images = network(), photos(7)
    shapes = ({0: torch.export.Dim("batch")},) if dynamic else None
    torch.export.save(
        torch.export.export(original, (images[:3],), dynamic_shapes=shapes), tmp_path / "m.pt2"
    )
    model = load_classifier(tmp_path / "m.pt2")
    assert model.input_size == (3, 32, 32)
    for count in 1, 7:
        torch.testing.assert_close(model(images[:count]), original(images[:count]))
    labels = original(images).argmax(1)
    ours, expected = (unperturb.attacks.fgsm(m, images, labels, eps=0.1) for m in (model, original))
    assert (ours == expected).float().mean() > 0.99
    assert cli("train", "purifier", folder, "--model", "m.pt2", "--steps", 2, "--levels", 4)[0] == 0


def test_a_wrong_export_is_named(tmp_path):
    torch.export.save(torch.export.export(network().train(), (photos(2),)), tmp_path / "a.pt2")
    torch.save(network().state_dict(), tmp_path / "b.pt")
    for name, message in ("a.pt2", "training mode"), ("b.pt", "not a torch.export file"):
        with pytest.raises(UnperturbError, match=message):
            load_classifier(tmp_path / name)


def test_a_factory_in_the_current_folder_serves_the_commands(cli, folder, tmp_path):
    (tmp_path / "my_models.py").write_text(
        "import torch, unperturb\n"
        "class Brightest(torch.nn.Module):\n"
        "    def forward(self, x): return x.view(len(x), 3, -1).mean(2)\n"
        "def bare(): return Brightest()\n"
        "def named(): return unperturb.normalized(Brightest(), size=8, class_names='rgb')\n"
    )
    Image.new("RGB", (20, 30), "lime").save(tmp_path / "lime.png")
    for factory, name in ("bare", "1"), ("named", "g"):
        out = cli("classify", "lime.png", "--model", f"my_models:{factory}", "--defense", "median")[
            1
        ]
        assert out.split("\t")[1:3] == ["1", name]
    code, _, err = cli("classify", "lime.png", "--model", "my_models:absent")
    assert code == 2 and "no attribute 'absent'" in err


def test_normalized_normalises_inside_and_leaves_the_network():
    inner, images = network().train(), photos(2)
    model = unperturb.normalized(inner, [0.5] * 3, [0.25] * 3)
    torch.testing.assert_close(model(images), inner(4 * images - 2))
    assert inner.training and inner[0].weight.requires_grad
    with pytest.raises(UnperturbError, match="scale of pixels"):
        unperturb.normalized(inner, [123.7, 116.3, 103.5], [58.4, 57.1, 57.4])
