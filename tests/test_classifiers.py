import shutil

import huggingface_hub
import pytest
import timm
import torch
from PIL import Image

from unperturb import UnperturbError, load_classifier
from unperturb.classifiers import Input, class_name
from unperturb.images import read_picture


def test_a_photo_gets_timms_own_preprocessing(data, resnet):
    path = data / "formats/exif/Landscape_1.jpg"
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(resnet.network))
    expected = transform(Image.open(path).convert("RGB"))
    ours = (resnet.input.prepare(read_picture(path).colour[None]) - resnet.mean) / resnet.std
    assert (ours[0] - expected).abs().max() < 0.03
    assert (class_name(resnet, 0), resnet.class_ids[0]) == ("tench", "n01440764")


def test_an_image_of_the_right_size_is_not_resized(tiny):
    model, images = load_classifier(tiny), torch.rand(2, 3, 32, 32)
    assert model.input.prepare(images) is images
    torch.testing.assert_close(model(images), model.network(2 * images - 1))
    assert not model.training and not any(p.requires_grad for p in model.parameters())


def test_any_shape_reaches_the_input_size():
    for height, width in [(1, 1), (1, 50_000), *torch.randint(1, 300, (30, 2)).tolist()]:
        for squash in False, True:
            expects = Input(3, 24, 40, crop=0.875, squash=squash)
            assert expects.prepare(torch.rand(1, 1, height, width)).shape == (1, 3, 24, 40)


def test_a_failed_download_says_what_to_do(monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(UnperturbError, match=r"hf download timm/resnet26\.bt_in1k"):
        load_classifier("resnet26")


def test_damaged_or_missing_weights_are_named(tiny, tmp_path):
    weights = shutil.copytree(tiny, tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(UnperturbError, match="damaged"):
        load_classifier(weights.parent)
    weights.unlink()
    with pytest.raises(UnperturbError, match=r"no model\.safetensors"):
        load_classifier(weights.parent)


def test_a_device_that_is_not_here_is_named(tiny):
    with pytest.raises(UnperturbError, match="cuda:99"):
        load_classifier(tiny, "cuda:99")
