"""What the figures come to, in plain words, and whether they clear a user's bar."""

from typing import Any

from unperturb.evaluation.figures import Row
from unperturb.evaluation.words import accuracy, percent, strength

ATTACKERS = {
    "unaware": "an attacker who doesn't know of the defense",
    "black-box": "an attacker who can only query it",
    "adaptive": "an attacker who knows the defense",
}
BROKEN = 0.05


def tested(results: dict[str, Any]) -> list[Row]:
    """The defenses that were asked for. The bare model is one of them only if it is alone."""
    defenses: list[Row] = results["defenses"]
    return defenses[1:] or defenses


def headline(defense: Row) -> Row:
    """The worst case at the greatest strength, under the strongest attacker."""
    cases = defense["worst_cases"]
    case: Row = ([case for case in cases if case["eps"] is not None] or cases)[-1]
    return case


def verdict(results: dict[str, Any]) -> list[str]:
    if not results["checks"][0]["passed"]:
        return [results["checks"][0]["message"]]
    bare, settings = results["defenses"][0], results["settings"]
    lines = [_judge(d, bare, settings["norm"]) for d in tested(results) if d["attacks"]]
    if settings["certified"]:
        lines += _proven(results)
    adaptive = [r for r in bare["attacks"] if r["threat"] == "adaptive"]
    if bare["attacks"] and not any(row["iterative"] for row in adaptive):
        lines.append(
            "No iterative adaptive attack was run, so an attacker who knows the defense may do "
            "far more harm than these figures show."
        )
    if any(row["upper_bound"] for d in results["defenses"] for row in d["attacks"]):
        lines.append("The time budget cut some attacks short. Figures marked ≤ are upper bounds.")
    if (reached := len(results["images"])) < results["settings"]["images"]:
        lines.append(f"The budget covered {reached} of the {results['settings']['images']} images.")
    if failed := sum(not check["passed"] for check in results["checks"]):
        lines.append(f"Failed self-checks: {failed}. Read them before you rely on these figures.")
    return lines


def _proven(results: dict[str, Any]) -> list[str]:
    if not results["defenses"][0]["certified"]:
        return ["The budget ran out before one image was certified."]
    lines = []
    for defense in tested(results):
        proof = defense["certified"]
        right, case = proof["cases"][0], proof["cases"][-1]
        name = "no denoiser" if defense["label"] == "none" else defense["label"]
        lines.append(
            f"Smoothed with σ = {proof['sigma']:g} and {name}, the model is right on "
            f"{percent(right['accuracy'])} of {case['images']} images, and proven to stay right "
            f"within {strength(case['eps'], 'l2')} on {accuracy(case)}."
        )
    if proof["enough"] is not None:
        lines.append(
            f"Sampling stopped once a radius of {proof['enough']:g} was proven or out of reach, so "
            "the figures at other radii are too low."
        )
    return [
        *lines,
        f"Each proof fails with a probability of at most {proof['failure']:g}. It is about the "
        "label that `certify` gives, not that of `classify`.",
    ]


def _judge(defense: Row, bare: Row, norm: str) -> str:
    case, clean = headline(defense), defense["clean"]
    name = "The undefended model" if defense is bare else defense["label"]
    size = "the least distance found" if case["eps"] is None else strength(case["eps"], norm)
    who, measured = ATTACKERS[case["threat"]], f"{accuracy(case)} on {case['images']} images"
    if case["accuracy"] < BROKEN:
        text = f"{name} gives no real protection against {who}: at {size}, accuracy is {measured}."
    else:
        text = f"{name} has an accuracy of {measured} against {who}, at {size}."
    if defense["random"]:
        text += f" {percent(case['worst_draw'])} are right in every draw."
    same = [row for row in defense["attacks"] if row["eps"] == case["eps"]]
    partial = [row for row in same if row["upper_bound"] and row["reached"]]
    if case["upper_bound"] and partial:
        row = min(partial, key=lambda row: row["reached"]["accuracy"])
        text += (
            f" On the {row['reached']['images']} images that the {row['threat']} {row['attack']} "
            f"reached in time, it is {percent(row['reached']['accuracy'])}."
        )
    if defense is bare:
        return f"{text} On clean images it is {percent(clean['accuracy'])}."
    for other in defense["worst_cases"]:
        if other["eps"] == case["eps"] and other["threat"] == "unaware" != case["threat"]:
            text += f" Against one who doesn't know of it: {accuracy(other)}."
    return (
        f"{text} On clean images: {percent(clean['accuracy'])}, against "
        f"{percent(bare['clean']['accuracy'])} undefended."
    )


def shortfalls(results: dict[str, Any], minimum: float) -> list[str]:
    """Why the results don't show every defense to keep `minimum` accuracy. Empty if they do."""
    if minimum <= 0:
        return []
    if not results["checks"][0]["passed"]:
        return ["robustness was not measured"]
    reasons = []
    for defense in tested(results):
        label, cases = defense["label"], [headline(defense)] if defense["attacks"] else []
        if results["settings"]["certified"]:
            cases.append(defense["certified"] and defense["certified"]["cases"][-1])
        least = min((case["accuracy"] for case in cases if case), default=1)
        whole = results["settings"]["images"]
        failed = [c for c in results["checks"] if not c["passed"] and c["defense"] in (None, label)]
        if least < minimum:
            reasons.append(f"{label} keeps {percent(least)}, below {percent(minimum)}")
        elif any(not case or case["upper_bound"] or case["images"] < whole for case in cases):
            reasons.append(f"{label} wasn't tested in full within the budget")
        elif failed:
            reasons.append(f"{label} failed the self-check '{failed[0]['name']}'")
    return reasons
