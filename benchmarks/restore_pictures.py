"""The pictures of "compress, then restore": accuracy against k and strength, and the grid.

They show the shipped classifiers and purifiers, under an unaware attacker.
"""

from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from restore import small_sets_parser
from small_sets import CW, SmallSet

import unperturb
from unperturb.classifiers import class_name
from unperturb.drawing import COLOURS, save_png, show, tidy
from unperturb.modules import predict

LEVELS = (2, 3, 4, 6, 8, 16, 32)
SHARES = (1 / 4, 1 / 2, 1)
NAMES = {"fgsm": "FGSM", "bim": "BIM", "deepfool": "DeepFool", CW: "C&W"}


def _accuracy(s: SmallSet, defense: str, attack: str, eps: float | None = None) -> float:
    return 100 * float(s.right("shipped", defense, attack, eps).float().mean())


def against_levels(axes: Axes, s: SmallSet) -> None:
    cases = {"clean": ("clean", s.eps)} | {f"ε {s.eps * x:g}": ("fgsm", s.eps * x) for x in SHARES}
    for (label, case), colour in zip(cases.items(), COLOURS):
        values = [_accuracy(s, f"quantize:levels={k}", *case) for k in LEVELS]
        axes.plot([str(k) for k in LEVELS], values, ".-", color=colour, label=label)
    axes.set(title="Compression alone, FGSM", xlabel="Levels, k", ylabel=f"{s.name}, accuracy in %")


def against_strength(axes: Axes, s: SmallSet, attack: str) -> None:
    ticks: list[float] = [s.eps * share for share in SHARES]
    cases = [(attack, eps) for eps in ticks]
    if attack == "deepfool":
        ticks, cases = (
            [1, 2, 50],
            [(a, s.eps) for a in (*(f"{attack}:steps={n}" for n in (1, 2)), attack)],
        )
    elif attack == CW:
        ticks = [3, 10, 30]
        cases = [(f"carlini_wagner:steps={n},searches=3", s.eps) for n in ticks]
    for (label, defense), colour in zip({"restore": s.spec, "no defense": "none"}.items(), COLOURS):
        values = [_accuracy(s, defense, *case) for case in (("clean", s.eps), *cases)]
        axes.plot([f"{t:g}" for t in (0, *ticks)], values, ".-", color=colour, label=label)
    axes.set(title=NAMES[attack], xlabel="ε" if attack in ("fgsm", "bim") else "Iterations")


def curves(sets: list[SmallSet], path: Path) -> None:
    figure = Figure((13, 2.7 * len(sets)), layout="constrained")
    for row, s in zip(figure.subplots(len(sets), 5, sharey=True, squeeze=False), sets):
        against_levels(row[0], s)
        for axes, attack in zip(row[1:], NAMES, strict=True):
            against_strength(axes, s, attack)
        for axes in row:
            tidy(axes)
        for axes in row[:2]:
            axes.legend(frameon=False, fontsize=8)
    save_png(figure, path)


def grid(sets: list[SmallSet], path: Path) -> None:
    """The first test images, one for each attack, each under the label that the model gives it."""
    figure = Figure((4.4 * len(sets), 5.6), layout="constrained")
    for part, s in zip(figure.subfigures(1, len(sets), squeeze=False)[0], sets, strict=True):
        model = s.classifier("shipped")
        restorer = unperturb.Restorer.from_pretrained(s.name).to(s.test[0].device)
        part.suptitle("Clean, attacked, compressed, restored")
        for i, (row, attack) in enumerate(zip(part.subplots(4, 4), NAMES, strict=True)):
            attacked = s.examples("shipped", attack)[i : i + 1]
            clean = s.test[0][i : i + 1]
            images = torch.cat([clean, attacked, restorer.compress(attacked), restorer(attacked)])
            for axes, image, label in zip(row, images, predict(model, images).argmax(1).tolist()):
                show(axes, image, class_name(model, label))
            row[0].set_ylabel(NAMES[attack])
    save_png(figure, path)


def main() -> None:
    options = small_sets_parser(__doc__)
    options.add_argument("--output", type=Path, default=Path("docs/pictures"))
    a = options.parse_args()
    sets = [SmallSet(name, a.data, a.work, a.images, a.device) for name in a.sets]
    curves(sets, a.output / "restore-curves.png")
    grid(sets, a.work / "grid.png")


if __name__ == "__main__":
    main()
