"""Image classifiers of Hugging Face's `transformers`."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from unperturb.classifiers.classifier import Classifier, Input
from unperturb.errors import extra

PREPROCESSOR = "preprocessor_config.json"
PILLOW_BILINEAR = 2
# From this size on, ConvNeXt's processor squashes the image and doesn't crop it.
SQUASHED_FROM = 384


class _Logits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(pixel_values=images).logits
        return logits


def read_transformers(folder: Path) -> Classifier:
    transformers = extra("transformers", "transformers")
    transformers.utils.logging.disable_progress_bar()
    network, report = transformers.AutoModelForImageClassification.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        dtype="float32",
        output_loading_info=True,
    )
    if report["missing_keys"]:
        raise ValueError("it has no trained classification head")
    # The processor fills in the defaults that its file leaves out.
    processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    settings = json.loads(processor.to_json_string())
    channels = getattr(network.config, "num_channels", 3)
    mean, std = [0.0] * channels, [1.0] * channels
    if settings.get("do_normalize"):
        mean, std = settings["image_mean"], settings["image_std"]
    if unusual := [
        k for k in ("rescale_offset", "include_top", "do_flip_channel_order") if settings.get(k)
    ]:
        raise ValueError(f"its processor has {unusual[0]}; wrap it as package.module:factory")
    white = 255 * (settings["rescale_factor"] if settings.get("do_rescale") else 1)
    names = [network.config.id2label[i] for i in range(network.config.num_labels)]
    mean, std = ([round(value / white, 9) for value in values] for values in (mean, std))
    return Classifier(_Logits(network), _input(settings, channels), mean, std, names)


def _input(settings: dict[str, Any], channels: int) -> Input:
    size = settings["size"]
    mode = "bilinear" if settings.get("resample") == PILLOW_BILINEAR else "bicubic"
    edge = size.get("shortest_edge")
    height, width = (edge, edge) if edge else (size["height"], size["width"])
    if share := settings.get("crop_pct"):
        squash = height >= SQUASHED_FROM
        return Input(channels, height, width, 1.0 if squash else share, squash, mode)
    if settings.get("do_center_crop"):
        crop = settings["crop_size"]
        return Input(
            channels, crop["height"], crop["width"], crop["height"] / height, not edge, mode
        )
    return Input(channels, height, width, 1.0, not edge, mode)
