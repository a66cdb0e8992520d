"""The `certified` threat model: each defense as the denoiser of a smoothed classifier."""

import functools
from collections.abc import Sequence
from dataclasses import asdict

from unperturb.defenses.smoothing import Smoothing
from unperturb.evaluation.figures import Row, figure
from unperturb.evaluation.plan import CERTIFIED
from unperturb.evaluation.schedule import Schedule
from unperturb.streams import Progress

type Radii = list[float]
"""For each defense, one image's radius: 0 where the label is wrong or it abstains."""


def certify_all(
    schedule: Schedule, smoothing: Smoothing, progress: Progress, end: float
) -> list[Radii]:
    """Image by image, since a photo can take a minute, and as far as `end` allows."""

    def radii(position: int) -> Radii:
        batch, i = schedule.batch(position // schedule.size), position % schedule.size
        certify = functools.partial(smoothing.certify, image=batch.images[i])
        return [certify(s.defended, only=int(batch.labels[i])).radius for s in schedule.subjects]

    total = min(len(schedule.data), len(schedule.clean) * schedule.size)
    done: list[Radii] = []
    while len(done) < total and (
        pieces := schedule.next_pieces(CERTIFIED, range(len(done), total), radii, end)
    ):
        done += pieces
        progress(len(done), total)
    return done


def certified_row(smoothing: Smoothing, radii: Sequence[float], strengths: Sequence[float]) -> Row:
    """The share of images that are right and proven to stay so, at 0 and at each strength."""
    cases = [
        figure([radius > eps for radius in radii]) | {"threat": CERTIFIED, "eps": eps}
        for eps in sorted({0, *strengths})
    ]
    return asdict(smoothing) | {
        "largest_radius": smoothing.largest_radius,
        "radii": list(radii),
        "cases": cases,
    }
