"""Accuracy against time for every defense and for ART's preprocessors, under unaware FGSM.

Time it on an idle machine.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from art.defences import preprocessor as art
from common import TUNING_ROWS, cached, machine, percent, table, timed
from default import photos_parser
from dip_fits import seconds_a_step
from matplotlib.figure import Figure
from photo_sets import Photos
from torch import Tensor, nn

import unperturb
from unperturb.drawing import COLOURS, save_png, tidy
from unperturb.modules import device_of, predict

CASES = ("clean", 0), ("fgsm", 2), ("fgsm", 4)
WEIGHTLESS = "jpeg:quality=25+views", "avif:quality=30+views"
OURS = (
    *("none", "default", "default:views=1", "dip-fast", "lowpass", "lowpass-vote"),
    *("quantize", "median", "jpeg", "webp", "avif", "tv", "resize-pad", "views"),
    *WEIGHTLESS,
)
REPRODUCTION = Path("docs/benchmarks.md")
# Each reference method's column in that page's tables of accuracy and of effort.
COLUMNS = {"dip": (4, 3), "dip-adaptive": (5, 5), "dip-adaptive:restarts=true": (5, 4)}
RANGE = {"clip_values": (0.0, 1.0)}
# Each preprocessor with the values of its setting, and how many photos it is tuned and scored on.
PEERS: dict[str, tuple[Callable[[float], object], tuple[float, ...], int, int]] = {
    "JpegCompression": (
        lambda v: art.JpegCompression(quality=v, **RANGE),
        (10, 15, 25, 40),
        100,
        400,
    ),
    "SpatialSmoothing": (lambda v: art.SpatialSmoothing(v, **RANGE), (3, 5, 7), 100, 400),
    "FeatureSqueezing": (lambda v: art.FeatureSqueezing(bit_depth=v, **RANGE), (2, 3, 4), 100, 400),
    "GaussianAugmentation": (
        lambda v: art.GaussianAugmentation(v, False, apply_fit=False, apply_predict=True, **RANGE),
        (0.05, 0.1, 0.15),
        100,
        400,
    ),
    "TotalVarMin": (lambda v: art.TotalVarMin(prob=v, **RANGE), (0.3, 0.7), 8, 30),
}


@dataclass(frozen=True)
class Point:
    name: str
    group: str
    photos: int
    accuracies: list[str]
    seconds: float


class Peer(nn.Module):
    def __init__(self, name: str, value: float) -> None:
        super().__init__()
        self.preprocessor = PEERS[name][0](value)

    def forward(self, images: Tensor) -> Tensor:
        np.random.seed(0)
        output = self.preprocessor(images.permute(0, 2, 3, 1).cpu().numpy())[0]  # type: ignore[operator]
        return torch.from_numpy(output).permute(0, 3, 1, 2).to(images)


def seconds(photos: Photos, name: str, defended: nn.Module, count: int = 16) -> float:
    """For one attacked photo, with the classifier in float32."""
    images = replace(photos, count=16).examples("fgsm", 2)[:count]

    def measure() -> float:
        defended(images[:1])
        return timed(functools.partial(predict, defended, images))[1] / count

    return float(cached(photos.work / "seconds" / f"{name}.json", measure))


def theirs(photos: Photos, name: str) -> tuple[list[float], list[Tensor]]:
    """For each strength, the setting that does best on the tuning photos."""
    _, values, tuned_on, scored_on = PEERS[name]
    tuning = replace(photos, skip=0, count=min(tuned_on, TUNING_ROWS))

    def right(on: Photos, value: float, case: tuple[str, int]) -> Tensor:
        return on.right(f"{name} {value}", nn.Sequential(Peer(name, value), on.judge), *case)

    best = [max(values, key=lambda v: int(right(tuning, v, case).sum())) for case in CASES[1:]]
    scored = replace(photos, count=min(scored_on, photos.count))
    return best, [right(scored, v, case) for v, case in zip([best[0], *best], CASES, strict=True)]


def reference_fits(photos: Photos) -> list[Point]:
    """Read from dipdefend.py's tables. Their steps are priced at what one takes here."""
    rows = re.findall(r"^\| ε = 8, (\d+) photos.*?\|(.*)", REPRODUCTION.read_text(), re.M)
    right, steps = ([cell.split()[0] for cell in row.split("|")[:-1]] for _, row in rows)
    count, pace = int(rows[0][0]), seconds_a_step(photos.clean[0][:1])
    return [
        Point(name, "reference", count, ["", right[in_accuracy], ""], int(steps[in_effort]) * pace)
        for name, (in_accuracy, in_effort) in COLUMNS.items()
    ]


