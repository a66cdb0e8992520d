"""The best example so far for each image, and which images still need work."""

import math

import torch
from torch import Tensor


class Best:
    """An example that meets the goal beats one that doesn't; then the higher score wins."""

    def __init__(self, images: Tensor) -> None:
        self.images = images.clone()
        self.score = images.new_full((len(images),), -math.inf)
        self.met = torch.zeros_like(self.score, dtype=torch.bool)

    def offer(self, index: Tensor, candidates: Tensor, score: Tensor, met: Tensor) -> None:
        """Consider `candidates` for the images at `index`."""
        better = torch.where(met == self.met[index], score > self.score[index], met)
        winners = index[better]
        self.images[winners] = candidates[better]
        self.score[winners] = score[better].to(self.score.dtype)
        self.met[winners] = met[better]

    def unfinished(self, early_stop: bool) -> Tensor:
        """The indices to go on with: all of them, unless the first success is enough."""
        return (~(self.met & early_stop)).nonzero()[:, 0]
