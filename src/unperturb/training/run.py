"""A training run's folder: starting it, taking it up again, and finishing it."""

import json
import math
import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from unperturb import cluster
from unperturb.errors import UnperturbError
from unperturb.files import write_json
from unperturb.hub import CONFIG, WEIGHTS
from unperturb.modules import device_of
from unperturb.seeds import fresh_seed
from unperturb.specs import within
from unperturb.stored import CARD, Stored
from unperturb.streams import Progress
from unperturb.training.loop import Figures, Loop
lazy from unperturb.training.card import CURVES, card_for, draw_curves

DEFAULT_SECONDS = 600
# Of a budget, what is kept for the curves and the files.
CLOSING_SECONDS = 5


class Run:
    """Refuses a folder that holds anything of value, except this same run, unfinished."""

    def __init__(
        self,
        output: str | os.PathLike[str],
        budget: float | None,
        steps: int | None,
        seed: int | None,
    ) -> None:
        self.started, self.folder = time.monotonic(), Path(output)
        self.work = self.folder / ".checkpoints"
        within("steps", 1 if steps is None else steps, 1)
        within("budget", 1 if budget is None else budget, 1)
        self.steps, self.budget = steps, DEFAULT_SECONDS if not (budget or steps) else budget
        self.plan_file = self.work / "plan.json"
        self.earlier = json.loads(self.plan_file.read_text()) if self.plan_file.exists() else {}
        precious = [CONFIG] if self.earlier else [CONFIG, WEIGHTS, CARD, "curves.png"]
        if taken := [name for name in precious if (self.folder / name).exists()]:
            raise UnperturbError(
                f"{self.folder} already has a {taken[0]}, which won't be replaced. Write somewhere "
                "else; --start trains on from a finished folder."
            )
        self.seed = cluster.agreed(self.earlier.get("seed", fresh_seed()) if seed is None else seed)

    def begin(self, plan: Mapping[str, Any], progress: Progress) -> Loop:
        """`plan` is what must be the same when the run is taken up again."""
        self.plan = {**plan, "budget": self.budget, "steps": self.steps, "seed": self.seed}
        if changed := [key for key, value in self.earlier.items() if self.plan.get(key) != value]:
            raise UnperturbError(
                f"{self.folder} holds an unfinished run that differs in: {', '.join(changed)}. "
                "Repeat its command to go on with it, or write somewhere else."
            )
        if cluster.leads():
            write_json(self.plan_file, self.plan)
        seconds = math.inf
        if self.budget:
            spent = time.monotonic() - self.started + CLOSING_SECONDS
            seconds = max(self.budget - spent, self.budget / 4)
        return Loop(self.work, self.seed, self.steps or math.inf, seconds, progress)

    def finish(self, network: Stored, loop: Loop, figures: Figures, **facts: Any) -> None:
        device = device_of(network)
        network.record = self.plan | facts
        network.record |= {"device": device.type, "validation": figures, "curve": loop.curve}
        network.card = card_for(network)
        network.eval().requires_grad_(False)
        if cluster.leads():
            draw_curves(loop.curve, self.folder / CURVES)
            network.save_pretrained(self.folder)
            shutil.rmtree(self.work)
        cluster.agreed(None)


@torch.no_grad()
def halve(network: torch.nn.Module) -> None:
    """Round the filters to half precision, which halves their file and costs no accuracy."""
    for weight in network.parameters():
        if weight.ndim > 1:
            weight.copy_(weight.half())
