"""The one training loop: it keeps to a budget, resumes after a kill, and keeps the best weights."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unperturb import cluster
from unperturb.errors import UnperturbError
from unperturb.files import writing
from unperturb.modules import evaluating
from unperturb.seeds import seeded
from unperturb.streams import Progress

VALIDATIONS = 6
# Under a budget, it trains for at least this many times as long as it last validated.
RESTS = 6
SAVE_EVERY_SECONDS = 20
WARM_UP, WARM_UP_STEPS, COOL_DOWN = 0.03, 12, 0.7

type Figures = dict[str, float]


@dataclass(frozen=True)
class Task:
    network: nn.Module
    optimizers: Sequence[torch.optim.Optimizer]
    loss: Callable[[int, float], Tensor]
    """Given the number of the batch to learn from, and the share of this task that is done."""
    validate: Callable[[], Figures]
    score: Callable[[Figures], float] | None = None
    """The weights with the highest are kept. Without one, the last are."""
    pace: Callable[[float], float] = lambda _: 1
    """The share of the scheduled learning rate that it takes, given the share that is done."""


@dataclass
class _Stage:
    step: int = 0
    seconds: float = 0.0
    done: float = 0.0
    losses: list[float] = field(default_factory=list)
    curve: list[Figures] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)
    best_score: float = -math.inf


@dataclass
class Loop:
    """Fits tasks one after another. Each has a share of the whole, and a checkpoint in `folder`."""

    folder: Path
    seed: int
    steps: float
    seconds: float
    progress: Progress
    curve: list[Figures] = field(default_factory=list)
    """The step, the seconds, the mean loss and the validation figures, at each validation."""
    _stages: int = 0
    _share_done: float = 0.0

    def fit(self, task: Task, share: float = 1.0) -> None:
        path = self.folder / f"stage-{self._stages}.pt"
        before = self.curve[-1] if self.curve else {"step": 0, "seconds": 0.0}
        rates = [optimizer.param_groups[0]["lr"] for optimizer in task.optimizers]
        stage = _resume(path, task)
        saved = validated = clock = time.monotonic()
        validating = 0.0
        task.network.train()
        while stage.done < 1:
            warm = min((stage.done + 1e-3) / WARM_UP, (stage.step + 1) / WARM_UP_STEPS)
            pace = min(warm, 1, (1 - stage.done) / COOL_DOWN) * task.pace(stage.done)
            for optimizer, rate in zip(task.optimizers, rates, strict=True):
                optimizer.param_groups[0]["lr"] = rate * pace
            batch = int(before["step"] + stage.step) * cluster.size() + cluster.rank()
            with seeded(self.seed, "step", batch):
                stage.losses.append(_step(task, batch, stage.done))
            stage.step += 1
            stage.seconds -= clock - (clock := time.monotonic())
            # Time is kept back for the validation that ends the task, and for one after it.
            spent = stage.seconds + 2 * validating
            done = min(1, max(stage.step / self.steps, spent / self.seconds) / share + 1e-9)
            affordable = self.seconds == math.inf or clock - validated > RESTS * validating
            stage.done, due, affordable = cluster.agreed(
                (done, clock - saved > SAVE_EVERY_SECONDS, affordable)
            )
            if stage.done == 1 or (affordable and stage.done * VALIDATIONS >= len(stage.curve) + 1):
                self._validate(task, stage, before)
                validating = (validated := time.monotonic()) - clock
            if cluster.leads() and (due or stage.done == 1):
                _save(path, task, stage)
                saved = clock
            self.progress(round(100 * (self._share_done + share * stage.done)), 100)
        task.network.load_state_dict(stage.best)
        task.network.eval()
        self.curve += stage.curve
        self._stages, self._share_done = self._stages + 1, self._share_done + share

    def _validate(self, task: Task, stage: _Stage, before: Figures) -> None:
        cluster.average([b for b in task.network.buffers() if b.is_floating_point()])
        with seeded(self.seed, "validation"), evaluating(task.network):
            figures = cluster.agreed(task.validate())
        score = task.score(figures) if task.score else 0
        if score >= stage.best_score:
            stage.best, stage.best_score = copy.deepcopy(task.network.state_dict()), score
        stage.curve.append(
            {
                "step": before["step"] + stage.step,
                "seconds": round(before["seconds"] + stage.seconds, 1),
                "loss": round(sum(stage.losses) / len(stage.losses), 6),
            }
            | figures
        )
        stage.losses = []


def _step(task: Task, batch: int, done: float) -> float:
    with torch.enable_grad():
        loss = task.loss(batch, done)
    if not loss.isfinite():
        raise UnperturbError(
            "The training loss is not a number. Check that the classifier gives finite logits."
        )
    # Only these get a gradient, so that a frozen classifier's `.grad` is left alone.
    learnt = [p for optimizer in task.optimizers for p in optimizer.param_groups[0]["params"]]
    task.network.zero_grad()
    loss.backward(inputs=learnt)
    cluster.average([p.grad for p in learnt if p.grad is not None])
    nn.utils.clip_grad_norm_(learnt, 1.0)
    for optimizer in task.optimizers:
        optimizer.step()
    return loss.item()


def _save(path: Path, task: Task, stage: _Stage) -> None:
    state: dict[str, Any] = {"stage": vars(stage)}
    if stage.done < 1:
        state["weights"] = task.network.state_dict()
        state["optimizers"] = [optimizer.state_dict() for optimizer in task.optimizers]
    with writing(path) as file:
        torch.save(state, file)


def _resume(path: Path, task: Task) -> _Stage:
    if not cluster.agreed(path.exists()):
        return _Stage()
    state = torch.load(path, "cpu", weights_only=True)
    if "weights" in state:
        task.network.load_state_dict(state["weights"])
        for optimizer, saved in zip(task.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
    return _Stage(**state["stage"])
