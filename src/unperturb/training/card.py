"""What a trained folder says of itself: a card and its curves."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from unperturb.drawing import COLOURS, save_png, tidy
from unperturb.stored import Stored
from unperturb.training.loop import Figures

CURVES = "curves.png"
NOT_ACCURACY = ("step", "seconds", "loss", "psnr")
MEANINGS = {
    "clean": "Accuracy on clean images",
    "fgsm": "Accuracy under FGSM, attacker unaware of any defense",
    "bim": "Accuracy under ten steps of BIM, attacker unaware of any defense",
    "adaptive": "Accuracy under twenty steps of PGD through the purifier",
    "noisy": "Accuracy on images with the noise added",
    "psnr": "PSNR on images that aren't attacked",
}


def figure_rows(figures: Figures) -> list[tuple[str, str]]:
    return [
        (MEANINGS[name], f"{value:.1f} dB" if name == "psnr" else f"{value:.1%}")
        for name, value in figures.items()
    ]


def card_for(network: Stored) -> str:
    record, last = network.record, network.record["curve"][-1]
    facts = network.settings | record
    hidden = "curve", "validation", "class_names", "mean", "std"
    shown = {key: value for key, value in facts.items() if key not in hidden and value is not None}
    lines = [
        "---\nlibrary_name: unperturb\n---\n",
        f"# A {network.kind}, trained with unperturb\n",
        f"It was trained for {last['step']:,} steps, in {last['seconds']:.0f} s. The terms of its "
        "training data apply to it.\n",
        "| Setting | Value |\n|---|---|",
        *(f"| {key} | {_as_text(value)} |" for key, value in shown.items()),
    ]
    if record["validation"]:
        lines += [
            f"\n## On {record['held_out']:,} images held out from training\n",
            "These guided the training, so measure on other images with `unperturb evaluate`.\n",
            "| Figure | Value |\n|---|---|",
            *(f"| {name} | {value} |" for name, value in figure_rows(record["validation"])),
        ]
    return "\n".join(lines) + "\n"


def _as_text(value: object) -> str:
    """A user's file name, as text that Markdown doesn't act on."""
    return "".join(f"&#{ord(c)};" if c in "<>&|[]*_`\\\n" else c for c in str(value))


def draw_curves(curve: Sequence[Figures], path: Path) -> None:
    names = [name for name in curve[-1] if name not in NOT_ACCURACY]
    panels = {"Training loss": ["loss"], "Validation accuracy, %": names}
    panels |= {"PSNR without an attack, dB": ["psnr"] * ("psnr" in curve[-1])}
    panels = {title: lines for title, lines in panels.items() if lines}
    figure = Figure((4.2 * len(panels), 3.4), layout="constrained")
    steps = [point["step"] for point in curve]
    (row,) = figure.subplots(1, len(panels), squeeze=False)
    for axes, (title, lines) in zip(row, panels.items(), strict=True):
        for name, colour in zip(lines, COLOURS):
            values = [point[name] * (100 if name in names else 1) for point in curve]
            axes.plot(steps, values, ".-", color=colour, label=name)
        axes.set(title=title, xlabel="Step")
        tidy(axes)
        if lines is names:
            axes.legend(frameon=False)
    save_png(figure, path)
