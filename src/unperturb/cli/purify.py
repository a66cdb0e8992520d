from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from unperturb import defaults
from unperturb.cli import options
from unperturb.cli.terminal import finish, say, tracked
from unperturb.errors import UnperturbError
from unperturb.launch import launched
lazy from unperturb.batches import purify_files
lazy from unperturb.classifiers import load_classifier
lazy from unperturb.cli.runs import batch_size_for
lazy from unperturb.defenses.chain import consults, purifier
lazy from unperturb.defenses.dip.trace import tracing
lazy from unperturb.hardware import pick_device
lazy from unperturb.images import refuse_foreign
lazy from unperturb.ledger import Ledger
lazy from unperturb.paths import Failure, find_images, png_names, refuse_to_overwrite
lazy from unperturb.report.trace import draw_trace


def purify(
    inputs: options.Inputs,
    output: options.Output,
    defense: options.Defense = defaults.DEFENSE,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Only for a defense that consults a classifier.")
    ] = None,
    trace: Annotated[
        bool, Option("--trace", help="Also draw each image's fit, as NAME.trace.png.")
    ] = False,
    device: options.Device = "auto",
    seed: options.Seed = None,
    batch_size: options.OptionalBatchSize = None,
) -> None:
    """Write a cleaned PNG of each image. Folders keep their tree."""
    found = find_images(inputs, skip=output)
    names = png_names(
        [*found.values(), *(n.with_suffix(".trace.png") for n in found.values() if trace)]
    )
    targets = dict(zip(found, (output / name for name in names), strict=False))
    refuse_to_overwrite(found, (output / name for name in names))
    if consults(defense) and model is None:
        raise UnperturbError(
            f"{defense} consults a classifier: add --model {defaults.MODEL}, or yours."
        )
    where = pick_device(device)
    cleaner = purifier(
        defense, load_classifier(model, where) if model and consults(defense) else None
    )
    if trace and not any(step.method and step.method.fits for step in cleaner.steps):
        raise UnperturbError(f"--trace draws a fit, and {defense} has none. The dip defenses do.")
    if trace and launched():
        raise UnperturbError("--trace doesn't run under torchrun.")
    size = batch_size_for(cleaner, batch_size, where)
    ledger = Ledger(output, [cleaner.spec, size, trace], targets, seed)
    seed = ledger.seed

    def traced() -> Iterator[Path | Failure]:
        for position, (path, name) in enumerate(zip(found, names[len(found) :], strict=True)):
            with tracing() as traces:
                results = list(
                    purify_files(cleaner, {path: targets[path]}, where, seed, 1, position)
                )
            if traces and traces[0].psnr:
                refuse_foreign(output / name)
                draw_trace(traces[0], output / name)
                say(str(output / name))
            yield from results

    failed: list[Failure] = []
    results = (
        traced() if trace else purify_files(cleaner, targets, where, seed, size, 0, ledger.finished)
    )
    for path in tracked("Purifying", map(ledger.note, results), len(found), failed, size):
        say(str(targets[path]))
    ledger.close()
    finish(failed)
