"""timm's classifiers."""

from pathlib import Path
from typing import Any

import timm

from unperturb.classifiers.classifier import Classifier, Input


def repository(name: str) -> str:
    """Where on the hub timm keeps the model of this name."""
    known = timm.is_model(name) and timm.get_pretrained_cfg(name, True)
    return f"timm/{name}.{known.tag}" if known and "." not in name else f"timm/{name}"


def read_timm(folder: Path) -> Classifier:
    network: Any = timm.create_model(f"local-dir:{folder}", pretrained=True)
    if not network.num_classes:
        raise ValueError("it has no classification head")
    config = timm.data.resolve_model_data_config(network)
    channels, height, width = config["input_size"]
    expects = Input(
        channels,
        height,
        width,
        crop=config["crop_pct"],
        squash=config["crop_mode"] == "squash",
        interpolation="bilinear" if config["interpolation"] == "bilinear" else "bicubic",
    )
    return Classifier(network, expects, config["mean"], config["std"], *_classes(network))


def _classes(network: Any) -> tuple[list[str], list[str]]:
    """The classes' names, and their ids if they have any."""
    if ids := network.pretrained_cfg.get("label_names"):
        descriptions = network.pretrained_cfg.get("label_descriptions") or {}
        return [str(descriptions.get(id, id)) for id in ids], [str(id) for id in ids]
    if subset := timm.data.infer_imagenet_subset(network):
        imagenet = timm.data.ImageNetInfo(subset)
        return list(imagenet.label_descriptions()), imagenet.label_names()
    return [], []
