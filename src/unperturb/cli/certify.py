import json
from dataclasses import asdict
from typing import Annotated

from typer import Option

from unperturb import defaults
from unperturb.cli import options
from unperturb.cli.terminal import complain, finish, say, tracked
lazy from unperturb.batches import certify_files
lazy from unperturb.classifiers import load_classifier
lazy from unperturb.cluster import agreed
lazy from unperturb.defenses import defend
lazy from unperturb.defenses.smoothing import Smoothing, denoiser_for
lazy from unperturb.paths import Failure, find_images
lazy from unperturb.seeds import fresh_seed


def certify(
    inputs: options.Inputs,
    model: options.Model = defaults.MODEL,
    defense: Annotated[
        str | None, Option(metavar="SPEC", help="What removes the noise. By default, a denoiser.")
    ] = None,
    sigma: options.Sigma = None,
    samples: options.Samples = defaults.SAMPLES,
    failure: options.Failure = defaults.FAILURE,
    enough: options.Enough = None,
    as_json: options.Json = False,
    device: options.Device = "auto",
    seed: options.Seed = None,
) -> None:
    """Print each image's label with an L2 radius within which it is proven not to change."""
    paths = find_images(inputs)
    classifier = load_classifier(model, device)
    defended = defend(classifier, defense or denoiser_for(classifier))
    smoothing = Smoothing.of([defended.purifier], sigma, samples, failure, enough)
    complain(
        "A radius is an L2 distance from the image at the model's input size, with pixels in "
        f"[0, 1]. Each is wrong with a probability of at most {failure:g}. With σ = "
        f"{smoothing.sigma:g} and {samples:,} samples, none exceeds {smoothing.largest_radius:.3f}."
    )
    failed: list[Failure] = []
    seed = agreed(fresh_seed()) if seed is None else seed
    results = certify_files(defended, smoothing, paths, seed)
    for found in tracked("Certifying", results, len(paths), failed, 1):
        if as_json:
            say(json.dumps(asdict(found) | asdict(smoothing)))
        elif found.label is None:
            say(f"{found.file}\tabstains")
        else:  # Rounding a radius up would claim more than was proven.
            say(f"{found.file}\t{found.label}\t{found.name}\t{found.radius // 1e-3 / 1e3:.3f}")
    finish(failed)
