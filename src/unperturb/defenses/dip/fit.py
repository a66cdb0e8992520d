"""One fit of the reference network, watched by any number of stopping rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from unperturb.defenses.dip import trace
from unperturb.defenses.dip.network import SkipNetwork
from unperturb.defenses.dip.stopping import Rule, Tracker
from unperturb.graphs import Replayed
from unperturb.hardware import fast_precision
from unperturb.pixels import decibels, is_flat
from unperturb.workers import checkpoint

LEARNING_RATE = 0.01
# About twice what mode 4 takes on photos.
MAX_STEPS = 5000


@dataclass(frozen=True)
class Stop:
    """The step at which a rule stopped an image's fit, and the output that it keeps."""

    step: int
    image: Tensor


def _step(
    network: SkipNetwork, optimizer: torch.optim.Optimizer, target: Tensor
) -> tuple[Tensor, Tensor]:
    """The output before the step, and its PSNR."""
    with fast_precision(target.device):
        output = network()
    errors = (output - target).square().mean((1, 2, 3))
    optimizer.zero_grad()
    errors.sum().backward()
    optimizer.step()
    return output.detach(), decibels(errors.detach())


class Fit:
    """Fits a network to each image of a group, as far as `until` asks, and goes on from there.

    The course of a fit doesn't depend on the rules, so one fit gives every rule's stop.
    """

    def __init__(
        self,
        images: Tensor,
        rules: Sequence[Rule],
        seed: int,
        max_steps: int = MAX_STEPS,
    ) -> None:
        self.target = images.detach().to(torch.float32, copy=True)
        self.max_steps = max_steps
        self.trace = trace.begin(self.target[0], {rule.name: rule for rule in rules})
        self.network = SkipNetwork(images.shape, torch.Generator().manual_seed(seed))
        self.network.to(images.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = torch.optim.Adam(
            self.network.parameters(), LEARNING_RATE, fused=True, capturable=images.is_cuda
        )
        self._step = Replayed(partial(_step, self.network, optimizer, self.target), images.device)
        self.steps = 0
        self.output = self.target
        self.trackers = {rule: [Tracker(rule) for _ in images] for rule in rules}
        # A flat image's PSNR rises without bound, and it has no room for a perturbation.
        flat = is_flat(self.target).nonzero()[:, 0].tolist()
        self.stops = {rule: {i: Stop(0, self.target[i]) for i in flat} for rule in rules}

    def until(self, rule: Rule, wanted: Sequence[int] | None = None) -> list[Stop]:
        """Run until `rule` has stopped the images at the indices `wanted`: by default, all."""
        wanted = range(len(self.target)) if wanted is None else wanted
        stops = self.stops[rule]
        while any(i not in stops for i in wanted):
            self.advance()
        if self.trace and 0 in stops:
            self.trace.stop(rule.name, stops[0].step, stops[0].image)
        return [stops[i] for i in wanted]

    def advance(self) -> None:
        checkpoint()
        before, (self.output, fidelity) = self.output, self._step()
        self.steps += 1
        psnrs = fidelity.tolist()
        if self.trace:
            self.trace.step(self.output[0], psnrs[0])
        for rule, trackers in self.trackers.items():
            for i, (tracker, p) in enumerate(zip(trackers, psnrs, strict=True)):
                if tracker.falls(p):
                    self.stops[rule].setdefault(i, Stop(self.steps, before[i]))
                elif self.steps >= self.max_steps:
                    self.stops[rule].setdefault(i, Stop(self.steps, self.output[i]))
