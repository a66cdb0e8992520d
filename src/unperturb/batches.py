"""Streams of files through a purifier or a classifier, in bounded memory."""

import itertools
from collections import deque
from collections.abc import Callable, Container, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from unperturb import cluster
from unperturb.classifiers import as_shown, class_name
from unperturb.defenses import Defended, Purifier
from unperturb.defenses.detector import disagreement
from unperturb.defenses.smoothing import Smoothing
from unperturb.errors import UnperturbError
from unperturb.images import Picture, read_picture, refuse_foreign, write_png
from unperturb.modules import device_of
from unperturb.paths import Failure
from unperturb.seeds import seeded
from unperturb.streams import THREADS, ahead

# A batch is cut short at this many samples, so that large photos go through one at a time.
BATCH_SAMPLES = 12_000_000

type Item[T] = tuple[Path, T | Failure]


def _own(paths: Iterable[Path], size: int) -> Generator[tuple[int, Path]]:
    """This process's files, each with its position among all of them. Batches take turns."""
    for position, path in enumerate(paths):
        if position // size % cluster.size() == cluster.rank():
            yield position, path


def _batches[T](
    jobs: Iterable[tuple[int, Path]],
    read: Callable[[Path], T],
    size: int,
    samples: Callable[[T], int],
) -> Generator[tuple[int, list[Item[T]]]]:
    """Files read ahead, in batches that end at fixed positions, each with its last position."""

    def attempt(job: tuple[int, Path]) -> tuple[int, Item[T]]:
        position, path = job
        try:
            return position, (path, read(path))
        except UnperturbError as error:
            return position, (path, Failure(str(path), str(error)))

    batch: list[Item[T]] = []
    held = position = 0
    for position, (path, item) in ahead(attempt, jobs):
        batch.append((path, item))
        held += 0 if isinstance(item, Failure) else samples(item)
        if (position + 1) % size == 0 or held >= BATCH_SAMPLES:
            yield position, batch
            batch, held = [], 0
    if batch:
        yield position, batch


@torch.no_grad()
def by_shape(
    function: Callable[[Tensor], Tensor], images: Sequence[Tensor], device: torch.device
) -> list[Tensor]:
    """`function` of each image, with those of one shape going through it together."""
    results: dict[int, Tensor] = {}
    for shape in dict.fromkeys(image.shape for image in images):
        same = [i for i, image in enumerate(images) if image.shape == shape]
        group = torch.stack([images[i] for i in same]) if same[1:] else images[same[0]][None]
        results.update(zip(same, function(group.to(device)), strict=True))
    return [results[i] for i in range(len(images))]


def purify_pictures(
    purifier: Purifier, pictures: Sequence[Picture], device: torch.device, *seed: int
) -> list[Picture]:
    with seeded(*seed):
        colours = by_shape(purifier, [picture.colour for picture in pictures], device)
    alphas: list[Tensor | None] = [picture.alpha for picture in pictures]
    if any(alpha is not None for alpha in alphas):
        # The same draws, in the same groups, so that a random shift moves alpha with its colour.
        planes = [
            torch.ones_like(colour) if alpha is None else alpha.expand(colour.shape)
            for alpha, colour in zip(alphas, colours, strict=True)
        ]
        with seeded(*seed):
            cleaned = by_shape(purifier, planes, device)
        alphas = [
            None if a is None else c.mean(0, True) for a, c in zip(alphas, cleaned, strict=True)
        ]
    return [Picture.of(c, a, p.profile) for c, a, p in zip(colours, alphas, pictures, strict=True)]


def _attempt(
    purifier: Purifier, pictures: Mapping[Path, Picture], device: torch.device, *seed: int
) -> Sequence[Picture | Failure]:
    """If the purifier refuses a batch, as weights for grey refuse colour, each goes in alone."""
    try:
        return purify_pictures(purifier, list(pictures.values()), device, *seed)
    except UnperturbError as error:
        if len(pictures) == 1:
            return [Failure(str(path), str(error)) for path in pictures]
    return [_attempt(purifier, dict([one]), device, *seed)[0] for one in pictures.items()]


