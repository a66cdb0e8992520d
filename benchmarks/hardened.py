"""Attacks the shipped hardened purifiers, knowing all about them. Use a GPU.

Each column is the worst case for each image over its own attacks and all those to its left.
AutoAttack takes as long as the rest together, so it can be given fewer images.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from common import cached, machine, percent, table
from matplotlib.figure import Figure
from pyautoattack import AutoAttack
from restore import small_sets_parser
from small_sets import SmallSet
from torch import Tensor, nn

import unperturb
from unperturb.attacks import apgd
from unperturb.attacks.contract import check_examples
from unperturb.classifiers import class_name
from unperturb.drawing import save_png, show
from unperturb.evaluation.words import strength
from unperturb.hardware import pick_device
from unperturb.modules import predict
from unperturb.pixels import psnr
from unperturb.seeds import seeded
from unperturb.specs import number

RESTARTS, SHOWN, CPU_BATCH = 3, 8, 125

type Row = Sequence[object]
type Attack = Callable[[nn.Module, Tensor, Tensor, float], Tensor]


def hardened(s: SmallSet) -> str:
    return f"{s.spec}-hardened"


def restarted(model: nn.Module, images: Tensor, labels: Tensor, eps: float) -> Tensor:
    return apgd(model, images, labels, eps=eps, restarts=RESTARTS)


def autoattack(model: nn.Module, images: Tensor, labels: Tensor, eps: float) -> Tensor:
    """The authors' standard set: APGD with both losses, FAB, and Square with 5,000 queries."""
    attack = AutoAttack(model, eps=eps, seed=0, device=images.device)
    attacked: Tensor = attack.run_standard_evaluation(images, labels, batch_size=len(images))[0]
    return attacked


def survivors(s: SmallSet, attack: Attack, standing: Tensor, eps: float) -> list[bool]:
    defended = unperturb.defend(s.classifier("shipped"), hardened(s))
    images, labels = (t[: len(standing)][standing] for t in s.test)
    if len(images):
        with seeded(0):
            attacked = attack(defended, images, labels, eps).to(images)
        check_examples(attacked, images, eps, "linf")
        held = predict(defended, attacked).argmax(1) == labels
        standing = standing.masked_scatter(standing, held.cpu())
    return standing.tolist()


def kept_survivors(
    s: SmallSet, attack: Attack, standing: Tensor, eps: float, folder: Path
) -> Tensor:
    path = folder / f"{attack.__name__}-{len(standing)}.json"
    return torch.tensor(cached(path, functools.partial(survivors, s, attack, standing, eps)))


def robust(s: SmallSet, checked: int, strengths: Sequence[float]) -> Iterator[Row]:
    size = CPU_BATCH if s.test[0].is_cpu else s.count
    for eps in strengths or (s.eps, *[8 / 255] * (s.name == "cifar10")):
        folder = s.work / s.name / f"hardened-{eps:.4f}-{s.count}"
        model, spec = unperturb.load_classifier(s.name, s.device), hardened(s)
        results = unperturb.evaluate(
            model, s.test, spec, eps=eps, output=folder, seed=0, batch_size=size
        )
        unperturb.write_report(results, folder / "report.html")
        ours, checks = results["defenses"][1], results["checks"]
        columns = [torch.tensor(case["correct"]) > 0 for case in ours["worst_cases"]]
        columns.append(kept_survivors(s, restarted, columns[-1], eps, folder))
        given = columns[-1][:checked]
        held = kept_survivors(s, autoattack, given, eps, folder)
        yield [
            f"{s.name}, {strength(eps, 'linf')}",
            f"{100 * ours['clean']['accuracy']:.1f}",
            *map(percent, columns),
            f"{int(given.sum())} → {int(held.sum())} of {len(held)}",
            f"{sum(check['passed'] for check in checks)} of {len(checks)}",
        ]


def faithful(s: SmallSet) -> Iterator[Row]:
    images, spec = s.test[0], hardened(s)
    rounding = f"quantize:levels={2 if s.name == 'mnist' else 4}"
    decibels = (psnr(unperturb.purifier(d)(images), images).mean() for d in (spec, rounding))
    pairs = [
        [s.right("lenet", d, "clean"), s.right("lenet", d, "bim"), s.robust("lenet", d)]
        for d in ("none", spec)
    ]
    changes = (f"{percent(a)} → {percent(b)}" for a, b in zip(*pairs, strict=True))
    yield [s.name, *(f"{d:.1f}" for d in decibels), *changes]


def draw(sets: list[SmallSet], path: Path) -> None:
    """Only outputs, each under the classifier's label: for a clean image, then an attacked one."""
    figure = Figure((1.2 * SHOWN, 2.8 * len(sets)), layout="constrained")
    rows = iter(figure.subplots(2 * len(sets), SHOWN))
    for s in sets:
        defended = unperturb.defend(s.classifier("shipped"), hardened(s))
        images, labels = (t[:SHOWN] for t in s.test)
        with seeded(0):
            attacked = apgd(defended, images, labels, eps=s.eps, early_stop=False)
        for title, inputs, row in zip(("clean", "attacked"), (images, attacked), rows):
            found = predict(defended, inputs).argmax(1).tolist()
            for axes, image, label in zip(row, defended.purifier(inputs), found, strict=True):
                show(axes, image, class_name(defended.model, label))
            row[0].set_ylabel(f"from {title}")
    save_png(figure, path)


ATTACKERS = "Unaware", "Black-box", "Adaptive", f"{RESTARTS} restarts", "AutoAttack"
HEADINGS = {
    "robust": ["", "Clean", *ATTACKERS, "Self-checks passed"],
    "faithful": ["", "PSNR", "Rounding's", "LeNet: clean", "BIM", "Adaptive APGD"],
}


@torch.no_grad()
def main() -> None:
    options = small_sets_parser(__doc__)
    options.add_argument("--tables", nargs="*", choices=HEADINGS, default=list(HEADINGS))
    options.add_argument("--autoattack", type=int, default=1000, help="images for AutoAttack")
    options.add_argument("--eps", nargs="+", type=number, default=[], help="not each set's own")
    options.add_argument("--picture", type=Path, help="where to draw the outputs")
    a = options.parse_args()
    print(machine(pick_device(a.device)))
    sets = [SmallSet(name, a.data, a.work, a.images, a.device) for name in a.sets]
    for name in a.tables:
        parts = (robust(s, a.autoattack, a.eps) if name == "robust" else faithful(s) for s in sets)
        table(f"{name}, {a.images} images", HEADINGS[name], (r for part in parts for r in part))
    if a.picture:
        draw(sets, a.picture)


if __name__ == "__main__":
    main()
