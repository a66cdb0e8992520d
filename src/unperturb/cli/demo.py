from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option
lazy import matplotlib
lazy import torch

from unperturb import defaults
from unperturb.cli import options
from unperturb.cli.terminal import columns, progress_bar, say
from unperturb.errors import UnperturbError
lazy from unperturb.attacks.grid import file_eps
lazy from unperturb.classifiers import Classifier, as_shown, class_name, load_classifier
lazy from unperturb.defenses import defend
lazy from unperturb.demonstration import demonstrate
lazy from unperturb.evaluation.words import strength
lazy from unperturb.images import read_picture, refuse_foreign
lazy from unperturb.modules import device_of
lazy from unperturb.paths import refuse_to_overwrite
lazy from unperturb.pixels import on_grid
lazy from unperturb.report.demo import draw_demo
lazy from unperturb.seeds import fresh_seed, seeded


def demo(
    photo: Annotated[
        Path | None, Argument(metavar="[PHOTO]", help="By default, Matplotlib's sample photo.")
    ] = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The PNG to write, or its folder.")
    ] = Path("demo.png"),
    eps: Annotated[str, Option(metavar="E", help="The attack's strength.")] = "2/255",
    model: options.Model = defaults.MODEL,
    defense: options.Defense = defaults.DEFENSE,
    device: options.Device = "auto",
    seed: options.Seed = None,
) -> None:
    """Attack a photo, defend it, show the three labels and draw a picture."""
    output = output / "demo.png" if output.is_dir() or not output.suffix else output
    if output.suffix.lower() != ".png":
        raise UnperturbError(f"The picture is a PNG, so call it {output.with_suffix('.png')}.")
    refuse_to_overwrite([photo] if photo else [], [output])
    refuse_foreign(output)
    size = file_eps(eps)
    classifier = load_classifier(model, device)
    defended = defend(classifier, defense)
    original = _read(photo, classifier).to(device_of(classifier))
    with progress_bar("Attacking and defending"), seeded(fresh_seed() if seed is None else seed):
        shown = demonstrate(defended, original, size)
    images, took = shown.images, shown.seconds
    confidences, labels = (t.tolist() for t in shown.logits.softmax(1).max(1))
    captions = [
        f"{class_name(classifier, i)} ({p:.0%})" for i, p in zip(labels, confidences, strict=True)
    ]
    notes = "", f"FGSM, {strength(size, 'linf')}", f"{defended.purifier.name}, {took:.2g} s"
    columns(list(zip(("Original", "Attacked", "Cleaned"), captions, notes, strict=True)))
    if labels[1] == labels[0]:
        say("The attack didn't change the label: try a larger --eps.")
    elif labels[2] != labels[0]:
        say("The defense didn't bring the original label back.")
    draw_demo(images, captions, notes, [label == labels[0] for label in labels], size, output)
    say(f"Wrote {output}. This attacker didn't know of the defense; `evaluate` tests one who does.")


def _read(photo: Path | None, model: Classifier) -> torch.Tensor:
    if photo is None:
        # The sample is a portrait, and is squeezed into a square so that none of it is cut off.
        sample = read_picture(Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg"))
        square = torch.nn.functional.interpolate(sample.colour[None], 224, mode="area")
        return on_grid(replace(model.input, crop=1).prepare(square))
    try:
        return as_shown(model, read_picture(photo).on_white())[None]
    except UnperturbError as error:
        raise UnperturbError(f"Can't read {photo}: {error}") from None
