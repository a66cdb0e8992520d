import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option
lazy import torch

from unperturb import defaults
from unperturb.cli import options
from unperturb.cli.terminal import complain, finish, say, tracked
from unperturb.errors import UnperturbError
lazy from unperturb.batches import classify_files
lazy from unperturb.classifiers import load_classifier
lazy from unperturb.cli.runs import batch_size_for
lazy from unperturb.cluster import agreed
lazy from unperturb.defenses import defend
lazy from unperturb.defenses.chain import consults
lazy from unperturb.defenses.detector import threshold_for
lazy from unperturb.modules import device_of
lazy from unperturb.paths import Failure, find_images
lazy from unperturb.seeds import fresh_seed


def classify(
    inputs: options.Inputs,
    model: options.Model = defaults.MODEL,
    defense: options.Defense = defaults.DEFENSE,
    as_json: options.Json = False,
    calibrate: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="Flag suspicious images, with a threshold set on these clean ones."
        ),
    ] = None,
    false_alarms: Annotated[
        str, Option(metavar="SHARE", help="The share of clean images that may be flagged.")
    ] = str(defaults.FALSE_ALARMS),
    threshold: Annotated[
        float | None, Option(min=0, max=2, help="Flag with a threshold that --calibrate printed.")
    ] = None,
    device: options.Device = "auto",
    seed: options.Seed = None,
    batch_size: options.OptionalBatchSize = None,
) -> None:
    """Print each image's defended label."""
    rate = options.share(false_alarms)
    if calibrate and threshold is not None:
        raise UnperturbError("Give --calibrate or --threshold, not both.")
    paths, clean = find_images(inputs), find_images([calibrate]) if calibrate else {}
    consults(defense)  # Refuses a mistyped spec before the model is fetched.
    if calibrate:
        threshold_for(torch.zeros(len(clean)), rate)  # And too few images, before the work.
    defended = defend(load_classifier(model, device), defense)
    seed = agreed(fresh_seed()) if seed is None else seed
    size = batch_size_for(defended.purifier, batch_size, device_of(defended))
    failed: list[Failure] = []
    if calibrate:
        results = classify_files(defended, clean, seed + 1, size, score=True)
        scores = [p.score for p in tracked("Calibrating", results, len(clean), failed, size)]
        threshold = threshold_for(torch.tensor(scores, dtype=torch.float64), rate)
        complain(f"Calibrated on {len(scores)} images: --threshold {threshold}")
    results = classify_files(defended, paths, seed, size, score=threshold is not None)
    for found in tracked("Classifying", results, len(paths), failed, size):
        row = asdict(found)
        if threshold is None:
            del row["score"]
        else:
            row["suspicious"] = row["score"] > threshold
        plain = f"{found.file}\t{found.label}\t{found.name}\t{found.confidence:.1%}"
        say(json.dumps(row) if as_json else plain + "\tsuspicious" * row.get("suspicious", 0))
    finish(failed)
