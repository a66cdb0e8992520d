"""Numbers as people read them."""

from collections.abc import Mapping
from typing import Any

NORM_NAMES = {"linf": "L∞", "l2": "L2"}


def percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def strength(eps: float | None, norm: str) -> str:
    if eps is None:
        return "smallest found"
    levels = eps * 255
    whole = norm == "linf" and 0 < eps < 1 and abs(levels - round(levels)) < 1e-4
    return f"{NORM_NAMES[norm]} {f'{round(levels)}/255' if whole else f'{eps:.4g}'}"


def accuracy(figure: Mapping[str, Any]) -> str:
    """A figure with its 95% interval."""
    low, high = (f"{100 * end:.1f}" for end in figure["interval"])
    return f"{'≤ ' * figure['upper_bound']}{percent(figure['accuracy'])} ({low}–{high})"


def duration(seconds: float) -> str:
    for unit, size in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return (
        f"{seconds:.0f} s"
        if seconds >= 10
        else f"{seconds:.1f} s"
        if seconds >= 1
        else f"{1000 * seconds:.3g} ms"
    )
