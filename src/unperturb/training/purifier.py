"""Training a purifier for a frozen classifier."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unperturb.attacks.norms import check_eps
from unperturb.classifiers import Classifier
from unperturb.datasets import Data, as_dataset
from unperturb.defenses.restore.restorer import SCALES, Restorer
from unperturb.errors import UnperturbError, unknown
from unperturb.identity import fingerprint
from unperturb.modules import device_of, evaluating, predict
from unperturb.paths import Failure, warn_of
from unperturb.seeds import seeded
from unperturb.specs import number, within
from unperturb.streams import Progress, quiet
from unperturb.training.examples import Quick
from unperturb.training.feed import Feed
from unperturb.training.lesson import Lesson
from unperturb.training.loop import Task
from unperturb.training.optimizers import optimizers_for
from unperturb.training.recipes import RECIPES
from unperturb.training.run import Run, halve
from unperturb.training.validation import Validation, score

GREY_EPS, COLOUR_EPS, SIGMA = 0.1, 8 / 255, 0.25
LEVELS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
TRIAL_SHARE = 0.25


@torch.inference_mode(False)
def train_purifier(
    model: nn.Module,
    data: Data,
    output: str | os.PathLike[str],
    *,
    recipe: str = "default",
    eps: float | str | None = None,
    sigma: float | None = None,
    levels: int | None = None,
    scale: int = 1,
    start: str | os.PathLike[str] | None = None,
    flip: bool = False,
    shift: bool = True,
    budget: float | None = None,
    steps: int | None = None,
    holdout: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    progress: Progress = quiet,
    skipped: Callable[[Failure], None] = warn_of,
) -> Restorer:
    """Train for `budget` seconds or `steps` steps, and write a folder that is a spec.

    `model` is not changed, and the training runs on its device.
    """
    if recipe not in RECIPES:
        raise unknown("recipe", recipe, RECIPES)
    if scale not in SCALES:
        raise UnperturbError(f"scale must be 1, 2 or 4, not {scale}.")
    method = RECIPES[recipe]
    if levels is not None and not method.quantises:
        raise UnperturbError(f"The {recipe} recipe doesn't round to levels.")
    denoises = recipe == "denoiser"
    if (eps if denoises else sigma) is not None:
        raise UnperturbError("The denoiser recipe takes a sigma, and the others an eps.")
    within("sigma", SIGMA if sigma is None else sigma, 0.001, 10)
    within("levels", 2 if levels is None else levels, 2, 256)
    within("holdout", 1 if holdout is None else holdout, 1)
    run = Run(output, budget, steps, seed)
    dataset = as_dataset(data, model, split="train", need_labels=False)
    feed = Feed(dataset, model, run.seed, holdout, flip, skipped, shift)
    channels, size = feed.shape[0], feed.batch_size(batch_size, 64)
    strength = (GREY_EPS if channels == 1 else COLOUR_EPS) if eps is None else number(eps)
    check_eps(strength, "linf")
    if denoises:
        strength = sigma or SIGMA
    wanted = {"channels": channels} | method.network(channels, strength)
    with seeded(run.seed, "weights"):
        restorer = _first(start, wanted).to(device_of(model))
    if levels is not None:
        restorer.use_levels(levels)
    undecided = method.quantises and not restorer.quantize
    candidates = _candidates(strength, restorer.settings["gated"]) if undecided else []
    scales = [
        s for s in SCALES if restorer.network.scale <= s <= max(scale, restorer.network.scale)
    ]
    # The user's own module keeps its precision.
    frozen = Quick(model) if isinstance(model, Classifier) and model.tuned else model

    def task(choices: Sequence[int] = ()) -> Task:
        def loss(batch: int, done: float) -> Tensor:
            if choices:
                restorer.use_levels(choices[int(torch.randint(len(choices), ()))])
            case = feed.batch(batch, size)
            return method.loss(Lesson(restorer, frozen, classes, *case, strength, done, not start))

        def validate() -> dict[str, float]:
            if choices:
                restorer.use_levels(choices[len(choices) // 2])
            return validation(restorer)

        def pace(done: float) -> float:
            return method.pace(restorer, done, not start)

        optimizers = optimizers_for(restorer, 2e-3, 0.015, 0.05)
        scoring = None if choices or denoises else score
        return Task(restorer, optimizers, loss, validate, scoring, pace)

    name = Path(getattr(model, "name", "") or type(model).__name__).name
    plan = feed.plan | {
        "classifier": f"{name}@{fingerprint(model)}",
        "recipe": recipe,
        "sigma" if denoises else "eps": strength,
        "levels_asked": levels,
        "scales": scales,
        "start": start and Path(start).name,
        "batch_size": size,
    }
    with evaluating(model):
        validation = Validation(frozen, *feed.read(feed.held_out), strength, method.threat)
        classes = predict(model, validation.images[:1]).shape[1]
        loop, trials = run.begin(plan, progress), {}
        if candidates:
            # One network learns all the candidates at once, so the trial's work isn't lost.
            loop.fit(task(candidates), TRIAL_SHARE)
            for k in candidates:
                restorer.use_levels(k)
                trials[k] = round(score(validation(restorer)) / 2, 4)
            restorer.use_levels(max(trials, key=lambda k: trials[k]))
        for stage in scales:
            if stage > restorer.network.scale:
                restorer.double_scale()
            loop.fit(task(), (1 - TRIAL_SHARE * bool(candidates)) / len(scales))
        halve(restorer)
        run.finish(restorer, loop, validation(restorer), levels_tried=trials or None)
    return restorer


def _first(start: str | os.PathLike[str] | None, settings: dict[str, Any]) -> Restorer:
    fresh = Restorer(**settings)
    if start is None:
        return fresh
    restorer = Restorer.from_pretrained(start).requires_grad_()
    restorer.settings["sigma"] = fresh.settings["sigma"]
    if any(restorer.settings[k] != fresh.settings[k] for k in ("channels", "bits", "gated")):
        raise UnperturbError(
            f"{start} is for another number of channels or another recipe, so it can't be "
            "started from."
        )
    return restorer


def _candidates(eps: float, gated: bool) -> list[int]:
    """Levels over three ε apart, so that most pixels round back. A gate may do without any."""
    coarse = [k for k in LEVELS if (k - 1) * 3 * eps < 1 or k == 2]
    return [*coarse[-2:], 256] if gated else coarse[-4:] if coarse[1:] else [2, 3]