def purify_files(
    purifier: Purifier,
    outputs: Mapping[Path, Path],
    device: torch.device,
    seed: int,
    size: int,
    first: int = 0,
    finished: Container[Path] = (),
) -> Generator[Path | Failure]:
    """Clean each input into its output, and yield the input once that is written.

    `first` is the number of inputs before these in a longer run, for seeding. A batch whose
    inputs are all `finished` is not done again.
    """

    def read(path: Path) -> Picture:
        refuse_foreign(outputs[path])
        return read_picture(path)

    def write(path: Path, picture: Picture | Failure) -> Path | Failure:
        if isinstance(picture, Failure):
            return picture
        try:
            write_png(outputs[path], picture)
        except OSError as error:
            return Failure(str(path), f"can't write {outputs[path]}: {error.strerror or error}")
        return path

    jobs: list[tuple[int, Path]] = []
    for chunk in itertools.batched(_own(outputs, size), size, strict=False):
        if all(path in finished for _, path in chunk):
            yield from (path for _, path in chunk)
        else:
            jobs += chunk
    writes: deque[Future[Path | Failure]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for position, batch in _batches(jobs, read, size, lambda p: p.samples.numel()):
            yield from (item for _, item in batch if isinstance(item, Failure))
            good = {path: item for path, item in batch if isinstance(item, Picture)}
            cleaned = _attempt(purifier, good, device, seed, first + position)
            # The last batch was written while this one was cleaned.
            while writes:
                yield writes.popleft().result()
            writes += (pool.submit(write, *job) for job in zip(good, cleaned, strict=True))
        yield from (future.result() for future in writes)


@dataclass(frozen=True)
class Prediction:
    file: str
    label: int
    name: str
    confidence: float
    score: float | None
    """The detector's, if it was asked for."""


def labelled(model: nn.Module, logits: Tensor) -> tuple[int, str, float]:
    """One image's label, its name and its probability."""
    label = int(logits.argmax())
    return label, class_name(model, label), float(logits.softmax(0)[label])


def classify_files(
    defended: Defended, paths: Iterable[Path], seed: int, size: int, score: bool = False
) -> Generator[Prediction | Failure]:
    model, device = defended.model, device_of(defended.model)

    def read(path: Path) -> Tensor:
        """The image for the defense and, for a score, the one for the bare model."""
        image = read_picture(path).on_white()
        return torch.stack([defended.shown(image), *([as_shown(model, image)] if score else [])])

    for position, batch in _batches(_own(paths, size), read, size, lambda pair: pair[0].numel()):
        pairs = [item for _, item in batch if isinstance(item, Tensor)]
        with seeded(seed, position):
            logits = iter(by_shape(defended, [pair[0] for pair in pairs], device))
        bare = iter(by_shape(model, [pair[1] for pair in pairs if score], device))
        for path, item in batch:
            if isinstance(item, Failure):
                yield item
                continue
            row = next(logits)
            gap = float(disagreement(next(bare)[None], row[None])) if score else None
            yield Prediction(str(path), *labelled(model, row), gap)


@dataclass(frozen=True)
class Certified:
    file: str
    label: int | None
    name: str | None
    radius: float
    size: list[int]
    """Channels, height and width of the image that the radius is about."""


def certify_files(
    defended: Defended, smoothing: Smoothing, paths: Iterable[Path], seed: int
) -> Generator[Certified | Failure]:
    model = defended.model

    def read(path: Path) -> Tensor:
        return as_shown(model, read_picture(path).on_white())

    for position, ((path, image),) in _batches(_own(paths, 1), read, 1, Tensor.numel):
        if isinstance(image, Failure):
            yield image
            continue
        with seeded(seed, position):
            found = smoothing.certify(defended, image.to(device_of(model)))
        name = None if found.label is None else class_name(model, found.label)
        yield Certified(str(path), found.label, name, found.radius, list(image.shape))
