"""The ways in which an adaptive attacker takes gradients through a defense."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from unperturb.attacks import BPDA
from unperturb.attacks.goals import Goal, ascent, cross_entropy
from unperturb.defenses import Defended, Purifier
from unperturb.defenses.chain import Step
from unperturb.defenses.lowpass import Lowpass
from unperturb.errors import UnperturbError
from unperturb.seeds import seeded


@dataclass(frozen=True)
class Probe:
    """What was learnt about a defense's gradients."""

    routes: list[str]
    """The routes that give a usable gradient, without repeats."""
    fault: str | None
    """What is wrong with its own gradient, if anything."""


class _Together(nn.Module):
    def __init__(self, models: Sequence[nn.Module]) -> None:
        super().__init__()
        self.models = nn.ModuleList(models)

    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([model(images) for model in self.models]).mean(0)


def _softened(step: Step) -> Step:
    stand_in = getattr(step.transform, "stand_in", None if step.method else Lowpass(kernel=3))
    return step.using(BPDA(step.transform, stand_in)) if stand_in else step


def routes(defended: Defended) -> dict[str, nn.Module]:
    """Models that all answer as `defended` does, and differ in their gradients."""
    softened = Purifier([_softened(step) for step in defended.purifier.steps])
    found: dict[str, nn.Module] = {
        "own gradient": defended,
        "identity": BPDA(defended),
        "smooth stand-in": Defended(defended.classifier, softened),
    }
    if stages := defended.stages:
        whole = nn.Sequential(defended)  # So that BPDA stands in for the classifier too.
        found["all stages"] = BPDA(whole, _Together(stages))
        found |= {f"stage {n}": BPDA(whole, stage) for n, stage in enumerate(stages, 1)}
    return found


def probe(defended: Defended, images: Tensor, labels: Tensor) -> Probe:
    kept: dict[str, Tensor] = {}
    fault = None
    for name, model in routes(defended).items():
        try:
            with seeded(0):
                gradient = ascent(model, images, Goal(labels), cross_entropy)[2]
        except UnperturbError:
            trouble = "missing"
        except RuntimeError:  # As from NumPy, or from an operation that has no derivative.
            if model is not defended:
                raise
            trouble = "missing"
        else:
            trouble = (
                "not finite"
                if not gradient.isfinite().all()
                else ""
                if gradient.any()
                else "all zero"
            )
            if not trouble and not any(torch.equal(gradient, other) for other in kept.values()):
                kept[name] = gradient
        if trouble and model is defended:
            fault = trouble
    return Probe(list(kept) or ["identity"], fault)
