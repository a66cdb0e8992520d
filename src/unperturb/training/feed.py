"""Training batches, in an order that depends only on the seed and the batch's number."""

import functools
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unperturb.datasets import UNLABELLED, Dataset
from unperturb.errors import UnperturbError
from unperturb.modules import device_of, evaluating, predict
from unperturb.paths import Failure
from unperturb.seeds import seeded
from unperturb.specs import within

HELD_OUT_PIXELS = 1024 * 1024
SHIFT = 1 / 14
# An accelerator would wait for each batch to be read, so it holds a data set of up to this size.
RESIDENT_SAMPLES = 250_000_000


class Feed:
    """Reads each batch when it is asked for, so a data set needn't fit in memory."""

    def __init__(
        self,
        data: Dataset,
        model: nn.Module,
        seed: int,
        holdout: int | None,
        flip: bool,
        skipped: Callable[[Failure], None],
        shift: bool = True,
    ) -> None:
        self.model, self.seed, self.flip, self.shift = model, seed, flip, shift
        data, failures, digest = data.survey(model)
        for failure in failures:
            skipped(failure)
        self.shape = data[:1].tensors(model)[0].shape[1:]
        self.pixels = self.shape[1:].numel()
        if holdout is None:
            holdout = max(1, min(len(data) // 10, max(50, HELD_OUT_PIXELS // self.pixels), 1000))
        within("holdout", holdout, 0)
        if len(data) < holdout + 2:
            raise UnperturbError(
                f"{data.source} has {len(data)} images. With {holdout} held out for validation, "
                "too few are left to train on."
            )
        # The same for every seed, so a run that starts from another's weights has never met these.
        with seeded(0, "split"):
            order = torch.randperm(len(data))
        self.held_out, self.training = data.take(order[:holdout]), data.take(order[holdout:])
        self.plan = {
            "data": f"{Path(data.source).name}@{digest}",
            "images": len(self.training),
            "held_out": holdout,
            "flip": flip,
            "shift": shift,
        }
        small = len(self.training) * self.shape.numel() <= RESIDENT_SAMPLES
        resident = small and device_of(model).type != "cpu"
        self._resident = self.read(self.training) if resident else None
        self._order = functools.lru_cache(2)(self._shuffled)

    def _shuffled(self, epoch: int) -> Tensor:
        with seeded(self.seed, "epoch", epoch):
            return torch.randperm(len(self.training))

    def batch_size(self, asked: int | None, for_small_images: int) -> int:
        size = max(8, min(for_small_images, for_small_images * 32**2 // self.pixels))
        within("batch_size", size if asked is None else asked, 2)
        return min(asked or size, len(self.training))

    def batch(self, number: int, size: int) -> tuple[Tensor, Tensor]:
        """Images and their labels. With `shift`, each is moved by a few pixels."""
        epoch, position = divmod(number, len(self.training) // size)
        chosen = self._order(epoch)[position * size :][:size]
        if self._resident:
            images, labels = (t[chosen] for t in self._resident)
        else:
            images, labels = self.read(self.training.take(chosen))
        if self.flip:
            # Each image is mirrored in every second epoch, which teaches faster than by chance.
            mirrored = ((chosen + epoch) % 2 == 1).view(-1, 1, 1, 1).to(images.device)
            images = images.flip(-1).where(mirrored, images)
        return shifted(images) if self.shift else images, labels

    def read(self, part: Dataset) -> tuple[Tensor, Tensor]:
        """Images on the model's device. Those without labels get the model's own."""
        images, labels = (t.to(device_of(self.model)) for t in part.tensors(self.model))
        if (labels == UNLABELLED).any():
            with evaluating(self.model):
                labels = predict(self.model, images).argmax(1)
        return images, labels


def shifted(images: Tensor) -> Tensor:
    height, width = images.shape[-2:]
    most = int(SHIFT * min(height, width))
    padded = F.pad(images, (most,) * 4, "reflect")
    top, left = torch.randint(2 * most + 1, (len(images), 2)).T
    windows = padded.unfold(2, height, 1).unfold(3, width, 1)
    return windows[torch.arange(len(images)), :, top, left].contiguous()
