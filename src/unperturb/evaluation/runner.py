"""`evaluate`: how much protection do these defenses give this model on this data?"""

import math
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import nn

from unperturb import cluster, defaults, specs
from unperturb.attacks.grid import grid_eps
from unperturb.attacks.norms import check_eps, check_norm
from unperturb.datasets import Data, as_dataset
from unperturb.defenses import Defense, defend
from unperturb.defenses.smoothing import Smoothing, denoiser_for
from unperturb.errors import UnperturbError
from unperturb.evaluation.attacker import Attack
from unperturb.evaluation.certified import certified_row, certify_all
from unperturb.evaluation.journal import Journal
from unperturb.evaluation.plan import CERTIFIED, STANDARD_EPS, plan
from unperturb.evaluation.results import assemble, model_checks
from unperturb.evaluation.schedule import Schedule
from unperturb.evaluation.trials import Subject, Trials
from unperturb.evaluation.words import duration
from unperturb.files import write_json
from unperturb.identity import describe
from unperturb.modules import device_of, evaluating
from unperturb.streams import Progress, quiet

# The most of a budget that goes to clean images, so that some is left to attack them.
CLEAN_SHARE = 1 / 3


def evaluate(
    model: nn.Module,
    data: Data,
    defenses: Defense | Sequence[Defense] | None = None,
    attacks: Attack | Sequence[Attack] | None = None,
    eps: float | str | Sequence[float | str] | None = None,
    *,
    norm: str | None = None,
    threats: str | Sequence[str] | None = None,
    surrogate: nn.Module | None = None,
    grid: bool = False,
    output: str | os.PathLike[str] | None = None,
    budget: float | None = None,
    seed: int | None = None,
    batch_size: int = defaults.BATCH_SIZE,
    draws: int = defaults.DRAWS,
    eot: int = defaults.EOT_DRAWS,
    sigma: float | None = None,
    samples: int = defaults.SAMPLES,
    failure: float = defaults.FAILURE,
    enough: float | None = None,
    progress: Progress = quiet,
    notify: Callable[[str], object] = len,
) -> dict[str, Any]:
    """Attack each defense, and the bare model, and return what `results.json` holds.

    With no `attacks`, it runs a standard set that includes the adaptive attacker. With an `output`
    folder it writes `results.json` there, and resumes any unfinished run with the same settings.
    `budget` is in seconds. `notify` is told in a sentence how long the attacks should take.

    The `certified` threat model makes L2 the norm and a denoiser the default defense.
    """
    end = time.monotonic() + (math.inf if budget is None else budget)
    certifies = CERTIFIED in _several(threats)
    check_norm(norm := norm or ("l2" if certifies else "linf"))
    if certifies and norm != "l2":
        raise UnperturbError("A certificate is about L2 distances. Leave out the norm, or give l2.")
    if (sigma, enough) != (None, None) and not certifies:
        raise UnperturbError(
            "sigma and enough are for the certified threat model, which wasn't asked for."
        )
    if defenses is None:
        defenses = denoiser_for(model) if certifies else defaults.DEFENSE
    for name, value in ("batch_size", batch_size), ("draws", draws), ("eot", eot):
        specs.within(name, value, 1)
    strengths = _strengths(_several(eps) or [STANDARD_EPS[norm]], norm, grid)
    subjects = _subjects(model, _several(defenses))
    purifiers = [subject.defended.purifier for subject in subjects]
    denoisers = purifiers[1:] or purifiers
    if smoothing := certifies and Smoothing.of(denoisers, sigma, samples, failure, enough):
        smoothing.check_reach(strengths[-1])
    if enough is not None and enough < strengths[-1]:
        raise UnperturbError(f"enough can't be less than the largest eps, {strengths[-1]:g}.")
    dataset, failures, digest = as_dataset(data, model).survey(model)
    widest = 1.0 if norm == "linf" else math.sqrt(dataset[:1].tensors(model)[0].numel())
    runs = plan(
        _several(attacks), strengths, norm, _several(threats), surrogate is not None, widest
    )
    with (
        evaluating(nn.ModuleList([s.defended for s in subjects] + [surrogate or model])),
        torch.inference_mode(False),
    ):
        settings = {
            "model": describe(model),
            "surrogate": surrogate and describe(surrogate),
            "data": digest,
            "images": len(dataset),
            "defenses": [purifier.spec for purifier in purifiers],
            "eps": strengths,
            "norm": norm,
            "attacks": sorted({f"{run.threat} {run.attacker.spec}" for run in runs}),
            "grid": grid,
            "seed": seed,
            "batch_size": batch_size,
            "draws": draws,
            "eot": eot,
            "certified": asdict(smoothing) if smoothing else None,
            "device": device_of(model).type,
            "version": metadata.version("unperturb"),
        }
        folder = None if output is None else Path(output)
        trials = Trials(model, surrogate, norm, grid, draws, eot)
        schedule = Schedule(trials, subjects, dataset, Journal(folder, settings))
        schedule.run_clean(progress, CLEAN_SHARE * (end - time.monotonic()), end)
        if not schedule.clean:
            raise UnperturbError(
                "The budget ran out before one batch of clean images was classified. "
                "Raise it, or lower the batch size."
            )
        sound, radii = model_checks(schedule)[0]["passed"], []
        if sound and smoothing:  # Attacks are left half of the time.
            until = (time.monotonic() + end) / 2 if runs else end
            radii = certify_all(schedule, smoothing, progress, until)
        if sound and runs:
            schedule.lay_out(runs)
            notify(_forecast(schedule, end - time.monotonic()))
            schedule.run_attacks(progress, end)
    names = {"model": getattr(model, "name", "") or type(model).__name__, "data": dataset.source}
    proven = [certified_row(smoothing, own, strengths) for own in zip(*radii)] if smoothing else []
    results = assemble(schedule, proven, names, failures)
    if folder and cluster.leads():
        write_json(folder / "results.json", results)
    return results


def _several(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _strengths(given: Sequence[float | str], norm: str, grid: bool) -> list[float]:
    strengths = [specs.number(eps) for eps in given]
    for eps in strengths:
        check_eps(eps, norm)
    return sorted({grid_eps(eps, norm) if grid else eps for eps in strengths})


def _subjects(model: nn.Module, defenses: Sequence[Defense]) -> list[Subject]:
    """The bare model first, then each distinct defense under a short, distinct label."""
    subjects: dict[str, Subject] = {}
    for defense in "none", *defenses:
        defended = defend(model, defense)
        spec = defended.purifier.spec
        typed = isinstance(defense, str) and "default" not in re.split(r"[+:]", defense)
        label = str(defense) if typed else defended.purifier.name
        taken = any(subject.label == label for subject in subjects.values())
        subjects.setdefault(spec, Subject(spec if taken else label, defended))
    return list(subjects.values())


def _forecast(schedule: Schedule, left: float) -> str:
    likeliest, longest = duration(schedule.likeliest()), duration(schedule.longest())
    if not schedule.longest():
        return "Every attack was finished earlier, so nothing is left to run."
    text = f"The attacks are expected to take about {likeliest}"
    text += "." if likeliest == longest else f", or {longest} if the defenses hold out."
    return text + (
        f" The budget ends them after {duration(max(left, 0))}."
        if left < schedule.longest()
        else ""
    )
