"""DIPDefend's stopping rule: stop when the smoothed PSNR to the input first falls."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from unperturb.errors import UnperturbError


@dataclass(frozen=True)
class Rule:
    """Second-order exponential smoothing, with `alpha` for the level and `beta` for the trend."""

    alpha: float
    beta: float

    def __post_init__(self) -> None:
        if not (0 < self.alpha <= 1 and 0 < self.beta <= 1):
            raise UnperturbError(
                f"alpha and beta must lie in (0, 1], not {self.alpha} and {self.beta}."
            )

    @property
    def name(self) -> str:
        mode = next((number for number, rule in MODES.items() if rule == self), None)
        return f"mode {mode}" if mode else f"α {self.alpha:g}, β {self.beta:g}"

    def smooth(self, s: float, b: float, p: float) -> tuple[float, float]:
        """The next level and trend, from level `s`, trend `b` and this step's PSNR `p`."""
        level = self.alpha * p + (1 - self.alpha) * (s + b)
        return level, self.beta * (level - s) + (1 - self.beta) * b

    def curve(self, psnrs: Iterable[float]) -> list[float]:
        """The smoothed PSNR at every step."""
        states = itertools.accumulate(
            psnrs, lambda sb, p: self.smooth(sb[0], sb[1], p), initial=(0.0, 0.0)
        )
        return [s for s, _ in states][1:]


MODES = {1: Rule(0.01, 0.01), 2: Rule(0.01, 0.001), 3: Rule(0.001, 0.01), 4: Rule(0.001, 0.001)}


def mode_rule(mode: object) -> Rule:
    if rule := {str(number): rule for number, rule in MODES.items()}.get(str(mode)):
        return rule
    raise UnperturbError(f"A mode is 1, 2, 3 or 4, not '{mode}'.")


class Tracker:
    """One rule's state on one image's fit."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.s = self.b = 0.0

    def falls(self, p: float) -> bool:
        """Take in one step's PSNR, and say whether the smoothed curve fell."""
        before = self.s
        self.s, self.b = self.rule.smooth(self.s, self.b, p)
        return self.s < before
