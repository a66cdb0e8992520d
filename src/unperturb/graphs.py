"""CUDA graphs, for a step of so many small kernels that launching them takes most of its time."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP = 3


class Replayed:
    """Calls `step`, which must work on the same tensors each time and never wait for the device.

    On CUDA its first calls run as they are, the next is recorded, and the rest are replays.
    """

    def __init__(self, step: Callable[[], tuple[Tensor, ...]], device: torch.device) -> None:
        self.step, self.device, self.calls = step, device, 0

    def __call__(self) -> tuple[Tensor, ...]:
        self.calls += 1
        if self.device.type != "cuda" or self.calls <= WARM_UP:
            return self.step()
        with torch.cuda.device(self.device):
            if self.calls == WARM_UP + 1:
                self.graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
                with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                    self.outputs = self.step()
            self.graph.replay()
            return tuple(output.clone() for output in self.outputs)