def draw(points: list[Point], path: Path) -> None:
    figure = Figure((9, 5.2), layout="constrained")
    axes = figure.subplots()
    groups = {
        "default": "unperturb's default",
        "ours": "unperturb's others",
        "art": "ART, best setting",
        "reference": "DIPDefend as published (40 photos, paper ε 8)",
    }
    placed = []
    for (group, label), colour, marker in zip(groups.items(), COLOURS, "*osD"):
        own = [(p.seconds, float(p.accuracies[1]), p.name) for p in points if p.group == group]
        size = 140 if marker == "*" else 30
        axes.scatter(
            [p[0] for p in own], [p[1] for p in own], size, colour, marker=marker, label=label
        )
        placed += [(*point, colour) for point in own]
    # The fast defenses crowd together, so their names are spread out in a column beside them.
    crowd = sorted((p for p in placed if p[0] < 1), key=lambda p: p[1])
    for (x, y, name, colour), height in zip(crowd, np.linspace(5, 95, len(crowd))):
        line = {"arrowstyle": "-", "color": colour, "alpha": 0.3, "relpos": (0, 0.5)}
        axes.annotate(
            name, (x, y), (1.2, height), color=colour, fontsize=8, va="center", arrowprops=line
        )
    for x, y, name, colour in set(placed) - set(crowd):
        axes.annotate(
            name,
            (x, y),
            (0, 6 if "restarts" in name else -12),
            textcoords="offset points",
            color=colour,
            fontsize=8,
            ha="center",
        )
    axes.margins(x=0.1)
    axes.set(xscale="log", ylim=(0, 100), xlabel="Seconds a photo, classifier included")
    axes.set(ylabel="Accuracy in %", title="ResNet-50 under FGSM at 2/255, attacker unaware")
    axes.legend(loc="lower right", frameon=False, fontsize=9)
    tidy(axes)
    save_png(figure, path)


@torch.no_grad()
def main() -> None:
    options = photos_parser(__doc__)
    options.add_argument("--output", type=Path, default=Path("docs/pictures/field.png"))
    options.add_argument("--untimed", action="store_true", help="only make and keep the verdicts")
    a = options.parse_args()
    photos = Photos(a.data, a.work, a.device, a.photos, quick=a.quick)
    peers = {name: theirs(photos, name) for name in PEERS}
    own = {spec: [percent(photos.behind(spec, *case)) for case in CASES] for spec in OURS}
    if a.untimed:
        return
    print(machine(device_of(photos.model)))
    points = []
    for spec in OURS:
        defended = unperturb.defend(photos.model, spec)
        group = "default" if spec.startswith("default") else "ours"
        time = seconds(photos, defended.purifier.spec, defended)
        points.append(Point(spec, group, photos.count, own[spec], time))
    for name, (best, verdicts) in peers.items():
        defended_by_peer = nn.Sequential(Peer(name, best[0]), photos.model)
        time = seconds(photos, name, defended_by_peer, 2 if name == "TotalVarMin" else 16)
        title = f"{name} ({', '.join(map(str, dict.fromkeys(best)))})"
        points.append(Point(title, "art", len(verdicts[0]), list(map(percent, verdicts)), time))
    points += reference_fits(photos)
    rows = [
        [
            f"ART's {p.name}" if p.group == "art" else f"`{p.name}`",
            p.photos,
            *p.accuracies,
            f"{p.seconds:.3g}",
        ]
        for p in points
    ]
    table("Accuracy", ["Defense", "Photos", "Clean", "2/255", "4/255", "Seconds"], rows)
    draw(points, a.output)


if __name__ == "__main__":
    main()
