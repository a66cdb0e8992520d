import math
from typing import Annotated

from typer import Option

from unperturb import defaults
from unperturb.cli import options
from unperturb.cli.terminal import finish, name_failure, progress_bar, say
lazy from unperturb.classifiers import load_classifier
lazy from unperturb.datasets import load_dataset
lazy from unperturb.evaluation.examples import write_examples
lazy from unperturb.evaluation.words import NORM_NAMES, strength
lazy from unperturb.labels import Classes


def attack(
    data: options.Data,
    output: options.Output,
    method: Annotated[
        str, Option("--attack", metavar="SPEC", help="An attack; see `unperturb list`.")
    ],
    eps: Annotated[
        str | None,
        Option(metavar="E", help="The strength, as 8/255 or 0.03. Minimum-norm attacks need none."),
    ] = None,
    norm: options.Norm = "linf",
    target: Annotated[str | None, Option(metavar="CLASS", help="Aim at this class.")] = None,
    model: options.Model = defaults.MODEL,
    split: options.Split = "test",
    skip: options.Skip = 0,
    limit: options.Limit = None,
    device: options.Device = "auto",
    seed: options.Seed = None,
    batch_size: options.BatchSize = defaults.BATCH_SIZE,
) -> None:
    """Write adversarial examples, as a data set that `evaluate` reads."""
    classifier = load_classifier(model, device)
    dataset = load_dataset(data, classifier, split=split, skip=skip, limit=limit)
    classes = Classes(classifier.class_names, classifier.class_ids)
    with progress_bar("Attacking") as progress:
        written = write_examples(
            classifier,
            dataset,
            method,
            output,
            eps=eps,
            norm=norm,
            target=None if target is None else classes.index(target),
            seed=seed,
            batch_size=batch_size,
            progress=progress,
        )
    for failure in written.failures:
        name_failure(failure)
    say(f"Wrote {written.images} images and labels.csv to {output}.")
    say(f"The model gets {written.right_after} right, and got {written.right_before} before.")
    if target is not None:
        say(f"{written.succeeded} are classified as the target.")
    say(f"Realised ε: {strength(written.largest_distance, written.norm)}.")
    if eps is None and (median := written.median_distance) is not None:
        found = f"{median:.4g}" if math.isfinite(median) else "none, as most attacks failed"
        say(f"Median {NORM_NAMES[written.norm]} distance: {found}.")
    finish(written.failures)
