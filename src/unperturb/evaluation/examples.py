"""Writing adversarial examples as a data set: on the 8-bit grid, re-checked, and lossless."""

import os
import statistics
from dataclasses import dataclass
from pathlib import Path, PurePath

import torch
from torch import Tensor, nn

from unperturb import defaults, specs
from unperturb.attacks.contract import check_examples
from unperturb.attacks.goals import Goal
from unperturb.attacks.grid import file_eps, snap_smallest, snap_within
from unperturb.attacks.norms import check_norm, each, length
from unperturb.datasets import Data, as_dataset
from unperturb.errors import UnperturbError
from unperturb.evaluation.attacker import Attack, Attacker
from unperturb.images import Picture, refuse_foreign, write_png
from unperturb.labels import write_labels
from unperturb.modules import device_of, evaluating, predict
from unperturb.paths import Failure, png_names, refuse_to_overwrite
from unperturb.pixels import on_grid
from unperturb.seeds import fresh_seed, seeded
from unperturb.streams import Progress, quiet


@dataclass(frozen=True)
class Written:
    """What is in the files."""

    images: int
    right_before: int
    right_after: int
    succeeded: int
    """Misclassified or, for a targeted attack, classified as the target."""
    norm: str
    largest_distance: float
    """The ε that was realised."""
    median_distance: float | None
    """Over the images that the model had right, with a failure as infinitely far."""
    failures: list[Failure]


def write_examples(
    model: nn.Module,
    data: Data,
    attack: Attack,
    output: str | os.PathLike[str],
    *,
    eps: float | str | None = None,
    norm: str = "linf",
    target: int | None = None,
    seed: int | None = None,
    batch_size: int = defaults.BATCH_SIZE,
    progress: Progress = quiet,
) -> Written:
    """Attack `data` at the model's input size, and write PNGs and `labels.csv` into `output`."""
    attacker, folder = Attacker.of(attack), Path(output)
    check_norm(norm)
    specs.within("batch_size", batch_size, 1)
    bound, norm = _bound(attacker, eps, norm), attacker.norm(norm)
    if target is not None and not attacker.takes("targeted"):
        raise UnperturbError(f"{attacker.name} can't aim at a target.")
    dataset, failures, _ = as_dataset(data, model).survey(model)
    names = png_names(_inside(example.name) for example in dataset.examples)
    refuse_to_overwrite((e.path for e in dataset.examples if e.path), (folder / n for n in names))
    for name in names:
        refuse_foreign(folder / name)
    if (folder / "labels.csv").exists():
        raise UnperturbError(f"{folder} holds a data set already. Choose another folder.")
    seed = fresh_seed() if seed is None else seed
    counts, largest, distances = torch.zeros(3, dtype=torch.long), 0.0, []
    for start in range(0, len(dataset), batch_size):
        images, labels = (
            t.to(device_of(model)) for t in dataset[start : start + batch_size].tensors(model)
        )
        images = on_grid(images)
        goal = Goal(labels) if target is None else Goal(torch.full_like(labels, target), True)
        with seeded(seed, start), evaluating(model):
            attacked = _on_grid(attacker, model, images, goal, bound, norm)
            distance = check_examples(attacked, images, bound, norm)
            before, logits = predict(model, images).argmax(1) == labels, predict(model, attacked)
        success = goal.met(logits)
        counts += torch.stack([before, logits.argmax(1) == labels, success]).sum(1).cpu()
        largest = max(largest, float(distance.max()))
        distances += distance.where(success, torch.inf)[before].tolist()
        for name, image in zip(names[start:], attacked, strict=False):
            write_png(folder / name, Picture.of(image))
        progress(start + len(images), len(dataset))
    # Last, so that an unfinished folder is never taken for a data set.
    rows = ((name.as_posix(), e.label) for name, e in zip(names, dataset.examples, strict=True))
    write_labels(folder / "labels.csv", rows)
    median = statistics.median(distances) if distances else None
    right_before, right_after, succeeded = counts.tolist()
    return Written(
        len(dataset), right_before, right_after, succeeded, norm, largest, median, failures
    )


def _bound(attacker: Attacker, eps: float | str | None, norm: str) -> float | None:
    if eps is None:
        if attacker.bounded:
            raise UnperturbError(f"{attacker.name} needs a strength, such as an eps of 4/255.")
        return None
    if attacker.norm(norm) != norm:
        raise UnperturbError(f"{attacker.name} works in L2: choose that norm, or give no eps.")
    return file_eps(eps, norm)


def _inside(name: str) -> PurePath:
    """A name that can't lead out of the output folder."""
    path = PurePath(name)
    return PurePath(path.name) if path.is_absolute() or ".." in path.parts else path


def _on_grid(
    attacker: Attacker, model: nn.Module, images: Tensor, goal: Goal, eps: float | None, norm: str
) -> Tensor:
    attacked = attacker(
        model, images, goal.labels, eps=eps, norm=norm, targeted=goal.targeted, early_stop=False
    ).detach()
    if eps is not None and attacker.bounded:
        return snap_within(attacked, images, eps, norm)
    attacked = snap_smallest(model, attacked, images, goal)
    if eps is None:
        return attacked
    fits = each(length(attacked - images, norm) <= eps)
    return attacked.where(fits, snap_within(attacked, images, eps, norm))
