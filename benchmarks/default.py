"""The default defense on the reporting photos, under an unaware attacker, on the 8-bit grid.

"Kept" is the defended accuracy over the undefended model's accuracy on the same photos, clean.
"""

import argparse
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from common import cached_images, parser, percent, table
from photo_sets import Photos
from small_sets import EPS, SmallSet
from torch import Tensor, nn

import unperturb
from unperturb.attacks import BPDA, fgsm
from unperturb.classifiers import as_shown
from unperturb.defenses.gradients import Transform
from unperturb.modules import predict
from unperturb.pixels import on_grid, psnr

CASES = ("clean", 0), ("fgsm", 1), ("fgsm", 2), ("fgsm", 4), ("pgd", 4)
OTHER_MODELS = {"timm/resnet50.a1_in1k": 100, "google/vit-base-patch16-224": 100}
LARGE_SIDE, LARGE_PHOTOS = 672, 40

type Row = Sequence[object]


def with_kept(right: Tensor, bare: Tensor) -> str:
    return f"{percent(right)} ({percent(right.sum() / bare.sum())})"


def rows_for(photos: Photos, cases: Sequence[tuple[str, int]]) -> Iterator[Row]:
    bare, purifier = photos.behind("none", "clean"), unperturb.purifier()
    title = f"`{photos.model_name}`, {photos.count} photos"
    yield [title, *(percent(photos.behind("none", *case)) for case in cases)]
    yield ["`default`", *(with_kept(photos.behind("default", *case), bare) for case in cases)]
    files = nn.Sequential(purifier, BPDA(on_grid), photos.judge)
    verdicts = (photos.right(f"files {purifier.spec}", files, *case) for case in cases)
    yield ["`purify`'s files", *(with_kept(right, bare) for right in verdicts)]


def headline(photos: Photos) -> None:
    first = replace(photos, count=min(50, photos.count))
    outputs = (unperturb.purifier()(first.examples(*case)) for case in CASES)
    decibels = (f"{psnr(on_grid(x), first.clean[0]).median():.1f}" for x in outputs)
    rows = [*rows_for(photos, CASES), [f"Median PSNR, {first.count} photos", *decibels]]
    table("Accuracy (kept)", ["", "Clean", "FGSM 1/255", "2/255", "4/255", "PGD 4/255"], rows)


def models(photos: Photos) -> None:
    others = (
        replace(photos, model_name=m, count=min(n, photos.count)) for m, n in OTHER_MODELS.items()
    )
    rows = (row for other in others for row in rows_for(other, (CASES[0], CASES[-1])))
    table("Models that it wasn't trained through", ["", "Clean", "PGD 4/255"], rows)


def large(photos: Photos) -> None:
    """Enlarged photos, attacked at full size through the model's resize."""
    model, (small, labels) = photos.model, replace(photos, count=LARGE_PHOTOS).clean
    clean = on_grid(F.interpolate(small, LARGE_SIDE, mode="bicubic"))
    attack = functools.partial(fgsm, model, clean, labels, eps=2 / 255)
    attacked = on_grid(cached_images(photos.work / "examples" / "large", attack)).to(clean.device)
    defended = unperturb.defend(model)
    ways: dict[str, tuple[Transform, nn.Module]] = {
        "No defense": (nn.Identity(), model),
        "`classify`": (defended.before_resize, defended),
        "`purify`'s files": (unperturb.purifier(), model),
    }

    def accuracy(before: Transform, classifier: nn.Module, images: Tensor) -> str:
        shown = torch.stack([as_shown(model, on_grid(before(x))[0]) for x in images.split(1)])
        return percent(predict(classifier, shown).argmax(1) == labels)

    rows = ([name, *(accuracy(*way, x) for x in (clean, attacked))] for name, way in ways.items())
    table(f"{len(labels)} photos of {LARGE_SIDE} pixels a side", ["", "Clean", "FGSM 2/255"], rows)


def small(photos: Photos) -> None:
    sets = [SmallSet(name, photos.data, photos.work, 1000, photos.device) for name in EPS]
    rows = (
        [d, *(percent(s.right("shipped", d, "clean")) for s in sets)] for d in ("none", "default")
    )
    table("1,000 clean images that aren't photos", ["", *EPS], rows)


def photos_parser(description: str | None) -> argparse.ArgumentParser:
    options = parser(description, "default")
    options.add_argument("--photos", type=int, default=400)
    options.add_argument("--quick", action="store_true", help="verdicts and PGD in bfloat16")
    return options


def main() -> None:
    tables = {f.__name__: f for f in (headline, models, large, small)}
    options = photos_parser(__doc__)
    options.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    a = options.parse_args()
    for name in a.tables:
        tables[name](Photos(a.data, a.work, a.device, a.photos, quick=a.quick))


if __name__ == "__main__":
    main()
