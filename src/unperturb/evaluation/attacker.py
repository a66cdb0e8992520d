"""An attack with its settings chosen, from a spec or from a user's own function."""

import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from unperturb import specs
from unperturb.attacks import ATTACKS, AttackFailed
from unperturb.attacks._pgd import bim_steps
from unperturb.attacks.table import Method
from unperturb.errors import UnperturbError
from unperturb.identity import describe

type Attack = str | Callable[..., Tensor]
"""A spec such as `pgd:steps=20`, or a function `(model, images, labels, *, eps) -> images`."""

SET_ELSEWHERE = ("eps", "norm", "targeted")


def _check_settings(function: Callable[..., Tensor], given: dict[str, Any]) -> None:
    """Refuse wrong settings before any work: an attack checks them before it calls the model."""

    def model(images: Tensor) -> Tensor:
        raise StopIteration

    eps = {"eps": 0.1} if "eps" in specs.settings_of(function) else {}
    with suppress(StopIteration), torch.random.fork_rng(devices=[]):
        function(model, torch.zeros(1, 1, 1, 1), torch.zeros(1, dtype=torch.long), **eps | given)


@dataclass(frozen=True)
class Attacker:
    name: str
    method: Method
    settings: dict[str, Any]
    """Those that were given. `spec` has the defaults too."""
    spec: str

    @classmethod
    def of(cls, attack: Attack) -> Self:
        if isinstance(attack, str):
            methods = {name: method.function for name, method in ATTACKS.items()}
            head, colon, tail = attack.partition(":")
            name, given = specs.parse(head.replace("-", "_") + colon + tail, "attack", methods)
            if misplaced := [key for key in SET_ELSEWHERE if key in given]:
                raise UnperturbError(
                    f"Leave {misplaced[0]} out of '{attack}': it is set for the whole run."
                )
            _check_settings(methods[name], given)
            full = specs.defaults_of(methods[name]) | given
            own = {
                k: v
                for k, v in full.items()
                if k in given or k not in (*SET_ELSEWHERE, "early_stop")
            }
            return cls(name, ATTACKS[name], given, specs.unparse(name, own))
        if names := [name for name, method in ATTACKS.items() if method.function is attack]:
            return cls.of(names[0])
        if not callable(attack):
            raise UnperturbError(f"An attack is a spec or a function, not {attack!r}.")
        spec = describe(attack)
        return cls(spec.partition("@")[0], Method(attack, "Your own"), {}, spec)

    @property
    def label(self) -> str:
        return specs.unparse(self.name, self.settings)

    @property
    def bounded(self) -> bool:
        """Whether it keeps within an ε, rather than seeking the smallest perturbation."""
        parameters = inspect.signature(self.method.function).parameters.values()
        return any(p.name == "eps" or p.kind is p.VAR_KEYWORD for p in parameters)

    def takes(self, setting: str) -> bool:
        return setting in inspect.signature(self.method.function).parameters

    def norm(self, wanted: str) -> str:
        """The norm that its distances are in."""
        return wanted if self.bounded or self.takes("norm") else "l2"

    def steps(self, eps: float | None, norm: str) -> int | None:
        settings = specs.defaults_of(self.method.function) | self.settings
        if self.name == "bim" and eps is not None and settings["steps"] is None:
            return bim_steps(eps, norm, settings["step_size"])
        return settings.get("steps") or settings.get("queries")

    def passes(self, eps: float | None, norm: str) -> float:
        """Roughly the most classifier passes that it takes for an image."""
        steps = self.steps(eps, norm) or (50 if self.method.iterative else 1)
        runs = self.settings.get("restarts", 1)
        runs *= self.settings.get("targets", 9) if self.settings.get("loss") == "dlr" else 1
        return float(self.method.passes * steps * runs)

    def doubled(self, eps: float | None, norm: str) -> Self | None:
        """The same attack with twice the steps, if it has a number of them."""
        if not (self.takes("steps") and (steps := self.steps(eps, norm))):
            return None
        return replace(self, settings=self.settings | {"steps": 2 * steps})

    def __call__(self, model: nn.Module, images: Tensor, labels: Tensor, **offered: Any) -> Tensor:
        """Attack, passing on those of the `offered` settings that the function takes."""
        taken = {k: v for k, v in offered.items() if self.takes(k) or (k == "eps" and self.bounded)}
        with warnings.catch_warnings(action="ignore", category=AttackFailed):
            return self.method.function(
                model, images.clone(), labels.clone(), **taken | self.settings
            )
