"""The checks that an evaluation runs on itself. A comparison fails only beyond its interval."""

import itertools
from collections.abc import Iterator
from typing import Any

from unperturb.evaluation.figures import Row
from unperturb.evaluation.statistics import near_chance, paired, wilson
from unperturb.evaluation.words import percent, strength

# "Doubling the steps changes little": by no more than this, beyond the interval.
LITTLE = 0.02

type Check = dict[str, Any]


def _check(name: str, passed: bool, message: str, defense: str | None = None) -> Check:
    return {
        "name": name,
        "defense": defense,
        "passed": passed,
        "message": None if passed else message,
    }


def check_model(right: list[bool], classes: int, probabilities: bool) -> list[Check]:
    """The first of these says whether robustness can be measured at all."""
    return [
        _check(
            "clean accuracy",
            not near_chance(sum(right), len(right), classes),
            f"The undefended model gets only {sum(right)} of {len(right)} clean images right, "
            f"which is near chance for {classes} classes. The labels or the preprocessing are "
            "probably wrong, so robustness was not measured.",
        ),
        _check(
            "logits",
            not probabilities,
            "The model returns probabilities, not logits. That weakens every attack: "
            "remove its softmax.",
        ),
    ]


def check_defense(defense: Row, classes: int) -> Iterator[Check]:
    label, rows = defense["label"], [row for row in defense["attacks"] if row["reached"]]
    if any(row["gradients"] and (row["victim"] == "defense" or label == "none") for row in rows):
        yield _check(
            "gradients",
            not defense["gradient_fault"],
            f"The gradient through {label} is {defense['gradient_fault']}. That hides it from "
            "plain gradient attacks, and is no protection. BPDA was used round the purifier, but "
            "a better stand-in, or one inside the model, may find more.",
            label,
        )
    for row in rows:
        yield _check(
            "valid examples",
            not row["problem"],
            f"{_name(row)} broke the rules, and its examples were clipped. {row['problem']}",
            label,
        )
        if row["check"] == "unbounded":
            yield _check(
                "no bound",
                wilson(row["accuracy"], row["images"])[0] <= 1 / classes,
                f"Allowed to change the image without limit, {row['attack']} still leaves {label} "
                f"{percent(row['accuracy'])} right. The attack is failing, so its figures "
                "are too high.",
                label,
            )
    for stronger, weaker in itertools.permutations(rows, 2):
        if relation := _relation(stronger, weaker, bare=label == "none"):
            name, slack, meaning = relation
            a, b = stronger["outcomes"]["correct"], weaker["outcomes"]["correct"]
            n = min(len(a), len(b))
            excess, low, _ = paired(a[:n], b[:n])
            yield _check(
                name,
                low <= slack,
                f"Against {label}, {_name(stronger)} leaves {100 * excess:.1f} points more "
                f"accuracy than {_name(weaker)}, on {n} images. {meaning}",
                label,
            )


def _name(row: Row) -> str:
    return f"the {row['threat']} {row['attack']} ({strength(row['eps'], row['norm'])})"


def _relation(a: Row, b: Row, bare: bool) -> tuple[str, float, str] | None:
    """Why attack `a` should do at least as well as `b`, if it should."""
    if a["check"] or a["eps"] is None or b["eps"] is None or not a["iterative"]:
        return None
    alike = (a["threat"], a["victim"]) == (b["threat"], b["victim"])
    if b["check"]:
        doubled = (
            b["check"] == "doubled" and alike and (b["after"], b["eps"]) == (a["attack"], a["eps"])
        )
        return (
            ("doubled steps", LITTLE, "The attack hasn't converged: give it more steps.")
            if doubled
            else None
        )
    if alike and a["attack"] == b["attack"] and a["eps"] > b["eps"]:
        return "rising strength", 0, "A stronger attack shouldn't help, so its search is failing."
    if a["eps"] != b["eps"] or not a["gradients"]:
        return None
    # Through a defense that it can't see, one step often does carry further than many.
    sees = a["victim"] == "defense" or (bare and a["victim"] == "model")
    if alike and sees and b["gradients"] and not b["iterative"]:
        return "iterative", 0, "Many steps should beat one, so the gradients are misleading."
    if a["threat"] == "adaptive" and b["threat"] != "adaptive":
        return "adaptive", 0, "Knowing the defense should help, so its gradients are misleading."
    return None
