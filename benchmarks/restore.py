"""The tables of "compress, then restore", ours beside the paper's. Accuracy is in percent.

The attacker is unaware, except in the adaptive column.
"""

import argparse
import shutil
from collections.abc import Callable, Iterator, Sequence

import torch
from common import beside, machine, parser, percent, table, timed
from small_sets import CW, EPS, SmallSet

import unperturb
from unperturb.attacks.norms import length
from unperturb.hardware import pick_device

HEADING = ["", "Clean", "FGSM", "BIM", "DeepFool", "C&W", "Adaptive"]
# On ResNet-50: FGSM, BIM, DeepFool and C&W, without and with the defense.
PAPER = {
    "mnist": ((20, 5, 0, 0), (97, 98, 98, 98)),
    "fashion-mnist": ((13, 1, 0, 0), (81, 82, 88, 88)),
    "cifar10": ((23, 2, 18, 0), (71, 70, 87, 87)),
}
TRANSFER_EPS = {"mnist": 0.15, "fashion-mnist": 0.05, "cifar10": 0.005}
RESNET_CW = "carlini_wagner:steps=20,searches=2 then carlini_wagner:steps=100,searches=2"
RESNET_ATTACKS = "fgsm", "bim", "deepfool:candidates=4", RESNET_CW

type Row = Sequence[object]


def _row(
    s: SmallSet,
    kind: str,
    defense: str,
    attacks: Sequence[str],
    steps: int,
    paper: Sequence[object],
) -> list[str]:
    unaware = [percent(s.right(kind, defense, attack)) for attack in attacks]
    clean, adaptive = s.right(kind, defense, "clean"), s.robust(kind, defense, steps)
    return [percent(clean), *map(beside, unaware, paper), percent(adaptive)]


def shipped(s: SmallSet) -> Iterator[Row]:
    attacks = "fgsm", "bim", "deepfool", CW
    yield [f"{s.name}, no defense", *_row(s, "shipped", "none", attacks, 100, [None] * 4)]
    yield [f"`{s.spec}`", *_row(s, "shipped", s.spec, attacks, 100, PAPER[s.name][1])]
    distances = (length(s.examples("shipped", a) - s.test[0], "l2").median() for a in attacks[2:])
    yield ["Median L2 distance", "", "", "", *(f"{d:.2f}" for d in distances), ""]


def resnet50(s: SmallSet) -> Iterator[Row]:
    bare, theirs = PAPER[s.name]
    yield [f"{s.name}, no defense", *_row(s, "resnet50", "none", RESNET_ATTACKS, 15, bare)]
    for recipe, settings in (
        ("paper", {"steps": 400, "levels": {"mnist": 2, "fashion-mnist": 4}.get(s.name)}),
        ("default", {"steps": 100, "start": s.name}),
    ):
        spec = s.purifier("resnet50", recipe, **settings)
        levels = unperturb.Restorer.from_pretrained(spec).settings["levels"]
        yield [f"`{recipe}`, k = {levels}", *_row(s, "resnet50", spec, RESNET_ATTACKS, 15, theirs)]


def transfer(s: SmallSet) -> Iterator[Row]:
    eps = TRANSFER_EPS[s.name]
    for kind in "lenet", "googlenet", "resnet101":
        bare, ours = (
            [s.right(kind, defense, attack, eps) for attack in ("clean", "fgsm", "pgd:steps=10")]
            for defense in ("none", s.spec)
        )
        kept = min(right.sum() for right in ours) / bare[0].sum()
        pairs = (f"{percent(a)} → {percent(b)}" for a, b in zip(bare, ours, strict=True))
        yield [f"{s.name}, ε {eps}", kind, *pairs, percent(kept)]


def rivals(s: SmallSet) -> Iterator[Row]:
    attacks = [(attack, eps) for attack in ("fgsm", "bim") for eps in (s.eps / 2, s.eps)]
    minimal = "deepfool:steps=2", "deepfool", "carlini_wagner:steps=10,searches=3", CW
    cases = [("clean", s.eps), *attacks, *((attack, s.eps) for attack in minimal)]
    for title, kind, defense in (
        ("No defense", "shipped", "none"),
        ("ComDefend", "shipped", s.purifier("shipped", "comdefend", steps=500)),
        ("FGSM adversarial training", "fgsm-trained", "none"),
        ("`paper` recipe", "shipped", s.purifier("shipped", "paper", steps=500, levels=4)),
        (f"`{s.spec}`", "shipped", s.spec),
    ):
        cells = (percent(s.right(kind, defense, *case)) for case in cases)
        yield [title, *cells, percent(s.robust(kind, defense, 100))]


def scales(s: SmallSet) -> Iterator[Row]:
    for scale in 1, 2, 4:
        more = {"scale": scale} if scale > 1 else {}
        spec = s.purifier("shipped", "paper", steps=500, levels=4, **more)
        yield [scale, *(percent(s.right("shipped", spec, a)) for a in ("clean", "fgsm", "bim"))]


def five_minutes(s: SmallSet) -> Iterator[Row]:
    """`train purifier` with nothing but a budget."""
    shutil.rmtree(folder := s.work / s.name / "five-minutes", ignore_errors=True)
    model = unperturb.load_classifier(s.name, s.device)
    restorer, seconds = timed(
        lambda: unperturb.train_purifier(model, s.source("train"), folder, budget=300)
    )
    cells = (percent(s.right("shipped", str(folder), a)) for a in ("clean", "fgsm", "bim"))
    yield [f"{seconds:.0f}", restorer.record["curve"][-1]["step"], *cells]


FASHION = ["fashion-mnist"]
TABLES: dict[str, tuple[Callable[[SmallSet], Iterator[Row]], list[str], list[str]]] = {
    "shipped": (shipped, list(EPS), HEADING),
    "resnet50": (resnet50, list(EPS), HEADING),
    "transfer": (transfer, list(EPS), ["", "Classifier", "Clean", "FGSM", "PGD", "Least kept"]),
    "rivals": (
        rivals,
        FASHION,
        [
            *("", "Clean", "FGSM 0.05", "FGSM 0.1", "BIM 0.05", "BIM 0.1"),
            *("DeepFool, 2", "DeepFool, 50", "C&W, 10", "C&W, full", "Adaptive"),
        ],
    ),
    "scales": (scales, FASHION, ["Scale", "Clean", "FGSM", "BIM"]),
    "five-minutes": (five_minutes, FASHION, ["Seconds", "Steps", "Clean", "FGSM", "BIM"]),
}


def small_sets_parser(description: str | None) -> argparse.ArgumentParser:
    options = parser(description, "restore")
    options.add_argument("--images", type=int, default=1000)
    options.add_argument("--sets", nargs="+", choices=EPS, default=list(EPS))
    return options


def main() -> None:
    options = small_sets_parser(__doc__)
    options.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    a = options.parse_args()
    print(machine(pick_device(a.device)))
    for name in a.tables:
        rows_for, names, heading = TABLES[name]
        sets = [SmallSet(n, a.data, a.work, a.images, a.device) for n in names if n in a.sets]
        with torch.no_grad():
            table(f"{name}, {a.images} images", heading, (r for s in sets for r in rows_for(s)))


if __name__ == "__main__":
    main()
