from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from unperturb.cli import options
from unperturb.cli.terminal import columns, complain, finish, name_failure, progress_bar, say
lazy from unperturb.classifiers import load_classifier
lazy from unperturb.datasets import as_dataset, class_names_in, unlabelled
lazy from unperturb.paths import Failure
lazy from unperturb.stored import Stored
lazy from unperturb.training.card import figure_rows
lazy from unperturb.training.classifier import train_classifier
lazy from unperturb.training.purifier import train_purifier

app = Typer(help="Train a purifier for a frozen classifier, or a classifier.", no_args_is_help=True)

Budget = Annotated[
    str | None, Option(metavar="TIME", help="Such as 90s, 5m or 2h. Without it or --steps, 10m.")
]
Steps = Annotated[int | None, Option(metavar="N", min=1, help="Stop after this many batches.")]
Flip = Annotated[
    bool, Option("--flip", help="Also learn from mirrored images, if they mean the same.")
]
Holdout = Annotated[
    int | None,
    Option(metavar="N", min=0, help="Images kept for validation. By default a tenth, up to 1,000."),
]
BatchSize = Annotated[
    int | None, Option(metavar="N", min=2, help="Images in a step. By default, chosen by size.")
]


@app.command()
def purifier(
    data: options.Data,
    model: options.Model,
    output: options.Output = Path("purifier"),
    recipe: Annotated[
        str, Option(metavar="NAME", help="default, hardened, denoiser, paper or comdefend.")
    ] = "default",
    eps: Annotated[
        str | None,
        Option(metavar="E", help="The largest L∞ attack to expect. By default 8/255; 0.1 if grey."),
    ] = None,
    sigma: Annotated[
        float | None, Option(metavar="S", help="The noise that a denoiser learns. By default 0.25.")
    ] = None,
    levels: Annotated[
        int | None, Option(metavar="K", help="Levels to compress to. By default, chosen by trial.")
    ] = None,
    scale: Annotated[int, Option(metavar="1|2|4", help="Restore at this scale, and shrink.")] = 1,
    start: Annotated[
        str | None, Option(metavar="NAME", help="Train on from shipped weights or a folder.")
    ] = None,
    no_labels: Annotated[
        bool,
        Option("--no-labels", help="DATA's subfolders aren't classes: use the model's labels."),
    ] = False,
    flip: Flip = False,
    shift: Annotated[
        bool, Option(help="Move images by a few pixels. Do without, if yours are always centred.")
    ] = True,
    budget: Budget = None,
    steps: Steps = None,
    holdout: Holdout = None,
    split: options.Split = "train",
    limit: options.Limit = None,
    device: options.Device = "auto",
    seed: options.Seed = None,
    batch_size: BatchSize = None,
) -> None:
    """Train a purifier for a frozen classifier. Run it again to go on after a kill."""
    allowed = None if budget is None else options.seconds(budget)
    classifier = load_classifier(model, device)
    source = unlabelled(Path(data)) if no_labels and Path(data).is_dir() else data
    dataset = as_dataset(source, classifier, split=split, need_labels=False)[:limit]
    if not dataset.labelled:
        complain("These images have no labels, so the classifier's own are used.")
    failed: list[Failure] = []
    with progress_bar("Training") as progress:
        network = train_purifier(
            classifier,
            dataset,
            output,
            recipe=recipe,
            eps=eps,
            sigma=sigma,
            levels=levels,
            scale=scale,
            start=start,
            flip=flip,
            shift=shift,
            budget=allowed,
            steps=steps,
            holdout=holdout,
            batch_size=batch_size,
            seed=seed,
            progress=progress,
            skipped=lambda failure: _skip(failure, failed),
        )
    _show(network, output, "--defense")
    finish(failed)


@app.command()
def classifier(
    data: options.Data,
    output: options.Output = Path("classifier"),
    architecture: Annotated[
        str, Option(metavar="NAME", help="small, lenet, googlenet, resnet50 or resnet101.")
    ] = "small",
    start: Annotated[
        str | None, Option(metavar="NAME", help="Fine-tune this model, of the same architecture.")
    ] = None,
    classes: Annotated[
        str, Option(metavar="A,B,...", help="The classes' names in order, if DATA has none.")
    ] = "",
    size: Annotated[
        int | None,
        Option(metavar="PIXELS", help="The input's side. By default the images', or 224."),
    ] = None,
    label_smoothing: Annotated[float, Option(metavar="SHARE", help="Such as 0.1.")] = 0.0,
    adversarial: Annotated[
        str | None, Option(metavar="fgsm|pgd", help="Learn from this attack's examples.")
    ] = None,
    eps: Annotated[str | None, Option(metavar="E", help="That attack's L∞ strength.")] = None,
    flip: Flip = False,
    budget: Budget = None,
    steps: Steps = None,
    holdout: Holdout = None,
    split: options.Split = "train",
    limit: options.Limit = None,
    device: options.Device = "auto",
    seed: options.Seed = None,
    batch_size: BatchSize = None,
) -> None:
    """Train a classifier. Run it again to go on after a kill."""
    allowed = None if budget is None else options.seconds(budget)
    names = (
        [name.strip() for name in classes.split(",")] if classes else class_names_in(data, split)
    )
    failed: list[Failure] = []
    with progress_bar("Training") as progress:
        network = train_classifier(
            as_dataset(data, names, split=split)[:limit],
            output,
            architecture=architecture,
            start=start,
            classes=names,
            size=size,
            flip=flip,
            label_smoothing=label_smoothing,
            adversarial=adversarial,
            eps=eps,
            budget=allowed,
            steps=steps,
            holdout=holdout,
            batch_size=batch_size,
            device=device,
            seed=seed,
            progress=progress,
            skipped=lambda failure: _skip(failure, failed),
        )
    _show(network, output, "--model")
    finish(failed)


def _skip(failure: Failure, failed: list[Failure]) -> None:
    failed.append(failure)
    name_failure(failure)


def _show(network: Stored, output: Path, option: str) -> None:
    if figures := network.record["validation"]:
        say(f"On {network.record['held_out']:,} held-out images:")
        columns([(f"  {name}", value) for name, value in figure_rows(figures)])
    name = output if len(output.parts) > 1 else f"./{output}"
    say(f"Wrote {output}, with a card and curves. Use it as {option} {name}")
