"""Cutting large images into overlapping tiles, and blending the results without seams."""

import itertools
from collections.abc import Iterable

import torch
from torch import Tensor

from unperturb.defenses.gradients import Transform
from unperturb.pixels import clipped

# Both are multiples of 64, so that every codec's blocks lie as they would in the whole image.
TILE = 768
OVERLAP = 64
# A tile's rim is cleaned without its neighbours, so it gets no weight. The rest is cross-faded.
RIM = 16
# A long batch goes in runs of this size, whose working memory is used again and not paged in anew.
RUN_SAMPLES = 5_000_000


def _spans(size: int) -> list[slice]:
    starts = range(0, max(1, size - OVERLAP), TILE - OVERLAP)
    return [slice(start, min(size, start + TILE)) for start in starts]


def _fade(span: slice, size: int, like: Tensor) -> Tensor:
    ramp = (torch.arange(span.stop - span.start).to(like) - RIM + 0.5) / (OVERLAP - 2 * RIM)
    ramp = ramp.clamp(0, 1)
    return (ramp if span.start else ramp.new_ones(len(ramp))) * (
        ramp.flip(0) if span.stop < size else 1
    )


class Tiles:
    def __init__(self, images: Tensor) -> None:
        self.size = images.shape[-2:]
        self.spans = list(itertools.product(*map(_spans, self.size)))
        self.parts = [images[..., rows, columns] for rows, columns in self.spans]

    def stitch(self, results: Iterable[Tensor]) -> Tensor:
        """One image from the results for `parts`, which are taken one at a time."""
        results = iter(results)
        first = next(results)
        if len(self.spans) == 1:
            return first
        whole = first.new_zeros(*first.shape[:2], *self.size)
        for (rows, columns), tile in zip(
            self.spans, itertools.chain([first], results), strict=True
        ):
            weight = _fade(rows, self.size[0], tile).outer(_fade(columns, self.size[1], tile))
            whole[..., rows, columns].addcmul_(tile, weight)
        return clipped(whole, in_place=True)


def in_tiles(transform: Transform, images: Tensor) -> Tensor:
    if torch.compiler.is_exporting():
        return transform(images)
    if len(images) > (count := max(1, RUN_SAMPLES // images.shape[1:].numel())):
        whole = torch.empty_like(images)
        for start in range(0, len(images), count):
            whole[start : start + count] = in_tiles(transform, images[start : start + count])
        return whole
    if max(images.shape[-2:]) <= TILE:
        return transform(images)
    tiles = Tiles(images)
    return tiles.stitch(map(transform, tiles.parts))
