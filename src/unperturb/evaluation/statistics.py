"""Intervals, paired comparisons and ROC curves."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
lazy import scipy.special

Z = 1.959964


def wilson(share: float, n: int) -> list[float]:
    """The 95% Wilson interval. It is conservative for a mean of fractions."""
    centre = (share + Z**2 / (2 * n)) / (1 + Z**2 / n)
    half = Z * np.sqrt(share * (1 - share) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return [max(0.0, min(share, float(centre - half))), min(1.0, max(share, float(centre + half)))]


def paired(a: ArrayLike, b: ArrayLike) -> tuple[float, float, float]:
    """The mean of `a − b` on the same images, and its 95% interval (Agresti and Min, 2005)."""
    differences = np.asarray(a, float) - np.asarray(b, float)
    # Half an image is added to each of the four kinds of pair, so few images give a wide interval.
    n = len(differences) + 2
    centre = differences.sum() / n
    half = Z * np.sqrt(((differences**2).sum() + 1) / n - centre**2) / np.sqrt(n)
    return (
        float(differences.mean()),
        max(-1.0, float(centre - half)),
        min(1.0, float(centre + half)),
    )


def near_chance(right: int, n: int, classes: int) -> bool:
    """Within a tenth of the way from guessing to perfect; within half, if luck could explain it."""
    chance = 1 / classes
    skill = (right / n - chance) / (1 - chance)
    return skill <= 0.1 or (skill < 0.5 and bool(scipy.special.bdtrc(right - 1, n, chance) > 0.05))


def roc(clean: Sequence[float], attacked: Sequence[float]) -> tuple[float, list[list[float]]]:
    """The area under the curve, and its (false alarms, detections) at every threshold."""
    thresholds = np.append(np.unique([*clean, *attacked])[::-1], -np.inf)
    x, y = (
        1 - np.searchsorted(np.sort(s), thresholds, "right") / len(s) for s in (clean, attacked)
    )
    return float(np.trapezoid(y, x)), np.stack([x, y], 1).round(4).tolist()
