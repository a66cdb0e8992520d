"""Loading a classifier of any kind by its name."""

import json
import os
from pathlib import Path

import torch
lazy import safetensors

from unperturb import defaults
from unperturb.classifiers.classifier import Classifier
from unperturb.classifiers.own_models import FACTORY, from_export, from_factory
from unperturb.errors import UnperturbError
from unperturb.hardware import pick_device
from unperturb.hub import CONFIG, WEIGHTS, fetch, is_path, shipped
lazy from unperturb.classifiers.timm_models import read_timm, repository
lazy from unperturb.classifiers.trained import TrainedClassifier
lazy from unperturb.classifiers.transformers_models import PREPROCESSOR, read_transformers


def load_classifier(
    name: str | os.PathLike[str] = defaults.MODEL, device: str | torch.device = "cpu"
) -> Classifier:
    """Load a classifier, frozen and in evaluation mode.

    `name` is a shipped one (`mnist`, `fashion-mnist`, `cifar10`), or the hub name or folder of a
    timm or transformers model or of one that `train` wrote; no remote code runs. It may also be a
    `torch.export` file or `package.module:factory`, which do run the code that you name.
    """
    target = pick_device(str(device))
    # Networks start from random weights, which mustn't move the caller's generator.
    with torch.random.fork_rng(devices=[]):
        if Path(text := os.fspath(name)).is_file() and text not in shipped("classifier"):
            classifier = from_export(Path(name), target)
        elif FACTORY.fullmatch(text) and not is_path(text):
            classifier = from_factory(text)
        else:
            classifier = _read(_folder(name), text.removeprefix("hf-hub:"))
            classifier.tuned = True
            classifier.to(memory_format=torch.channels_last)
    classifier.name = text
    return classifier.to(target).eval().requires_grad_(False)


def _folder(name: str | os.PathLike[str]) -> Path:
    if not isinstance(name, str):
        return fetch(str(Path(name).absolute()))
    if known := shipped("classifier").get(name):
        return known
    name = name.removeprefix("hf-hub:")
    return fetch(name if "/" in name or is_path(name) else repository(name))


def _read(folder: Path, name: str) -> Classifier:
    try:
        config = json.loads((folder / CONFIG).read_text(encoding="utf-8-sig"))
        if config.get("library_name") == "unperturb":
            return TrainedClassifier.from_pretrained(folder)
        if "architecture" in config:
            return read_timm(folder)
        if "model_type" in config:
            return read_transformers(fetch(name, (PREPROCESSOR, CONFIG, WEIGHTS)))
        raise ValueError(f"{CONFIG} names no architecture")
    except UnperturbError:
        raise
    except (
        ValueError,
        KeyError,
        OSError,
        AttributeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        raise UnperturbError(
            f"Can't load {name} as a classifier; its files are damaged or of another kind "
            f"({type(error).__name__}: {str(error)[:200]})."
        ) from error
