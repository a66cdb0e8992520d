"""Labelled images, from any of the forms that DATA takes."""

import gzip
import hashlib
import itertools
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
lazy import torchvision

from unperturb.classifiers import Classifier, as_shown
from unperturb.errors import UnperturbError, unknown
from unperturb.images import read_picture
from unperturb.labels import Classes, NewClasses, read_labels
from unperturb.paths import Failure, images_under, is_clutter, natural
from unperturb.pixels import checked, checked_labels
from unperturb.specs import within
from unperturb.streams import ahead

BY_NAME = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}
SPLITS = ("test", "train")
UNLABELLED = -1


@dataclass(frozen=True)
class Example:
    name: str
    label: int
    read: Callable[[], Tensor]
    """Gives the C×H×W pixels. Files are read only then."""
    path: Path | None = None


@dataclass(frozen=True)
class Dataset:
    source: str
    examples: Sequence[Example]
    class_names: Sequence[str] = ()
    """Where the data set itself names its class indices."""

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, part: slice) -> Self:
        return replace(self, examples=self.examples[part])

    def take(self, indices: Tensor) -> Self:
        return replace(self, examples=[self.examples[i] for i in indices.tolist()])

    @property
    def labelled(self) -> bool:
        return self.examples[0].label != UNLABELLED

    @classmethod
    def of(cls, images: Tensor, labels: Tensor | None = None, source: str = "tensors") -> Self:
        """From N×C×H×W pixels, as floats in [0, 1] or as bytes, and N class indices."""
        if labels is None:
            labels = torch.full((len(images),), UNLABELLED)
        else:
            labels = checked_labels(labels, images)
        scale = 255 if images.dtype == torch.uint8 else 1
        pixels = checked(images).detach() if scale == 1 else images

        def example(i: int, label: int) -> Example:
            return Example(f"{i:05d}", label, lambda: pixels[i].float() / scale)

        return cls(source, list(itertools.starmap(example, enumerate(labels.long().tolist()))))

    def _each[R](self, work: Callable[[Example], R]) -> Iterator[R]:
        on_disk = self.examples and self.examples[0].path
        return ahead(work, self.examples) if on_disk else map(work, self.examples)

    def shapes(self) -> set[torch.Size]:
        """The shapes that the readable images come in."""

        def shape(example: Example) -> torch.Size | None:
            with suppress(UnperturbError):
                return example.read().shape
            return None

        return {s for s in self._each(shape) if s} or {self.examples[0].read().shape}

    def tensors(self, model: nn.Module) -> tuple[Tensor, Tensor]:
        """All the images, at the model's input size, and their labels. Slice first."""
        images = list(self._each(lambda example: as_shown(model, example.read())))
        return torch.stack(images), torch.tensor([example.label for example in self.examples])

    def survey(self, model: nn.Module) -> tuple[Self, list[Failure], str]:
        """Read everything once: the readable examples, the others, and a hash of the former."""

        def look(example: Example) -> tuple[torch.Size, bytes] | Failure:
            try:
                pixels = as_shown(model, example.read())
            except UnperturbError as error:
                return Failure(str(example.path or example.name), str(error))
            return pixels.shape, hashlib.sha256(pixels.cpu().contiguous().numpy()).digest()

        good, failures, digest, shapes = [], [], hashlib.sha256(), {}
        for example, seen in zip(self.examples, self._each(look), strict=True):
            if isinstance(seen, Failure):
                failures.append(seen)
                continue
            good.append(example)
            shapes[seen[0]] = example.name
            digest.update(repr((example.name, example.label, seen[1])).encode())
        if not good:
            raise UnperturbError(
                f"No image of {self.source} can be used. {failures[0].file}: {failures[0].reason}"
            )
        if len(shapes) > 1:
            sizes = ", ".join(f"{name} is {tuple(s)}" for s, name in list(shapes.items())[:2])
            raise UnperturbError(
                f"The images differ in shape ({sizes}), and the model doesn't say what it takes. "
                "Resize them, or wrap the model in unperturb.normalized, with its size."
            )
        return replace(self, examples=good), failures, digest.hexdigest()[:16]


