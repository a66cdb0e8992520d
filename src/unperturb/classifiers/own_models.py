"""A user's own model: a `torch.export` file, a factory in a module, or a network to wrap."""

import importlib
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.classifiers.classifier import Classifier, Input
from unperturb.errors import UnperturbError

FACTORY = re.compile(r"([^\W\d][\w.]*):([^\W\d]\w*)")
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def normalized(
    network: nn.Module,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
    *,
    size: int | tuple[int, int] | None = None,
    crop: float = 1.0,
    class_names: Sequence[str] = (),
) -> Classifier:
    """A classifier from a network that expects `(pixels - mean) / std`, which is not changed.

    With a `size`, other images are resized so that a central `crop` of them has that size.
    """
    if len(mean) != len(std) or min(std) <= 0 or max(mean) > 1:
        raise UnperturbError(
            "Give a mean and a positive std for each channel, on the scale of pixels in [0, 1]."
        )
    height, width = (size, size) if isinstance(size, int) else size or (0, 0)
    wrapped = Classifier(network, Input(len(mean), height, width, crop), mean, std, class_names)
    wrapped.training = network.training
    device = next((weight.device for weight in network.parameters()), None)
    wrapped.mean, wrapped.std = wrapped.mean.to(device), wrapped.std.to(device)
    return wrapped


def _as_it_is(network: nn.Module, channels: int = 0, height: int = 0, width: int = 0) -> Classifier:
    return Classifier(network, Input(channels, height, width), [0.0], [1.0], [])


def from_factory(name: str) -> Classifier:
    """Call `package.module:factory`, which may be in the current folder."""
    module, _, factory = name.partition(":")
    sys.path.append(here := str(Path.cwd()))
    try:
        model = getattr(importlib.import_module(module), factory)
        model = model if isinstance(model, nn.Module) else model()
    except Exception as error:  # It is the user's code, and may raise anything.
        raise UnperturbError(f"Can't load {name}: {type(error).__name__}: {error}") from error
    finally:
        with suppress(ValueError):
            sys.path.remove(here)
    if not isinstance(model, nn.Module):
        raise UnperturbError(f"{name} must give a torch.nn.Module, not {type(model).__name__}.")
    return model if isinstance(model, Classifier) else _as_it_is(model)


class _Exported(nn.Module):
    """An exported graph for any number of images. It has one mode, and perhaps one batch size."""

    def __init__(self, graph: nn.Module, batch: int) -> None:
        super().__init__()
        self.graph, self.batch = graph, batch

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, images: Tensor) -> Tensor:
        images = images.contiguous()
        size = self.batch or len(images)
        padded = F.pad(images, (0, 0, 0, 0, 0, 0, 0, -len(images) % size))
        return torch.cat([self.graph(part) for part in padded.split(size)])[: len(images)]


def from_export(path: Path, device: torch.device) -> Classifier:
    """Such a file can run code as it loads, so it is only ever one that the user named."""
    from torch.export.passes import move_to_device_pass

    try:
        program = move_to_device_pass(torch.export.load(path), device)
        (name,) = program.graph_signature.user_inputs
        shape = next(node for node in program.graph.nodes if node.name == name).meta["val"].shape
        batch, *sizes = (side if isinstance(side, int) else 0 for side in shape)
        channels, height, width = sizes
    except Exception as error:  # Damage is reported with many types.
        raise UnperturbError(
            f"{path} is not a torch.export file that takes one batch of images "
            f"({type(error).__name__}). Save one with torch.export.save."
        ) from error
    if any(_is_training(node) for node in program.graph.nodes):
        raise UnperturbError(f"{path} was exported in training mode. Call .eval() before export.")
    sides = (height, width) if height and width else (0, 0)
    return _as_it_is(_Exported(program.module(), batch), channels, *sides)


def _is_training(node: torch.fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    given = dict(zip((a.name for a in schema.arguments), node.args)) if schema else {}
    return bool(given.get("training") or (given.get("train") and given.get("p")))
