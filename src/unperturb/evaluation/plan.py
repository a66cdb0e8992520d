"""Which attacks an evaluation runs, at which strengths and under which threat models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from unperturb.errors import UnperturbError, unknown
from unperturb.evaluation.attacker import Attack, Attacker

THREATS = ("unaware", "black-box", "adaptive")
"""From the weakest attacker to the strongest."""
CERTIFIED = "certified"
"""A threat model that is met by a proof, and so has no runs."""
STANDARD_EPS = {"linf": 4 / 255, "l2": 0.5}


@dataclass(frozen=True)
class Run:
    threat: str
    attacker: Attacker
    eps: float | None
    """None for an attack that seeks the smallest perturbation."""
    victim: str
    """What the attack is given: the bare `model`, the `surrogate` or the `defense`."""
    after: Run | None = None
    """A run whose survivors alone are attacked, and whose successes this one inherits."""
    check: str | None = None
    """The self-check that it serves, if it is run only for that."""

    @property
    def key(self) -> str:
        return repr((self.threat, self.label, self.attacker.spec, self.eps, self.check))

    @property
    def label(self) -> str:
        if self.after and not self.check:
            return f"{self.after.label}, then {self.attacker.label}"
        return self.attacker.label + " on the surrogate" * (self.victim == "surrogate")


def plan(
    attacks: Sequence[Attack] | None,
    strengths: Sequence[float],
    norm: str,
    threats: Sequence[str] | None,
    surrogate: bool,
    widest: float,
) -> list[Run]:
    """The runs, each after any that it depends on. `widest` is an ε that covers every image."""
    for threat in threats or ():
        if threat not in (known := (*THREATS, CERTIFIED)):
            raise unknown("threat model", threat, known)
    runs = []
    for eps in strengths:
        runs += _named(attacks, eps, threats, surrogate) if attacks else _standard(eps, surrogate)
    runs = list({run.key: run for run in runs if run.threat in (threats or THREATS)}.values())
    if not runs and (attacks or CERTIFIED not in (threats or ())):
        raise UnperturbError(
            "None of these attacks fits these threat models. A black-box attacker can use square "
            "and noise, and gradient attacks only on a surrogate."
        )
    return runs + _for_checks(runs, norm, widest)


def _standard(eps: float, surrogate: bool) -> list[Run]:
    apgd = Run("adaptive", Attacker.of("apgd"), eps, "defense")
    return [
        Run("unaware", Attacker.of("fgsm"), eps, "model"),
        Run("unaware", Attacker.of("pgd"), eps, "model"),
        Run("black-box", Attacker.of("noise"), eps, "model"),
        Run("black-box", Attacker.of("square:queries=1000"), eps, "defense"),
        *[Run("black-box", Attacker.of("pgd"), eps, "surrogate")] * surrogate,
        Run("adaptive", Attacker.of("fgsm"), eps, "defense"),
        apgd,
        Run("adaptive", Attacker.of("apgd:loss=dlr"), eps, "defense", after=apgd),
    ]


def _named(
    attacks: Sequence[Attack], eps: float, threats: Sequence[str] | None, surrogate: bool
) -> list[Run]:
    runs = []
    for attacker in map(Attacker.of, attacks):
        if attacker.method.gradients:
            ways = [
                ("unaware", "model"),
                *[("black-box", "surrogate")] * surrogate,
                ("adaptive", "defense"),
            ]
        elif threats and "black-box" not in threats:
            ways = [("unaware", "model"), ("adaptive", "defense")]
        else:
            ways = [("black-box", "defense" if attacker.method.passes else "model")]
        runs += [Run(t, attacker, eps if attacker.bounded else None, victim) for t, victim in ways]
    return runs


def _for_checks(runs: list[Run], norm: str, widest: float) -> list[Run]:
    """Each iterative gradient attack on a defense again: for twice as long, and with no bound."""
    extra = {}
    for run in runs:
        method = run.attacker.method
        if run.threat != "adaptive" or run.eps is None or run.after:
            continue
        if method.iterative and method.gradients:
            if longer := run.attacker.doubled(run.eps, norm):
                extra[run.key] = replace(run, attacker=longer, after=run, check="doubled")
            extra[run.attacker.spec] = replace(run, eps=widest, check="unbounded")
    return list(extra.values())