def load_dataset(
    source: str | os.PathLike[str],
    model: nn.Module | None = None,
    *,
    split: str = "test",
    skip: int = 0,
    limit: int | None = None,
    need_labels: bool = True,
) -> Dataset:
    """Open DATA, matching class names to `model`'s. `split` applies to IDX files and named sets."""
    within("skip", skip, 0)
    within("limit", 1 if limit is None else limit, 1)
    data = _open(source, classes_of(model), split)
    if len(data) <= skip:
        raise UnperturbError(
            f"{source} has no labelled images{f' after the first {skip}' * bool(skip)}."
        )
    return as_dataset(data[skip:][:limit], model, need_labels=need_labels)


type Data = Dataset | str | os.PathLike[str] | Tensor | tuple[Tensor, Tensor]
"""A data set, what `load_dataset` takes, or images with or without their labels."""


def as_dataset(
    data: Data,
    classes: nn.Module | Sequence[str] | None,
    *,
    split: str = "test",
    need_labels: bool = True,
) -> Dataset:
    if isinstance(data, Tensor | tuple):
        data = Dataset.of(*data) if isinstance(data, tuple) else Dataset.of(data)
    dataset = data if isinstance(data, Dataset) else _open(data, classes_of(classes), split)
    if not dataset:
        raise UnperturbError(f"There are no images in {dataset.source}.")
    if need_labels and not dataset.labelled:
        raise UnperturbError(
            f"{dataset.source} has no labels. A folder needs a labels.csv (file,label), a "
            "subfolder for each class, or IDX files; an .npz needs the array 'labels'."
        )
    return dataset


def classes_of(model: nn.Module | Sequence[str] | None) -> Classes:
    if isinstance(model, Classifier):
        return Classes(model.class_names, model.class_ids)
    return Classes(model if isinstance(model, Sequence) else ())


def class_names_in(data: Data, split: str = "train") -> list[str]:
    """The classes that DATA names, for a classifier that doesn't exist yet."""
    if isinstance(data, Dataset | Tensor | tuple):
        return list(getattr(data, "class_names", ()))
    classes = NewClasses()
    return list(_open(data, classes, split).class_names) or classes.found()


def _open(source: str | os.PathLike[str], classes: Classes, split: str) -> Dataset:
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    path = Path(source)
    if path.is_dir():
        return _from_folder(path, classes, split)
    if path.is_file() and path.suffix.lower() == ".npz":
        return _from_npz(path)
    if path.is_file() and path.suffix.lower() == ".csv":
        return _from_table(path, classes)
    if str(source) in BY_NAME:
        return _from_torchvision(str(source), split)
    raise UnperturbError(
        f"{source} {'is not a data set' if path.exists() else 'does not exist'}. Give a folder "
        "(with labels.csv, a subfolder for each class, or IDX files), an .npz file, or one of "
        f"{', '.join(BY_NAME)}."
    )


def _file_example(path: Path, name: str, label: int) -> Example:
    return Example(name, label, lambda: read_picture(path).on_white(), path)


def unlabelled(folder: Path) -> Dataset:
    """Every image in a tree, whatever its subfolders are called."""
    files = {file: file.relative_to(folder).as_posix() for file in images_under(folder)}
    return Dataset(str(folder), [_file_example(*item, UNLABELLED) for item in files.items()])


def _from_table(table: Path, classes: Classes) -> Dataset:
    rows = read_labels(table, classes).items()
    return Dataset(str(table.parent), [_file_example(table.parent / f, f, i) for f, i in rows])


