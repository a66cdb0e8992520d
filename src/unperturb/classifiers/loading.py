"""timm classifiers, by name or from a folder."""

import json
import os
from pathlib import Path
from typing import Any

import torch
lazy import huggingface_hub
lazy import safetensors
lazy import timm

from unperturb import defaults
from unperturb.classifiers.classifier import Classifier, Input
from unperturb.errors import UnperturbError
from unperturb.hardware import pick_device

FILES = ("config.json", "model.safetensors")


def load_classifier(
    name: str | os.PathLike[str] = defaults.MODEL, device: str | torch.device = "cpu"
) -> Classifier:
    """Load a timm model, frozen and in evaluation mode.

    `name` is its name on the Hugging Face hub, or a folder with its `config.json` and
    `model.safetensors`. Nothing else is downloaded, and no remote code runs.
    """
    name = os.fspath(name)
    target = pick_device(str(device))
    folder = Path(name) if _is_path(name) else _download(name)
    if missing := [file for file in FILES if not (folder / file).is_file()]:
        raise UnperturbError(f"{name} is not a model folder: it has no {' or '.join(missing)}.")
    try:
        classifier = _read(folder, name)
    except (ValueError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
        raise UnperturbError(
            f"Can't load {name} as a timm classifier; its files are damaged or of another kind "
            f"({type(error).__name__}: {str(error)[:200]})."
        ) from error
    classifier.to(target, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return classifier.eval().requires_grad_(False)


def _is_path(name: str) -> bool:
    return Path(name).exists() or Path(name).is_absolute() or name.startswith(".")


def _download(name: str) -> Path:
    repository = name.removeprefix("hf-hub:")
    if "/" not in repository:
        known = timm.is_model(repository) and timm.get_pretrained_cfg(repository, True)
        tag = f".{known.tag}" if known and "." not in repository else ""
        repository = f"timm/{repository}{tag}"
    try:
        # The cache is asked first, so a model that is here loads without the network.
        paths = [
            cached
            if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, file), str)
            else huggingface_hub.hf_hub_download(repository, file)
            for file in FILES
        ]
    except Exception as error:  # The hub's client raises its HTTP library's errors as well.
        raise UnperturbError(
            f"Can't download the model '{repository}' ({type(error).__name__}). Check the name at "
            f"https://huggingface.co/{repository} and your connection; a private model needs "
            f"`hf auth login`. Or run `hf download {repository} {' '.join(FILES)} --local-dir DIR` "
            "on another machine, and give that folder as the model."
        ) from error
    return Path(paths[-1]).parent


def _read(folder: Path, name: str) -> Classifier:
    if "architecture" not in json.loads((folder / "config.json").read_bytes()):
        raise ValueError("config.json names no timm architecture")
    # timm initialises the network at random first, which mustn't move the caller's generator.
    with torch.random.fork_rng(devices=[]):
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
    return Classifier(network, expects, config["mean"], config["std"], *_classes(network), name)


def _classes(network: Any) -> tuple[list[str], list[str]]:
    """The classes' names, and their ids if they have any."""
    if ids := network.pretrained_cfg.get("label_names"):
        descriptions = network.pretrained_cfg.get("label_descriptions") or {}
        return [str(descriptions.get(id, id)) for id in ids], [str(id) for id in ids]
    if subset := timm.data.infer_imagenet_subset(network):
        imagenet = timm.data.ImageNetInfo(subset)
        return list(imagenet.label_descriptions()), imagenet.label_names()
    return [], []
