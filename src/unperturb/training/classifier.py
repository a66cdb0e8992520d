"""Training a classifier: plainly, with label smoothing, or on adversarial examples."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.attacks.norms import check_eps
from unperturb.classifiers import Classifier, Input, load_classifier
from unperturb.classifiers.architectures import ARCHITECTURES, SmallNet
from unperturb.classifiers.trained import TrainedClassifier
from unperturb.datasets import Data, Dataset, as_dataset, class_names_in
from unperturb.errors import UnperturbError, unknown
from unperturb.hardware import pick_device
from unperturb.paths import Failure, warn_of
from unperturb.seeds import seeded
from unperturb.specs import number, within
from unperturb.streams import Progress, quiet
from unperturb.training.examples import Quick, accuracy, climbed, random_start
from unperturb.training.feed import Feed
from unperturb.training.loop import Figures, Task
from unperturb.training.optimizers import optimizers_for
from unperturb.training.run import Run, halve

# Each attack's steps, and how many times ε they add up to (Wong et al., 2020; Madry et al., 2018).
ADVERSARIES = {"fgsm": (1, 1.25), "pgd": (7, 2.0)}
SMALLEST_SIDE, LARGEST_SIDE, PHOTO_SIDE = 16, 256, 224
SAMPLE = 256


@torch.inference_mode(False)
def train_classifier(
    data: Data,
    output: str | os.PathLike[str],
    *,
    architecture: str = "small",
    start: str | os.PathLike[str] | None = None,
    classes: Sequence[str] = (),
    size: int | None = None,
    flip: bool = False,
    label_smoothing: float = 0.0,
    adversarial: str | None = None,
    eps: float | str | None = None,
    budget: float | None = None,
    steps: int | None = None,
    holdout: int | None = None,
    batch_size: int | None = None,
    device: str | torch.device = "auto",
    seed: int | None = None,
    progress: Progress = quiet,
    skipped: Callable[[Failure], None] = warn_of,
) -> TrainedClassifier:
    """Train for `budget` seconds or `steps` steps, and write a folder for `load_classifier`."""
    if architecture not in ARCHITECTURES:
        raise unknown("architecture", architecture, ARCHITECTURES)
    if adversarial is not None and adversarial not in ADVERSARIES:
        raise unknown("adversary", adversarial, ADVERSARIES)
    if (adversarial is None) != (eps is None):
        raise UnperturbError("Adversarial training needs both --adversarial and --eps.")
    check_eps(strength := number(eps or 0), "linf")
    within("label_smoothing", label_smoothing, 0, 0.99)
    run, where = Run(output, budget, steps, seed), pick_device(str(device))
    names = list(classes) or class_names_in(data)
    dataset = as_dataset(data, names, split="train")
    top = max(example.label for example in dataset.examples)
    names = names or [str(label) for label in range(top + 1)]
    if top >= len(names):
        raise UnperturbError(
            f"{dataset.source} has label {top}, but {len(names)} classes are named."
        )
    if len({example.label for example in dataset.examples}) < 2:
        raise UnperturbError(f"{dataset.source} has only one class; a classifier needs two.")
    reader = Classifier(nn.Identity(), _input_for(dataset, size), [0.0], [1.0], names).to(where)
    feed = Feed(dataset, reader, run.seed, holdout, flip, skipped)
    sample = feed.read(feed.training[:SAMPLE])[0]
    std, mean = torch.std_mean(sample, (0, 2, 3))
    with seeded(run.seed, "weights"):
        model = TrainedClassifier(
            architecture, reader.input_size, mean.tolist(), std.clamp(min=0.01).tolist(), names
        ).to(where)
    if isinstance(model.network, SmallNet):
        model.network.whiten((sample - model.mean) / model.std)
    if start is not None:
        _take_weights(model, load_classifier(start))
    quick, images_a_step = Quick(model), feed.batch_size(batch_size, 128)

    def loss(batch: int, done: float) -> Tensor:
        images, labels = feed.batch(batch, images_a_step)
        if adversarial:
            # At full strength from the first step, a network can settle on a constant answer.
            radius, (count, reach) = strength * min(1, 4 * done), ADVERSARIES[adversarial]
            first = random_start(images, radius)
            images = climbed(quick, images, labels, radius, count, reach=reach, start=first)
        return F.cross_entropy(quick(images), labels, label_smoothing=label_smoothing)

    def validate() -> Figures:
        if not feed.held_out:
            return {}
        images, labels = feed.read(feed.held_out)
        sets = {"clean": images}
        if adversarial:
            sets["bim"] = climbed(quick, images, labels, strength, 10)
        return {name: accuracy(quick, x, labels) for name, x in sets.items()}

    plan = feed.plan | {
        "architecture": architecture,
        "start": start and Path(start).name,
        "label_smoothing": label_smoothing,
        "adversarial": adversarial,
        "eps": strength or None,
        "batch_size": images_a_step,
    }
    loop = run.begin(plan, progress)
    # Fast adversarial training can collapse late, so there the best weights are kept.
    score = (lambda f: sum(f.values())) if adversarial else None
    loop.fit(Task(model, _optimizers(model, architecture), loss, validate, score))
    halve(model)
    run.finish(model, loop, validate())
    return model


def _optimizers(model: nn.Module, architecture: str) -> list[torch.optim.Optimizer]:
    if architecture == "small":
        return optimizers_for(model, 8e-3, 0.025, 0.1)
    return optimizers_for(model, 1e-3 if architecture.startswith("resnet") else 3e-3)


def _input_for(data: Dataset, side: int | None) -> Input:
    """Small images of one size keep it. Others are brought to a square."""
    shapes = data.shapes()
    channels, (_, height, width) = max(shape[0] for shape in shapes), next(iter(shapes))
    if side is not None:
        height = width = side
    elif len({shape[1:] for shape in shapes}) > 1 or max(height, width) > LARGEST_SIDE:
        height = width = min(PHOTO_SIDE, max(min(shape[1:]) for shape in shapes))
    if min(height, width) < SMALLEST_SIDE:
        raise UnperturbError(
            f"These networks need images of at least {SMALLEST_SIDE} pixels a side, not "
            f"{height}×{width}. Add --size {SMALLEST_SIDE}."
        )
    return Input(channels, height, width)


def _take_weights(model: Classifier, source: Classifier) -> None:
    """Copy every tensor that fits. A new residual block starts as the identity, a new head anew."""
    own, theirs = model.network.state_dict(), source.network.state_dict()
    first = next(iter(own))
    if first in theirs and own[first].shape[1] == 1:
        theirs[first] = theirs[first].sum(1, keepdim=True)
    fitting = {k: v for k, v in theirs.items() if k in own and own[k].shape == v.shape}
    if 2 * len(fitting) < len(theirs):
        raise UnperturbError(f"{source.name} is not a {model.name}, so it can't be started from.")
    model.network.load_state_dict(fitting, strict=False)