def _from_folder(folder: Path, classes: Classes, split: str) -> Dataset:
    entries = sorted((p for p in folder.iterdir() if not is_clutter(p.name)), key=natural)
    if tables := [p for p in entries if p.name.lower() == "labels.csv"]:
        return _from_table(tables[0], classes)
    if idx := [p for p in entries if "ubyte" in p.name and p.is_file()]:
        return _from_idx(folder, idx, split)
    by_class = []
    for subfolder in filter(Path.is_dir, entries):
        if not (files := images_under(subfolder)):
            continue
        try:
            label = classes.index(subfolder.name)
        except UnperturbError as error:
            raise UnperturbError(
                f"Class folder {subfolder}: {error}. Name each folder by its class's name, "
                "WordNet id or index."
            ) from None
        by_class.append([_file_example(f, f.relative_to(folder).as_posix(), label) for f in files])
    if not by_class:
        return unlabelled(folder)
    # The classes take turns, so that the first N images are a fair sample.
    turns = itertools.chain.from_iterable(itertools.zip_longest(*by_class))
    return Dataset(str(folder), [example for example in turns if example])


def _from_arrays(images: NDArray[Any], labels: NDArray[Any] | None, source: str) -> Dataset:
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4 or not {images.shape[1], images.shape[3]} & {1, 3}:
        raise UnperturbError(f"{source}: images must be N×H×W×C or N×H×W, not {images.shape}.")
    if images.dtype != np.uint8 and images.dtype.kind != "f":
        raise UnperturbError(f"{source}: images must be uint8 or floats, not {images.dtype}.")
    pixels = torch.from_numpy(images)
    pixels = pixels.permute(0, 3, 1, 2) if images.shape[3] in (1, 3) else pixels
    if labels is None:
        return Dataset.of(pixels, None, source)
    if labels.dtype.kind not in "iuf" or (labels != labels.round()).any():
        raise UnperturbError(f"{source}: labels must be class indices.")
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    return Dataset.of(pixels, torch.from_numpy(labels.astype(np.int64)), source)


def _from_npz(path: Path) -> Dataset:
    try:
        with path.open("rb") as file, np.load(file) as archive:
            images, labels = archive["images"], archive.get("labels")
    except (KeyError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise UnperturbError(
            f"{path} must be a whole .npz with the numeric arrays 'images' and 'labels' ({error})."
        ) from error
    return _from_arrays(images, labels, str(path))


def _from_idx(folder: Path, files: list[Path], split: str) -> Dataset:
    arrays = []
    for kind in "images", "labels":
        matching = [
            f for f in files if kind in f.name and ("train" in f.name) == (split == "train")
        ]
        if not matching:
            raise UnperturbError(f"{folder} has no IDX file of {kind} for the {split} split.")
        arrays.append(_read_idx(matching[0]))
    return _from_arrays(arrays[0], arrays[1], str(folder))


def _read_idx(path: Path) -> NDArray[np.uint8]:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if content[:3] != b"\0\0\x08":
            raise ValueError("it doesn't start as an IDX file of bytes does")
        shape = np.frombuffer(content, ">u4", content[3], offset=4)
        return (
            np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape.tolist()).copy()
        )
    except (ValueError, EOFError, IndexError, gzip.BadGzipFile) as error:
        raise UnperturbError(f"{path} is damaged or cut off ({error}).") from error


def _from_torchvision(name: str, split: str) -> Dataset:
    root = Path(torch.hub.get_dir()) / "datasets"
    try:
        data = getattr(torchvision.datasets, BY_NAME[name])(root, split == "train", download=True)
    except (OSError, RuntimeError) as error:
        raise UnperturbError(
            f"Can't download {name} into {root}. Check your connection, or give a folder of its "
            "IDX files or an .npz in place of the name."
        ) from error
    names = [text.split(" - ")[0] for text in data.classes]  # MNIST has "0 - zero".
    dataset = _from_arrays(np.asarray(data.data), np.asarray(data.targets), name)
    return replace(dataset, class_names=names)
